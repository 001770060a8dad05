"""Diarization of recordings that did not choose the constants: error rates, counts, q(m) and names.

Each recording is diarized with the constants that were fitted without its fold, and no count is given.

The four folds share no speaker. The simulations cut the shows' read speech into turns from 0.5 s, with
overlap, rooms, noise, a telephone band and any gain. For `--channels`, each voice is 18 dB down in the other
channel. q(m) is checked over all three routes, with the shows, their excerpts and the 8 kHz copies counted
as real. Names are enrolled from up to 15 s of a show's first half, and sought in its second.
"""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.io import wavfile

import vbem
from experiments.conversations import MEETING_FOLD, RATE, Recording, excerpts, narrowed, real, simulated
from experiments.study import Study
from vbem.speech import score

SEGMENTER = "onnx-community/pyannote-segmentation-3.0"
FOLDS = Path(__file__).with_name("folds")
SEED = 1
"""The constants were fitted to the simulations and excerpts of seed 0."""

ENROLMENT = 15
"""Seconds of a reader's first turns from which the name is to be found."""


def recordings(whole: list[Recording], route: str) -> Iterator[Recording]:
    """The networks are slow, so they hear fewer of the derived recordings."""
    for each in whole:
        talks = simulated(each, 30 * (each.group == "shows"), SEED)
        if route == "channels":
            yield from (talk for talk in talks if talk.group == "alternating")
        elif route == "default":
            yield from chain(
                [each], talks, excerpts(each, 6, SEED) if each.group == "shows" else [narrowed(each)]
            )
        else:
            yield from chain([each], islice((talk for talk in talks if talk.group == "calls"), 5))


def errors(whole: list[Recording], route: str, options: dict) -> pd.DataFrame:
    rows = []
    for each in recordings(whole, route):
        samples = each.channels if route == "channels" else each.samples
        found = vbem.diarize(samples, rate=RATE, constants=FOLDS / f"{each.fold}.json", **options)
        scored = score({"it": each.reference}, {"it": found.turns}, {"it": each.scored}, collar=0.25)
        rows.append(
            {"route": route, "group": each.group, "name": each.name, "speech": scored.speech}
            | {part: getattr(scored, part) for part in ("der", "missed", "false_alarm", "confusion")}
            | {"true": each.n_speakers, "found": len(found.speakers)}
            | {"q": max((count.probability for count in found.evidence), default=np.nan)}
        )
    return pd.DataFrame(rows)


def names(whole: list[Recording]) -> pd.DataFrame:
    """Every second reader of a show is enrolled from its first half, and sought in its second."""
    rows = []
    for show in (each for each in whole if each.group == "shows"):
        half = len(show.samples) / RATE / 2
        with tempfile.TemporaryDirectory() as folder:
            voices = {}
            for name in sorted({turn.speaker for turn in show.reference if turn.end < half})[::2]:
                turns = [turn for turn in show.reference if turn.speaker == name and turn.end < half]
                said = np.concatenate([show.samples[int(t.start * RATE) : int(t.end * RATE)] for t in turns])
                if len(said) >= 5 * RATE:
                    voices[name] = Path(folder, f"{name}.wav")
                    wavfile.write(voices[name], RATE, said[: ENROLMENT * RATE])
            later, constants = show.samples[int(half * RATE) :], FOLDS / f"{show.fold}.json"
            found = vbem.diarize(later, rate=RATE, voices=voices, constants=constants)
        spans = np.array([turn[:2] for turn in found.turns]) + half
        shared = pd.DataFrame(
            [
                (np.minimum(spans[:, 1], t.end) - np.maximum(spans[:, 0], t.start)).clip(0)
                for t in show.reference
            ],
            index=[turn.speaker for turn in show.reference],
            columns=[turn.speaker for turn in found.turns],
        )
        shared = shared.groupby(level=0).sum().T.groupby(level=0).sum().T
        for reader, label in shared[shared.sum(axis=1) > 1].idxmax(axis=1).items():
            given = "own name" if label == reader else "another's name" if label in voices else "no name"
            rows.append({"reader": "enrolled" if reader in voices else "stranger", "given": given})
    return pd.DataFrame(rows)


