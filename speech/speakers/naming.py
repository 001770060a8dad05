"""Known people's names, for the speakers who sound like them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import linear_sum_assignment

from ..shipped import shipped
from ..signal.audio import RATE, Samples, file_chunks, mixed
from ..signal.bands import band_energies
from ..signal.detection import detect, speech_probability
from ..signal.frames import HOP, PERIOD
from ..turns import Turn, covered, speaker_name
from .background import cepstra
from .eigenvoices import background
from .space import discriminants

if TYPE_CHECKING:
    from ..signal.embedder import Embedder

Path = str | os.PathLike[str]

SHORTEST, LONGEST = 2.0, 120.0
"""Seconds of a person's speech: less cannot be recognised, and more adds nothing."""

CEPSTRAL_COSINE, EMBEDDING_COSINE = 0.7, 0.6
"""The least cosine between two prints of one person. A wrong name does more harm than a missing one."""

Print = Float[np.ndarray, " d"]
"""The direction of a person's mean vector."""


@dataclass(frozen=True, eq=False)
class Known:
    """People by name. A name may come several times, once for each recording of it."""

    names: list[str]
    prints: list[Print]
    embed: "Embedder | None"

    @classmethod
    def of(cls, voices: Mapping[str, Path | Sequence[Path]], embed: "Embedder | None") -> Self:
        names, prints = [], []
        for name, paths in voices.items():
            if not (isinstance(name, str) and len(name.strip().splitlines()) == 1):
                raise ValueError(f"A voice's name must be one line of text, not {name!r}.")
            for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
                samples = mixed(file_chunks(path), path, levelled=True)
                speech = detect(speech_probability(band_energies(samples)))
                if speech.sum() * PERIOD < SHORTEST:
                    raise ValueError(
                        f"{path} holds under {SHORTEST:.0f} s of speech: too little to know {name} by."
                    )
                names.append(name.strip())
                prints.append(_print(samples, speech, embed))
        return cls(names, prints, embed)

    def named(self, samples: Samples, turns: Sequence[Turn]) -> tuple[Turn, ...]:
        """Each name goes to one speaker at most. The numbers of the others stay in order, without gaps."""
        speakers, frames = list(dict.fromkeys(turn.speaker for turn in turns)), len(samples) // HOP
        spans = (np.array([turn[:2] for turn in turns if turn.speaker == each]) for each in speakers)
        talks = [covered(each, frames, PERIOD) for each in spans]
        is_alone = np.sum(talks, axis=0, dtype=np.uint8) == 1
        heard = {
            speaker: _print(samples, own & is_alone, self.embed)
            for speaker, own in zip(speakers, talks, strict=True)
            if (own & is_alone).sum() * PERIOD >= SHORTEST
        }
        names, people = {}, list(dict.fromkeys(self.names))
        if heard and people:
            least = CEPSTRAL_COSINE if self.embed is None else EMBEDDING_COSINE
            by_file = (np.inner(self.prints, list(heard.values())) - least).clip(0)
            margins = np.array([by_file[np.equal(self.names, person)].max(0) for person in people])
            pairs = zip(*linear_sum_assignment(-margins), strict=True)
            names = {list(heard)[j]: people[i] for i, j in pairs if margins[i, j] > 0}
        numbers = (
            name
            for index in range(len(speakers) + len(people))
            if (name := speaker_name(index)) not in people
        )
        names |= {
            each: next(numbers) for each in speakers if each not in names and each.startswith("speaker_")
        }
        return tuple(turn._replace(speaker=names.get(turn.speaker, turn.speaker)) for turn in turns)


def _print(samples: Samples, speech: Bool[np.ndarray, " frames"], embed: "Embedder | None") -> Print:
    """From evenly spread stretches of a second and a half, as many as make `LONGEST` seconds."""
    frames, width = np.flatnonzero(speech[: len(samples) // HOP]), 150
    stretches = frames[: len(frames) // width * width].reshape(-1, width)
    stretches = stretches[:: int(np.ceil(stretches.size * PERIOD / LONGEST))]
    said = samples[(HOP * stretches[..., None] + np.arange(HOP)).ravel()]
    if embed is not None:
        edges = np.linspace(0, len(said) / RATE, len(stretches) + 1)
        vectors = embed(said, np.column_stack([edges[:-1], edges[1:]]), lambda share: None)
        return _unit(np.sum([_unit(vector) for vector in vectors], axis=0))
    features, loud = cepstra(band_energies(said))
    prior, whole = shipped(), np.array([[0, len(features)]])
    [offset], _ = background().measure(features, loud.astype(np.float32), whole, prior["directions"])
    # Each direction counts as far as it tells people apart better than one person's recordings.
    axes, between = discriminants(prior["sessions"].astype(float), prior["people"].astype(float), len(offset))
    return _unit((offset - prior["origin"]) @ axes * np.sqrt(between / (between + 1)))


def _unit(vector: Float[np.ndarray, " d"]) -> Print:
    return vector / (np.linalg.norm(vector) + 1e-30)
