"""How much of a turn is right. The model's own probabilities are too sure, above all in short turns."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from ..turns import Turn


def terms(turns: Sequence[Turn]) -> Float[np.ndarray, "turns 3"]:
    """One, the log odds of the model's mean probability, and the log of the turn's seconds."""
    shares, seconds = np.reshape([(turn.confidence, turn.end - turn.start) for turn in turns], (-1, 2)).T
    return np.column_stack(
        [np.ones(len(turns)), logit(shares.clip(0.01, 0.99)), np.log(seconds.clip(0.1, 20))]
    )


def calibrated(turns: Sequence[Turn], weights: Sequence[float]) -> tuple[Turn, ...]:
    shares = expit(terms(turns) @ weights).tolist()
    return tuple(turn._replace(confidence=share) for turn, share in zip(turns, shares, strict=True))
