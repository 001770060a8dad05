"""Every structure with every family, small enough to enumerate, and the oracle that enumerates them."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from vbem.inference.data.rows import Rows
from vbem.inference.data.shards import Data
from vbem.inference.vbem.loop import Settings, iterate
from vbem.inference.vbem.starts import statistics_of
from vbem.models.emissions.gaussian.diagonal import DiagonalGaussian
from vbem.models.emissions.gaussian.full import FullGaussian
from vbem.models.emissions.gaussian.regression import Regression
from vbem.models.emissions.gaussian.restricted import SphericalGaussian, TiedGaussian
from vbem.models.emissions.mixture import Mixture
from vbem.models.emissions.poisson import Poisson
from vbem.models.factors.precision import Wishart
from vbem.models.model import Model
from vbem.models.structures.blocks import Blocks
from vbem.models.structures.chain import Chain, FactorizedChain
from vbem.models.weights.priors import Dirichlet, Sticks

MEAN, MEAN_PRECISION, DOF = np.array([0.3, -0.2]), 0.7, 4.5
SCALE = np.array([[1.3, 0.4], [0.4, 0.9]])
REGRESSION = np.array([[0.3, 0.5, 0.0], [-0.2, 0.1, 0.4]])
REGRESSION_PRECISION = np.array([[0.7, 0.1, 0.0], [0.1, 2.0, 0.3], [0.0, 0.3, 1.5]])
SHAPE, RATE = np.array([1.5, 4.0]), np.array([0.6, 1.1])

_WISHART, _NO_NOISE = Wishart(np.asarray(DOF), SCALE), np.zeros((2, 2))
_NOT_HELD = np.zeros(2, bool)
_FULL = FullGaussian(MEAN, np.asarray(MEAN_PRECISION), _WISHART, _NO_NOISE)
FAMILIES = {
    "full": _FULL,
    "diag": DiagonalGaussian.marginals_of(_FULL),
    "ar": Regression(REGRESSION, REGRESSION_PRECISION, _WISHART, _NO_NOISE, _NOT_HELD),
    "ar-diag": Regression(REGRESSION, REGRESSION_PRECISION, _WISHART.marginals(), _NO_NOISE, _NOT_HELD),
    "tied": TiedGaussian(**vars(_FULL)),
    "spherical": SphericalGaussian.of(DiagonalGaussian.marginals_of(_FULL)),
    "poisson": Poisson(SHAPE, RATE),
}

STRUCTURES = {
    "mixture": (Dirichlet(0.8), Blocks(), 1),
    "process": (Sticks(1.4), Blocks(), 1),
    "blocks": (Dirichlet(), Blocks(3), 2),
    "chain": (Dirichlet(1.0, 1.7, 2.0), Chain(), 1),
    "durations": (Dirichlet(1.0, 1.7, 2.0), Chain(3), 2),
    "infinite": (Sticks(1.0, 1.7, 2.0), Chain(), 1),
    "factorized": (Sticks(1.0, 1.7, 2.0), FactorizedChain(), 1),
}
"""The weights, the structure, and the components of a state."""

# A structure sees a family only through its log densities, so the rarer pairs appear once each.
CASES = [
    *itertools.product(STRUCTURES, ["full", "diag"]),
    ("infinite", "ar"),
    ("blocks", "ar"),
    ("chain", "ar-diag"),
    ("durations", "poisson"),
    ("process", "poisson"),
    ("blocks", "tied"),
    ("mixture", "spherical"),
]
LENGTHS = np.array([5, 1, 4])


def some_rows(family="full", gaps=False):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(10, 2)) + np.repeat([[1.0, 0.0], [-1.0, 1.0]], [4, 6], axis=0)
    if family == "poisson":
        values = np.floor(np.exp(values + 0.5))
    if gaps:
        values[[1, 4, 7, 7], [0, 1, 0, 1]] = np.nan
    return Rows(values, LENGTHS)


def fit_case(structure, family, rows=None, size=2, iterations=4):
    rows = some_rows(family) if rows is None else rows
    *parts, n_mix = STRUCTURES[structure]
    model = Model.of_size(size, Mixture.of(FAMILIES[family], n_mix, 1.2), *parts)
    data = Data(rows, model)
    start = statistics_of(data, model, np.arange(len(rows)) * size // len(rows), np.random.default_rng(0))
    return data, iterate(data, model, start, Settings(max_iter=iterations, tol=0))


def log_label_weight(labels, lengths, log_start, log_transitions, duration):
    """log p(labels) by its definition. Without transitions, blocks draw their labels from the start."""
    total = 0.0
    for sequence in np.split(labels, np.cumsum(lengths)[:-1]):
        if log_transitions is None:
            blocks = [sequence[start : start + duration] for start in range(0, len(sequence), duration)]
            if any(len(set(block)) > 1 for block in blocks):
                return -np.inf
            total += sum(log_start[block[0]] for block in blocks)
            continue
        total, age = total + log_start[sequence[0]], 1
        for before, after in itertools.pairwise(sequence):
            if age >= duration:
                total += log_transitions[before, after]
            elif after != before:
                return -np.inf
            age = age + 1 if after == before else 1
    return total


@dataclass
class Enumeration:
    """Every labelling of a few rows, with its unnormalised log weight."""

    labellings: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def of(cls, log_density, lengths, log_start, log_transitions, duration):
        n, size = log_density.shape
        labellings = np.array(list(itertools.product(range(size), repeat=n)))
        labels = [log_label_weight(z, lengths, log_start, log_transitions, duration) for z in labellings]
        return cls(labellings, labels + log_density[np.arange(n), labellings].sum(1))

    @property
    def log_normalizer(self):
        return logsumexp(self.log_weights)

    @property
    def probabilities(self):
        return np.exp(self.log_weights - self.log_normalizer)

    @property
    def marginals(self):
        return np.einsum("z,ztk->tk", self.probabilities, np.eye(self.labellings.max() + 1)[self.labellings])

    @property
    def best(self):
        return self.labellings[self.log_weights.argmax()]
