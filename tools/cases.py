"""What the speaker model's constants are fitted to: recordings as each route hears them, with the truth."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from experiments.conversations import MEETING_FOLD, RATE, Recording, excerpts, real, simulated
from vbem.speech import Turn, read_rttm
from vbem.speech.evaluation.rttm import united
from vbem.speech.recipes import default, embeddings, neural
from vbem.speech.signal import audio
from vbem.speech.signal.embedder import Embedder
from vbem.speech.signal.segmenter import Segmenter
from vbem.speech.speakers import plda
from vbem.speech.speakers.model import Heard, Voices, find_voices
from vbem.speech.speakers.space import members
from vbem.speech.timeline import seconds_within
from vbem.speech.turns import Request

FINDABLE = 3.0
"""Seconds alone. The rule is taught to count those who have so many, and is judged on everyone."""


@dataclass(frozen=True, eq=False)
class Case:
    """`seconds` says how long each true speaker talks in each voice."""

    name: str
    group: str
    fold: int
    route: str
    voices: Voices
    seconds: Float[np.ndarray, "voices speakers"]
    findable: int


def _recordings(data: Path) -> Iterator[tuple[Recording, bool]]:
    """Each recording, and whether the networks, which are slow, should hear it too."""
    for whole in real(data):
        yield whole, True
        is_show = whole.group == "shows"
        parts = excerpts(whole, 12 if is_show else int(np.clip(len(whole.samples) / RATE / 13, 2, 10)))
        yield from ((part, not is_show and index < 4) for index, part in enumerate(parts))
        yield from ((each, index < 12) for index, each in enumerate(simulated(whole, 30 * is_show)))


def hear(data: Path, folder: Path, segmenter: str | None, embedder: str | None) -> None:
    """Keep in the folder what each route measures. What is there already is not measured again."""
    folder.mkdir(parents=True, exist_ok=True)
    segment, embed = segmenter and Segmenter(segmenter), embedder and Embedder(embedder)
    for recording, is_neural in _recordings(data):
        routes = [
            "default",
            *["segmenter"] * bool(segment and is_neural),
            *["both"] * bool(embed and is_neural),
        ]
        paths = {route: folder / f"{recording.name}.{route}.pickle" for route in routes}
        samples, segmentation = audio.mixed(audio.array_chunks(recording.samples, RATE), "", True), None
        for route, path in ((route, path) for route, path in paths.items() if not path.exists()):
            if route == "default":
                heard = default.hear(samples, None)
            else:
                segmentation = segmentation or segment(samples, float)
                network = embed if route == "both" else None
                heard = neural.hear_alone(samples, segmentation, segmentation.counts, network, Request())
            labels = (recording.name, recording.group, recording.fold, route)
            path.write_bytes(pickle.dumps((labels, heard, recording.reference)))
    for name, heard, reference in _meeting(data / "embeddings"):
        labels = (name, "meeting", MEETING_FOLD, "x-vectors")
        (folder / f"{name}.x-vectors.pickle").write_bytes(pickle.dumps((labels, heard, reference)))


def _meeting(folder: Path) -> Iterator[tuple[str, Heard, list[Turn]]]:
    """Another network's embeddings, with and without their PLDA: all, the halves and the thirds."""
    vectors, times, between = embeddings.read(folder / "ES2005a.npz")
    reference = read_rttm(folder / "ES2005a.rttm")["ES2005a"]
    parts = (rows for count in (1, 2, 3) for rows in np.array_split(np.arange(len(times)), count))
    for index, rows in enumerate(parts):
        for form, variance in (("plda", between), ("plain", None)):
            yield f"ES2005a_{form}_{index}", plda.measure(vectors[rows], times[rows], variance), reference


def cases(folder: Path, route: str) -> list[Case]:
    """The route "embedder" is that of both networks, without the segmenter's opinion of the voices."""
    found = []
    for path in sorted(folder.glob(f"*.{route.replace('embedder', 'both')}.pickle")):
        (*labels, _), heard, reference = pickle.loads(path.read_bytes())
        if heard is not None:
            heard = replace(heard, local=None) if route == "embedder" else heard
            voices, talk = find_voices(heard), _talk(heard, reference)
            alone = heard.space.seconds @ (talk * (talk.sum(1, keepdims=True) < 1.01))
            seconds = members(voices.labels[heard.blocks]) @ (talk * heard.space.seconds[:, None])
            found.append(Case(*labels, route, voices, seconds, max(int((alone >= FINDABLE).sum()), 1)))
    return found


def _talk(heard: Heard, reference: list[Turn]) -> Float[np.ndarray, "rows speakers"]:
    """The share of each row in which each true speaker talks."""
    names = sorted({turn.speaker for turn in reference})
    spans = (united(turn[:2] for turn in reference if turn.speaker == name) for name in names)
    return np.column_stack([seconds_within(heard.times, each) for each in spans]) / np.diff(heard.times)
