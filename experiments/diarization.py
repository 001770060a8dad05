"""Diarization of recordings that did not choose the constants: error rates, counts, q(m) and names.

Each recording is diarized with the constants that were fitted without its fold, and no count is given.

The four folds share no speaker. The simulations cut the shows' read speech into turns from 0.5 s, with
overlap, rooms, noise, a telephone band and any gain. For `--channels`, each voice is 18 dB down in the other
channel. Names are enrolled from up to 15 s of a show's first half, and sought in its second. Links are sought
among the shows, which share their readers, among the sittings, and among the real recordings.
"""

import argparse
import json
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.io import wavfile

import vbem
from experiments.conversations import (
    MEETING_FOLD,
    RATE,
    Recording,
    long_talks,
    narrowed,
    real,
    right_shares,
    shared_seconds,
    simulated,
)
from experiments.programmes import READERS, joined, programmes, sittings
from experiments.study import Study
from vbem.speech import Turn, score

SEGMENTER = "onnx-community/pyannote-segmentation-3.0"
FOLDS = Path(__file__).with_name("folds")
SEED = 1
"""The constants were fitted to the simulations and programmes of seed 0."""

REAL = ("conversations", "talks")

ENROLMENT = 15
"""Seconds of a reader's first turns from which the name is to be found."""


def recordings(data: Path, whole: list[Recording], route: str) -> Iterator[Recording]:
    """The networks are slow, so they hear only the real recordings, and the segmenter show06 too."""
    talks, shows = ([each for each in whole if each.group in groups] for groups in (REAL, ["shows"]))
    if route == "default":
        yield from chain(whole, map(narrowed, talks))
    elif route == "sittings":
        yield from chain(programmes(data, 5, SEED), joined(data))
    elif route == "simulated":
        for show in shows:
            yield from chain(simulated(show, 12, SEED), long_talks(show, 2, SEED))
    elif route == "channels":
        yield from (talk for show in shows for talk in simulated(show, 12, SEED) if talk.channels is not None)
    else:
        yield from (each for each in whole if each.group != "shows") if route == "segmenter" else talks


def errors(heard: Iterable[Recording], route: str, options: dict) -> pd.DataFrame:
    """`turns` holds each turn's confidence and the share of it that is right, as JSON."""
    rows = []
    for each in heard:
        samples = each.channels if route == "channels" else each.samples
        found = vbem.diarize(samples, rate=RATE, constants=FOLDS / f"{each.fold}.json", **options)
        scored = score({"it": each.reference}, {"it": found.turns}, {"it": each.scored}, collar=0.25)
        (fewest, most), count = found.speaker_range, len(found.speakers)
        turns = zip(
            [t.confidence for t in found.turns], right_shares(each.reference, found.turns), strict=True
        )
        rows.append(
            {"route": route, "group": each.group, "name": each.name, "speech": scored.speech}
            | {part: getattr(scored, part) for part in ("der", "missed", "false_alarm", "confusion")}
            | {"true": each.n_speakers, "found": count, "fewest": fewest, "most": most}
            | {"q": next((row.probability for row in found.evidence if row.speakers == count), np.nan)}
            | {"turns": json.dumps(list(turns))}
        )
    return pd.DataFrame(rows)


def links(data: Path, whole: list[Recording]) -> pd.DataFrame:
    """Pairs of people in two recordings, by whether they are one person and whether they got one label."""

    def heard(each: Recording) -> tuple:
        return vbem.diarize(each.samples, rate=RATE, constants=FOLDS / f"{each.fold}.json"), each.reference

    # Only AMI and LibriSpeech name a person alike in all their recordings.
    runs = {
        "shows": (heard(each) for each in whole if each.group == "shows"),
        "meetings": (heard(each) for each in whole if each.name.startswith("ami_")),
        "sittings": (
            (vbem.diarize(wave[: 60 * RATE], rate=RATE, speakers=1), [Turn(0, 60, reader)])
            for reader in chain(*READERS)
            for wave in sittings(data, reader)
        ),
    }
    rows = []
    for run, pairs in runs.items():
        results, references = zip(*pairs, strict=True)
        people = [
            (place, person, seconds.idxmax())
            for place, (result, reference) in enumerate(zip(vbem.link(results), references, strict=True))
            for person, seconds in _by_speaker(reference, result.turns).iterrows()
            if seconds.max() >= 10
        ]
        rows += [
            {"run": run, "one_person": a[1] == b[1], "one_label": a[2] == b[2]}
            for a, b in combinations(people, 2)
            if a[0] != b[0]
        ]
    return pd.DataFrame(rows).value_counts().sort_index().reset_index()


