"""What the speaker model's constants are fitted to: recordings as each route hears them, with the truth."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from experiments.conversations import RATE, Recording, excerpts, real, simulated
from vbem.speech.evaluation.rttm import united
from vbem.speech.recipes import default, neural
from vbem.speech.signal import audio
from vbem.speech.signal.embedder import Embedder
from vbem.speech.signal.segmenter import Segmenter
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


def cases(folder: Path, routes: tuple[str, ...]) -> list[Case]:
    found = []
    for path in (path for route in routes for path in sorted(folder.glob(f"*.{route}.pickle"))):
        labels, heard, reference = pickle.loads(path.read_bytes())
        if heard is not None:
            voices, talk = find_voices(heard), _talk(heard, reference)
            alone = heard.space.seconds @ (talk * (talk.sum(1, keepdims=True) < 1.01))
            seconds = members(voices.labels[heard.blocks]) @ (talk * heard.space.seconds[:, None])
            found.append(Case(*labels, voices, seconds, max(int((alone >= FINDABLE).sum()), 1)))
    return found


def _talk(heard: Heard, reference: list) -> Float[np.ndarray, "rows speakers"]:
    """The share of each row in which each true speaker talks."""
    names = sorted({turn.speaker for turn in reference})
    spans = (united(turn[:2] for turn in reference if turn.speaker == name) for name in names)
    return np.column_stack([seconds_within(heard.times, each) for each in spans]) / np.diff(heard.times)
