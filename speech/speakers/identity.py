"""Whether the speakers of different recordings are one person, by their prints."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Literal

import numpy as np
from jaxtyping import Float

from ..evaluation.rttm import united
from ..timeline import seconds_within
from ..turns import Turn, speaker_name
from .model import Heard
from .prints import Print, likeness

Source = Literal["cepstra", "embedder", "user"]

LEAST_LIKENESS, TELEPHONE, DOUBT = 0.34, 0.1, 0.025
"""Two prints are one person's above this likeness, plus so much if both are on the telephone, plus so much
for each deviation of the noise. A wrong name does more harm than a missing one."""

LEAST_COSINE = 0.6
"""The same for embeddings."""

SHORTEST = 1.3
"""Seconds. A print of less tells nothing."""


def prints_of(heard: Heard, turns: Sequence[Turn]) -> dict[str, Print]:
    """From the rows in which each speaker talks alone."""
    speakers, lengths = list(dict.fromkeys(turn.speaker for turn in turns)), np.diff(heard.times).ravel()
    spans = (united(turn[:2] for turn in turns if turn.speaker == each) for each in speakers)
    talks = [seconds_within(heard.times, each) > lengths / 2 for each in spans]
    is_alone = np.sum(talks, axis=0) == 1
    return {speaker: heard.print_of(own & is_alone) for speaker, own in zip(speakers, talks, strict=True)}


def margins(prints: Sequence[Print], source: Source) -> Float[np.ndarray, "n n"]:
    """By how much each pair is more alike than two people are."""
    vectors, seconds, narrow = map(np.array, zip(*prints, strict=True))
    if source == "cepstra":
        cosines, noise = likeness(prints)
        excess = cosines - LEAST_LIKENESS - TELEPHONE * np.outer(narrow, narrow) - DOUBT * np.sqrt(noise)
    else:
        vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30)
        excess = vectors @ vectors.T - LEAST_COSINE
    return np.where(np.minimum.outer(seconds, seconds) < SHORTEST, -1.0, excess)


def link(
    recordings: Sequence[Mapping[str, Print]], known: Sequence[str], source: Source
) -> list[dict[str, str]]:
    """For each recording, the label that each of its speakers has in all of them.

    Groups are joined by their mean margin, the likeliest first, but never two speakers of one recording.
    The `known` names stay, and pass to whoever is joined with them.
    """
    speakers = [(place, name) for place, prints in enumerate(recordings) for name in prints]
    labels: list[dict[str, str]] = [{} for _ in recordings]
    if not speakers:
        return labels
    places = np.array([place for place, _ in speakers])
    names = np.array([known.index(name) if name in known else -1 for _, name in speakers])
    scores = margins([recordings[place][name] for place, name in speakers], source)
    is_together = places[:, None] == places
    if source == "user" and (apart := is_together & ~np.eye(len(places), dtype=bool)).any():
        # Some extractors put all voices on one side of the origin. The scale then starts at strangers.
        scores -= (1 - LEAST_COSINE) * max(np.median(scores[apart]) + LEAST_COSINE, 0)
    are_named = np.minimum.outer(names, names) >= 0
    scores[is_together | are_named] = -np.inf
    group = np.arange(len(speakers))

    def merge(i: int, j: int) -> None:
        sizes = [np.sum(group == i), np.sum(group == j)]
        scores[i] = scores[:, i] = np.average(scores[[i, j]], 0, sizes)
        scores[j] = scores[:, j] = -np.inf
        group[group == j], names[i] = i, max(names[i], names[j])

    for first, *others in [np.flatnonzero(names == name) for name in np.unique(names[names >= 0])]:
        for other in others:
            merge(int(first), int(other))
    while scores.max() > 0:
        merge(*divmod(int(scores.argmax()), len(scores)))

    numbers = (name for index in count() if (name := speaker_name(index)) not in known)
    given = {each: known[names[each]] if names[each] >= 0 else next(numbers) for each in dict.fromkeys(group)}
    for (place, name), each in zip(speakers, group, strict=True):
        labels[place][name] = given[each]
    return labels
