"""The speaker model's fitted constants. tools/fit_constants.py writes the file."""

import json
import os
from pathlib import Path
from typing import Literal, NamedTuple

PATH = Path(__file__).parents[1] / "constants.json"

Kind = Literal["cepstra", "embeddings"]


class Constants(NamedTuple):
    """A group of voices, heard with the weight n, measures its speaker's offset with the variance

        1 / (trust · n) + drift · (the prior drift) + share · (the variance between speakers),

    and speakers scatter `breadth` times as widely as this recording's. `contrast` is what the segmenter's
    opinion counts, in nats of the Bayes factor, when the next pair is chosen. `weights` turn a join's
    `Terms` into log odds, and `sharpness` scales those so that q(m) is as often right as it says.
    """

    trust: float
    drift: float
    share: float
    breadth: float
    contrast: float
    weights: tuple[float, ...]
    sharpness: float


def read_constants(kind: Kind, path: str | os.PathLike[str] | None) -> Constants:
    try:
        return Constants(**json.loads(Path(path or PATH).read_bytes())[kind])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a file of constants, as tools/fit_constants.py writes.") from error