def _by_speaker(reference: Sequence[Turn], found: Sequence[Turn]) -> pd.DataFrame:
    return shared_seconds(reference, found).T.groupby(level=0).sum().T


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
        shared = _by_speaker(
            show.reference, [Turn(t.start + half, t.end + half, t.speaker) for t in found.turns]
        )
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
    """How often the count is the reference's, by the probability that it was given."""
    table = table.dropna(subset="q").assign(right=table.found == table.true)
    table["in_range"] = table.true.between(table.fewest, table.most)
    table["kind"] = np.select(
        [table.group.isin(REAL), table.group == "8 kHz"], ["real", "8 kHz"], "assembled"
    )
    bins = table.groupby(["route", "kind", pd.cut(table.q, [0, 0.5, 0.8, 1]).rename("bin")], observed=True)
    means = {name: (name, "mean") for name in ("q", "right", "in_range")}
    return bins.agg(recordings=("q", "size"), **means).reset_index()


def confidences(table: pd.DataFrame) -> pd.DataFrame:
    """The share of a turn that is right in the real recordings, by its confidence."""
    rows = table[table.group.isin(REAL)].itertuples()
    turns = pd.DataFrame(
        [(row.route, *turn) for row in rows for turn in json.loads(row.turns)],
        columns=["route", "said", "right"],
    )
    bins = turns.groupby(["route", pd.cut(turns.said, [0, 0.6, 0.8, 1]).rename("bin")], observed=True)
    return bins.agg(
        turns=("said", "size"), confidence=("said", "mean"), right=("right", "mean")
    ).reset_index()


def plot_reliability(table: pd.DataFrame) -> Figure:
    axes = Figure(figsize=(5, 5), layout="constrained").subplots()
    axes.plot([0, 1], [0, 1], color="grey", linewidth=1)
    for (route, kind), rows in table.groupby(["route", "kind"]):
        axes.scatter(rows.q, rows.right, 4 * rows.recordings, label=f"{route}, {kind}")
    axes.set(xlabel="q of the count", ylabel="share that is right")
    axes.legend()
    return axes.figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the root of the development data")
    parser.add_argument("--out", type=Path, required=True, help="where tables and figures go")
    parser.add_argument("--quick", action="store_true", help="the default recipe on the conversations")
    parser.add_argument("--embedder", help="a hub id or a path; without it, both networks are not measured")
    parts = ["default", "sittings", "simulated", "channels", "segmenter", "both", "meeting", "names", "links"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    options = parser.parse_args()
    if not (options.data / "talks").is_dir():
        parser.error(f"{options.data} is not the root of the development data: it has no talks/ folder")
    data, study = options.data, Study(options.data, options.out, options.quick)
    only = ["default"] if study.quick else options.only
    routes: dict[str, dict] = {"default": {}, "sittings": {}, "simulated": {}, "channels": {"channels": True}}
    routes |= {"segmenter": {"segmenter": SEGMENTER}}
    routes |= {"both": {"recipe": "neural", "embedder": options.embedder}} if options.embedder else {}
    whole = cache(lambda: list(real(data, ("conversations",)) if study.quick else real(data)))
    warnings.simplefilter("ignore", UserWarning)

    def measured(route: str) -> pd.DataFrame:
        return errors(recordings(data, whole(), route), route if routes[route] else "default", routes[route])

    if steps := [study.step(route, partial(measured, route)) for route in routes if route in only]:
        table = pd.concat(steps, ignore_index=True)
        is_listed = table.group.isin([*REAL, "shows", "sittings", "programmes", "8 kHz"])
        study.table("recordings", table[is_listed].drop(columns="turns"))
        study.table("pooled", table.groupby(["route", "group"], sort=False).apply(pooled).reset_index())
        study.table("reliability", reliability(table))
        study.figure("reliability", plot_reliability(reliability(table)))
        study.table("confidence", confidences(table))
    others = {
        "meeting": lambda: meeting(data),
        "names": lambda: names(whole()).value_counts().reset_index(),
        "links": lambda: links(data, whole()),
    }
    for name in filter(others.__contains__, only):
        study.table(name, study.step(name, others[name]))


if __name__ == "__main__":
    main()
