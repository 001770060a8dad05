"""The system of Valente and Wellekens: blocks of 2 s, a mixture for each cluster, the count by free energy.

Nothing here detects speech, so music and pauses come out as speakers, as they do in the paper.

It has 12 LPCC on 30 ms frames every 10 ms, up to 15 Gaussians a cluster, and a sweep from 30 clusters. Its
q(m) is not calibrated. What the paper leaves open was settled on the four shows of the study:

- Covariances are diagonal. Full ones cluster about as well, for nearly four times the work.
- The flat prior has ν0 = d − 1 + τ in each dimension. The Wishart's own marginals charge less for a Gaussian,
  which keeps more minor speakers but splits whoever talks most.
- The start clusters each block's mean and log covariance, which is far purer than by the means alone.
- A cluster starts with only the Gaussians that its frames can pay for, which ends on a higher bound.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import softmax

from ...inference.data.rows import Rows
from ...inference.data.shards import Data
from ...inference.posterior.decode import memberships
from ...inference.posterior.fit import Fit
from ...inference.selection.rule import Plan
from ...inference.selection.search import Search
from ...inference.vbem.loop import Settings
from ...models.emissions.columns import Scaling
from ...models.emissions.gaussian.diagonal import DiagonalGaussian
from ...models.emissions.mixture import Mixture
from ...models.factors.precision import Gammas
from ...models.model import Model, Statistics
from ...models.structures.blocks import Blocks
from ...models.weights.priors import Dirichlet
from ..signal.audio import RATE, Samples
from ..signal.frames import PERIOD
from ..signal.linear_prediction import ORDER, lpcc
from ..turns import Diarization, Evidence, Request, covered, turns_from_labels

# The paper's section 6.3.
BLOCK = 200
GAUSSIANS = 15
FIRST_SIZE = 30
FLAT = 1e-3

FRAMES_PER_GAUSSIAN = 500
"""The flat prior charges about 500 nats for a Gaussian, which gains about one nat on each of its frames."""

SETTINGS = Settings(tol=1e-4, float32=True)
"""Blocks stop changing hands long before the mixtures stop moving, so a loose tolerance is enough."""


def diarize(samples: Samples, request: Request) -> Diarization:
    features, duration = lpcc(samples), len(samples) / RATE
    # Digital silence has no spectrum, and a Gaussian would collapse on it.
    is_kept = features.any(1)
    if request.speech is not None:
        is_kept &= covered(request.speech, len(features), PERIOD)
    if not is_kept.any():
        return Diarization((), duration)

    fewest, most = request.bounds(FIRST_SIZE)
    # Clusters may die together, so a sweep can step over the sizes asked for. It then starts among them.
    for largest in dict.fromkeys((max(most, FIRST_SIZE), most)):
        search = _sweep(features[is_kept], fewest, largest, request)
        if sizes := sorted(size for size in search.fits if fewest <= size <= most):
            break
    sizes = sizes or [max(search.fits)]
    probabilities = softmax([search.evidence(size) for size in sizes])
    fit = search.fits[sizes[probabilities.argmax()]]

    labels, confidences = np.full(len(features), -1), np.zeros(len(features))
    shares = memberships(search.data, fit.model, fit.potentials)
    labels[is_kept], confidences[is_kept] = shares.argmax(1), shares.max(1)
    evidence = (
        Evidence(size, search.fits[size].bound, float(q))
        for size, q in zip(sizes, probabilities, strict=True)
    )
    return Diarization(turns_from_labels(labels, confidences, PERIOD), duration, tuple(evidence))


def _flat_model(size: int) -> Model:
    """Diagonal Gaussians for standardised features, with the paper's ν0 = d − 1 + τ in each dimension.

    The Wishart's own marginals charge less for a Gaussian, and split whoever talks most.
    """
    tau = np.full(ORDER, FLAT)
    prior = DiagonalGaussian(np.zeros(ORDER), tau, Gammas(ORDER - 1 + tau, tau), np.zeros(ORDER))
    return Model.of_size(size, Mixture.of(prior, GAUSSIANS, FLAT), Dirichlet(FLAT), Blocks(BLOCK))


class _SparingSearch(Search):
    """Starts each cluster with no more Gaussians than its frames can pay for.

    VBEM alone is slow to prune the others, and their cost would be charged to keeping the cluster.
    """

    def _start(self, labels: Int[np.ndarray, " frames"]) -> tuple[Model, Statistics]:
        model, start = super()._start(labels)
        rank = np.argsort(np.argsort(-start.emission[..., 0], axis=1), axis=1)
        is_kept = rank < start.rows[:, None] / FRAMES_PER_GAUSSIAN
        return model, replace(start, emission=start.emission * is_kept[..., None])

    def _converge(self, fit: Fit) -> Fit:
        """Only the labels are reported, so the last nat of the bound is not worth most of the time."""
        return self._resume(fit, self.plan.settings)


def _sweep(features: Float[np.ndarray, "frames 12"], fewest: int, largest: int, request: Request) -> Search:
    deviation = features.std(0, dtype=float)
    scaling = Scaling(features.mean(0, dtype=float), np.where(deviation > 0, deviation, 1.0))
    data = Data(Rows.single(features), _flat_model(largest), scaling)
    plan = Plan(SETTINGS, moves=False, min_size=fewest)
    search = _SparingSearch(data, plan, np.random.default_rng(request.seed), request.progress)
    return search.run(ward_start(data.sample.design.values, largest))


def ward_start(features: Float[np.ndarray, "frames d"], size: int) -> Int[np.ndarray, " frames"]:
    """Labels to start a sweep from: Ward's clustering of blocks of 200 frames into at most `size`.

    A block is described by its mean and the logarithm of its covariance. Neighbouring blocks mostly
    share a speaker, so their differences show what the words alone do to those, and are whitened away.
    """
    if len(features) <= BLOCK:
        return np.zeros(len(features), int)
    d, scaled = features.shape[1], features / (features.std(0, dtype=float) + 1e-300)
    blocks = np.split(scaled, range(BLOCK, len(scaled), BLOCK))
    # The floor keeps the logarithm finite for a steady tone, or for a last block of a few frames.
    spectra, axes = np.linalg.eigh([np.cov(block.T, ddof=0) + 1e-3 * np.eye(d) for block in blocks])
    logarithms = (axes * np.log(spectra)[:, None]) @ axes.mT
    points = np.hstack([[block.mean(0) for block in blocks], logarithms[:, *np.triu_indices(d)]])
    steps = np.diff(points, axis=0)
    scatter = steps.T @ steps
    # Few blocks cannot determine so large a matrix, and leave it nearer its diagonal.
    scatter += np.diag(scatter.diagonal() * len(scatter) / len(steps) + 1e-9)
    whitened = np.linalg.solve(np.linalg.cholesky(scatter), points.T).T
    return np.repeat(fcluster(ward(whitened), size, "maxclust") - 1, BLOCK)[: len(features)]
