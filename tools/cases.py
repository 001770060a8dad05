"""What the speaker model's constants are fitted to: recordings as each route hears them, with the truth."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float

from experiments.conversations import RATE, Recording, excerpts, long_talks, narrowed, real, simulated
from experiments.programmes import joined, programmes
from vbem.speech import Turn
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
    heard: Heard
    reference: list[Turn]
    voices: Voices
    seconds: Float[np.ndarray, "voices speakers"]
    findable: int

    @classmethod
    def of(cls, labels: tuple[str, str, int, str], heard: Heard, reference: list[Turn]) -> Self:
        voices, talk = find_voices(heard), _talk(heard, reference)
        alone = heard.space.seconds @ (talk * (talk.sum(1, keepdims=True) < 1.01))
        seconds = members(voices.labels[heard.blocks]) @ (talk * heard.space.seconds[:, None])
        return cls(*labels, heard, reference, voices, seconds, max(int((alone >= FINDABLE).sum()), 1))


def recordings(data: Path) -> Iterator[tuple[Recording, bool]]:
    """Each recording, and whether the networks, which are slow, should hear it too."""
    for whole in real(data):
        is_talk = whole.group in ("conversations", "talks")
        yield whole, is_talk
        if is_talk:
            parts = excerpts(whole, int(np.clip(len(whole.samples) / RATE / 13, 2, 10)))
            yield from ((each, False) for each in chain([narrowed(whole)], parts))
        elif whole.group == "shows":
            yield from ((each, False) for each in chain(simulated(whole, 18), long_talks(whole, 4)))
    yield from ((each, False) for each in chain(programmes(data, 6), joined(data)))


def hear(found: Iterable[tuple[Recording, bool]], folder: Path, segmenter: str, embedder: str | None) -> None:
    """Keep in the folder what each route measures. What is there already is not measured again."""
    segment, embed = Segmenter(segmenter), Embedder(embedder) if embedder else None
    for recording, is_neural in found:
        routes = ["default", "segmenter", "both"][: 1 + is_neural * (2 if embed else 1)]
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
            path.write_bytes(pickle.dumps(heard and Case.of(labels, heard, recording.reference)))


def cases(folder: Path, route: str) -> list[Case]:
    found = (pickle.loads(path.read_bytes()) for path in sorted(folder.glob(f"*.{route}.pickle")))
    return [case for case in found if case]


def _talk(heard: Heard, reference: list[Turn]) -> Float[np.ndarray, "rows speakers"]:
    """The share of each row in which each true speaker talks."""
    names = sorted({turn.speaker for turn in reference})
    spans = (united(turn[:2] for turn in reference if turn.speaker == name) for name in names)
    return np.column_stack([seconds_within(heard.times, each) for each in spans]) / np.diff(heard.times)
