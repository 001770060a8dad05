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

    and speakers scatter `breadth` times as widely as this recording's. `order` weighs the terms of a pair, by
    name, to choose the next join, and `weights` turn those of that join into log odds.

    The rest make what is reported as often right as it says. `sharpness` scales those odds, `brief` is the
    seconds of speech that hide one more person at odds of one to two, and `confidence` weighs the terms of
    a turn's log odds.
    """

    trust: float
    drift: float
    share: float
    breadth: float
    order: dict[str, float]
    weights: dict[str, float]
    sharpness: float
    brief: float
    confidence: list[float]


def read_constants(kind: Kind, path: str | os.PathLike[str] | None) -> Constants:
    try:
        return Constants(**json.loads(Path(path or PATH).read_bytes())[kind])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a file of constants, as tools/fit_constants.py writes.") from error