def meeting(data: Path) -> pd.DataFrame:
    """VBx's x-vectors, scored as VBx is: without the overlap."""
    arrays, rows = dict(np.load(data / "embeddings" / "ES2005a.npz")), []
    for between in (arrays["between_variance"], None):
        known = {"times": arrays["times"], "between_variance": between}
        found = vbem.diarize(arrays["embeddings"], constants=FOLDS / f"{MEETING_FOLD}.json", **known)
        scored = score(data / "embeddings" / "ES2005a.rttm", {"ES2005a": found.turns}, None, 0.25, True)
        q = max(count.probability for count in found.evidence)
        rows.append({"plda": between is not None, "der": scored.der, "found": len(found.speakers), "q": q})
    return pd.DataFrame(rows)


def pooled(table: pd.DataFrame) -> pd.Series:
    parts = {
        part: np.average(table[part], weights=table.speech)
        for part in ("der", "missed", "false_alarm", "confusion")
    }
    counts = {"right": (table.found == table.true).sum(), "off_by": (table.found - table.true).abs().mean()}
    return pd.Series({"recordings": len(table)} | parts | counts)


def reliability(table: pd.DataFrame) -> pd.DataFrame:
    """How often the likeliest count is the reference's, by the probability that it was given."""
    table = table.dropna().assign(right=table.found == table.true)
    table["kind"] = np.where(table.group.isin(["mixed", "calls", "alternating"]), "simulated", "real")
    bins = table.groupby(
        ["route", "kind", pd.cut(table.q, [0, 0.6, 0.8, 0.95, 1]).rename("bin")], observed=True
    )
    return bins.agg(recordings=("q", "size"), q=("q", "mean"), right=("right", "mean")).reset_index()


def plot_reliability(table: pd.DataFrame) -> Figure:
    axes = Figure(figsize=(5, 5), layout="constrained").subplots()
    axes.plot([0, 1], [0, 1], color="grey", linewidth=1)
    for (route, kind), rows in table.groupby(["route", "kind"]):
        axes.scatter(rows.q, rows.right, 4 * rows.recordings, label=f"{route}, {kind}")
    axes.set(xlabel="q of the likeliest count", ylabel="share that is right")
    axes.legend()
    return axes.figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the root of the development data")
    parser.add_argument("--out", type=Path, required=True, help="where tables and figures go")
    parser.add_argument("--quick", action="store_true", help="the default recipe on the conversations")
    parser.add_argument("--embedder", help="a hub id or a path; without it, both networks are not measured")
    options = parser.parse_args()
    if not (options.data / "talks").is_dir():
        parser.error(f"{options.data} is not the root of the development data: it has no talks/ folder")
    study, routes = Study(options.data, options.out, options.quick), {"default": {}}
    if not study.quick:
        routes |= {"channels": {"channels": True}, "segmenter": {"segmenter": SEGMENTER}}
        routes |= {"both": {"recipe": "neural", "embedder": options.embedder}} if options.embedder else {}
    whole = cache(lambda: list(real(options.data, ("conversations",)) if study.quick else real(options.data)))
    warnings.simplefilter("ignore", UserWarning)

    steps = (study.step(route, lambda r=route: errors(whole(), r, routes[r])) for route in routes)
    table = pd.concat(steps, ignore_index=True)
    study.table("real", table[table.group.isin(["shows", "conversations", "talks", "8 kHz"])])
    study.table("pooled", table.groupby(["route", "group"], sort=False).apply(pooled).reset_index())
    study.table("reliability", reliability(table))
    study.figure("reliability", plot_reliability(reliability(table)))
    if not study.quick:
        study.table("meeting", study.step("meeting", lambda: meeting(options.data)))
        study.table("names", study.step("names", lambda: names(whole())).value_counts().reset_index())


if __name__ == "__main__":
    main()
