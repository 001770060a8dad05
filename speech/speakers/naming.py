"""Known people's names, for the speakers who sound like them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..signal.audio import Samples, file_chunks, mixed
from ..signal.detection import speech_regions
from ..timeline import Spans
from ..turns import speaker_name
from .identity import Source, margins
from .model import Heard
from .prints import Print

Path = str | os.PathLike[str]

SHORTEST, LONGEST = 2.0, 120.0
"""Seconds of a person's speech: less cannot be recognised, and more adds nothing."""


@dataclass(frozen=True, eq=False)
class Known:
    """People by name. A name may come several times, once for each recording of it."""

    names: list[str]
    prints: list[Print]

    @classmethod
    def of(
        cls, voices: Mapping[str, Path | Sequence[Path]], hear: Callable[[Samples, Spans], Heard | None]
    ) -> Self:
        names, prints = [], []
        for name, paths in voices.items():
            if not (isinstance(name, str) and len(name.strip().splitlines()) == 1):
                raise ValueError(f"A voice's name must be one line of text, not {name!r}.")
            for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
                samples = mixed(file_chunks(path), path, levelled=True)
                regions = speech_regions(samples)
                before = np.cumsum(np.diff(regions)) - np.diff(regions).ravel()
                heard = hear(samples, regions[before < LONGEST])
                if heard is None or np.diff(regions).sum() < SHORTEST:
                    raise ValueError(
                        f"{path} holds under {SHORTEST:.0f} s of speech: too little to know {name} by."
                    )
                names.append(name.strip())
                prints.append(heard.print_of(np.ones(len(heard.times), bool)))
        return cls(names, prints)

    def labels(self, speakers: Mapping[str, Print], source: Source) -> dict[str, str]:
        """Each name goes to one speaker at most. The numbers of the others stay in order, without gaps."""
        people, size = list(dict.fromkeys(self.names)), len(self.names)
        by_file = margins([*self.prints, *speakers.values()], source)[:size, size:].clip(0)
        best = np.array([by_file[np.equal(self.names, person)].max(0) for person in people])
        pairs = zip(*linear_sum_assignment(-best), strict=True)
        names = {list(speakers)[j]: people[i] for i, j in pairs if best[i, j] > 0}
        numbers = (name for index in count() if (name := speaker_name(index)) not in people)
        return {
            each: names.get(each) or (next(numbers) if each.startswith("speaker_") else each)
            for each in speakers
        }
