"""Synthetic studies in which subjects differ at random, and covariates act too.

Each subject has a `dose`, the same in all its rows, and each row a `load`. There are two states.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

SPREAD = 0.6
"""Of the subjects' effects on any logarithmic scale. On Gaussian levels it is 2.5 times as large."""

LEAVING, INTENSITIES = np.array([-2.2, -1.7]), np.array([0.12, 0.2])
DOSE_ON_LEAVING = np.array([0.5, -0.4])
DOSE, LOAD = 0.3, np.array([0.3, -0.2])
"""The slopes of the rows' linear predictor."""


class Study(NamedTuple):
    """`levels` and `moves` are each subject's effects."""

    table: pd.DataFrame
    states: np.ndarray
    levels: np.ndarray
    moves: np.ndarray


def _states(moves: str, dose: np.ndarray, waits: np.ndarray, own: np.ndarray, rng: Any) -> np.ndarray:
    path, subjects = [rng.integers(2, size=len(dose))], np.arange(len(dose))
    for wait in waits.T[1:]:
        if moves == "intensities":
            rates = INTENSITIES * np.exp(own)
            leaving = rates / rates.sum(1)[:, None] * -np.expm1(-rates.sum(1) * wait)[:, None]
        else:
            leaving = expit(LEAVING + own + (moves == "odds") * DOSE_ON_LEAVING * dose[:, None])
        path.append(path[-1] ^ (rng.random(len(dose)) < leaving[subjects, path[-1]]))
    return np.transpose(path).ravel()


def _emitted(family: str, states: np.ndarray, predictor: np.ndarray, own: np.ndarray, rng: Any) -> np.ndarray:
    if family == "gaussian":
        return rng.normal(4 * states + 2.5 * (predictor + own))
    if family == "categorical":
        return 1 * (rng.random(len(states)) < expit(2 * states - 1 + predictor + own))
    means = np.exp(1.4 + 1.6 * states + predictor + own)
    if family == "poisson":
        return rng.poisson(means)
    if family == "lognormal":
        return means * np.exp(rng.normal(0, 0.35, len(means)))
    values = rng.gamma(10, means / 10)
    return values if family == "gamma" else rng.poisson(values)


def study(
    seed: int,
    columns: dict[str, str],
    regressed: bool = True,
    moves: str = "alike",
    shape: tuple[int, int] = (40, 50),
    alike: tuple[str, ...] = (),
) -> Study:
    """`columns` names the family of each. Subjects differ in those that are not `alike`.

    They may differ in the "odds" of their `moves`, which then follow the dose, or in their "intensities".
    """
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(shape[0]), shape[1])
    dose, load, waits = rng.normal(size=shape[0]), rng.normal(size=len(who)), rng.uniform(0.2, 2, shape)
    own_moves = rng.normal(0, SPREAD, (shape[0], 2)) * (moves != "alike")
    levels = rng.normal(0, SPREAD, (shape[0], len(columns))) * [name not in alike for name in columns]
    states = _states(moves, dose, waits, own_moves, rng)
    table = pd.DataFrame({"id": who, "t": waits.cumsum(1).ravel(), "dose": dose[who], "load": load})
    predictor = regressed * (DOSE * dose[who] + LOAD[states] * load)
    for (name, family), own in zip(columns.items(), levels.T, strict=True):
        table[name] = _emitted(family, states, predictor, own[who], rng)
    unused = ["t"] * (moves != "intensities") + ["load"] * (not regressed)
    unused += ["dose"] * (not regressed and moves != "odds")
    return Study(table.drop(columns=unused), states, levels, own_moves)
