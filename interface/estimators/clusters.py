"""Clusters of any shape, as groups of a mixture's components."""

import json
import warnings
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ...inference.data.rows import Rows
from ...inference.posterior import decode, dips, repeats
from ...inference.posterior.cloud import Cloud
from ...inference.vbem.slots import ranks
from ...models.tree import Array
from ..files import model_file
from . import inputs, parameters
from .base import MisfitWarning
from .estimators import GMM
from .monitor import Monitor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOISE = -1

METRIC = parameters.Allowed("'euclidean' or 'cosine'", lambda value: value in ("euclidean", "cosine"))

NEGLIGIBLE = 0.01
"""A size of the mixture with less probability than this is not grouped."""


def _directions(values: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """Rows of length 1. A row of zeros has no direction, and becomes missing."""
    values = np.asarray(values, float)
    values = values / np.maximum(np.abs(np.nan_to_num(values)).max(1, keepdims=True), 1e-300)
    norms = np.linalg.norm(np.nan_to_num(values), axis=1, keepdims=True)
    return values / np.where(norms > 0, norms, np.nan)


class _Membership(NamedTuple):
    """From a mixture's components to clusters. `noise` holds the background's log weight and log extents."""

    groups: Int[Array, " K"]
    noise: Float[Array, " 1+d"] | None

    def is_noise(self, values: Float[Array, "n d"], log_density: Float[Array, " n"]) -> Bool[Array, " n"]:
        """Where a uniform background is likelier than the mixture. Older model files have none."""
        if self.noise is None:
            return np.zeros(len(values), bool)
        return log_density < self.noise[0] - ~np.isnan(values) @ self.noise[1:]

    def summed(self, shares: Float[Array, "n K"], is_noise: Bool[Array, " n"]) -> Float[Array, "n clusters"]:
        shares = (shares + 1e-300) @ (self.groups[:, None] == np.arange(self.groups.max() + 1))
        return shares / shares.sum(1, keepdims=True) * ~is_noise[:, None]


class ClustersMonitor(Monitor):
    """A `Monitor` that gives the probability of each cluster. For noise they are all 0."""

    def __init__(self, model: "Clusters") -> None:
        super().__init__(model.mixture_)
        self._membership, self._is_cosine = model._membership, model.metric == "cosine"

    def update(self, row: Any, time: Any = None) -> tuple[Float[Array, " K"], float]:
        row = row.iloc[0] if isinstance(row, pd.DataFrame) and len(row) == 1 else row
        given = self._values(self._cells(row))[0][None]
        values = _directions(given) if self._is_cosine and not np.isinf(given).any() else given
        shares, log_density = super().update(values[0])
        is_noise = self._membership.is_noise(values, np.array([log_density])) | _is_lost(given, values)
        return self._membership.summed(shares[None], is_noise)[0], log_density


def _is_lost(given: Float[Array, "n d"], values: Float[Array, "n d"]) -> Bool[Array, " n"]:
    """The rows that have values but no direction."""
    return np.isnan(values).all(1) & ~np.isnan(given).all(1)


class Clusters(ClusterMixin, BaseEstimator):
    """Clusters of any shape: fits a `GMM`, and joins its components unless the rows thin out between them.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" keeps apart only what a clear gap divides. A number gives just that many.
    metric : "euclidean" or "cosine"
        "cosine" ignores the length of a row, as embeddings need. `mixture_` then describes rows of length 1.
    max_components, covariance_type, random_state, verbose
        As in `GMM`.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Each training row's cluster, or −1 for noise. Clusters are numbered from the largest.
    n_clusters_ : int
        How many were found.
    selection_ : DataFrame
        The probability `q` of each plausible count, `n_clusters`. It is the same if a count was given.
    mixture_ : GMM
        The fitted mixture.
    groups_ : array of shape (components,)
        The cluster of each of the mixture's components, or −1 for one that holds no rows.
    hierarchy_ : array of shape (components − 1, 4)
        SciPy's linkage over the components that have a cluster. A height above 1 is a clear gap.

    Notes
    -----
    A repeated row counts once, unless the rows lie on a lattice. Up to four rows that lie far from all
    others take no part in the fit. A row is noise if it is likelier under a uniform background, which has the
    extent of the rows and the weight of a fiftieth of one.

    Density is judged from at most 20,000 rows. Two components touch if they share any of their rows' 16
    nearest neighbours. Those that touch are joined, unless one of these holds:

    - Counted along the line that best separates them, the rows dip between the two centres. The probability
      of no dip must be below 0.02, divided by the number of borders.
    - They meet only where the density is e times below both their peaks.
    """

    _is_series = False
    n_clusters_: int

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        metric: str = "euclidean",
        max_components: int | None = None,
        covariance_type: str = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_clusters, self.metric, self.max_components = n_clusters, metric, max_components
        self.covariance_type, self.random_state, self.verbose = covariance_type, random_state, verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _compared(self, rows: Rows) -> Rows:
        """The rows as the metric sees them."""
        return replace(rows, values=_directions(rows.values)) if self.metric == "cosine" else rows

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the rows of an array or a DataFrame. NaN marks a missing cell, and `y` is ignored.

        Only the ratios of `sample_weight` matter: they scale the density, and 0 leaves a row out of the fit.
        """
        parameters.check(self, {"metric": (METRIC,)})
        count = None if isinstance(self.n_clusters, str) else self.n_clusters
        mixture = GMM(
            max_components=self.max_components or (2 * count if count and count > 10 else None),
            emission="gaussian",
            covariance_type=self.covariance_type,
            random_state=self.random_state,
            verbose=self.verbose,
        )
        given = inputs.annotated(mixture._read(X, reset=True), sample_weight, None)
        rows = self._compared(given := replace(given, values=np.asarray(given.values)))
        distinct = repeats.distinct(rows)
        with warnings.catch_warnings():
            # Components are meant to tile whatever is not Gaussian.
            warnings.simplefilter("ignore", MisfitWarning)
            warnings.filterwarnings("ignore", "The truncation is nearly full")
            # Their count is no result, so its evidence is not worth tightening.
            mixture._weighs_sizes = False
            mixture._fit(distinct.rows, None)
            del mixture._weighs_sizes
        even = distinct.evenly_weighted(mixture._rng())
        selection = _selection(mixture, even)
        cloud = Cloud.of(mixture._fitted, even, dips.ROWS)
        for size in sorted(size for size in mixture._fits if count and size >= count):
            if len(cloud.index) < (count or 1):
                fit, score = mixture._fits[size], mixture._sizes.set_index("in_use").elbo[size]
                mixture._take(fit, fit.data(distinct.rows), float(score))
                cloud = Cloud.of(mixture._fitted, even, dips.ROWS)
        if len(cloud.index) < (count or 1):
            raise ValueError(f"These {len(rows):,} rows do not support {count} clusters. Lower n_clusters.")
        fit, merges = mixture._fitted, dips.hierarchy(cloud)
        components = decode.best_path(fit.data(rows), fit.model, fit.labelling)
        mixture._store(fit, components, rows)
        # A component's spread keeps the extent of a constant column above 0.
        extent = np.nan_to_num(
            np.fmax.reduce(cloud.values) - np.fmin.reduce(cloud.values)
        ) + 2 * cloud.deviations.max(0)
        noise = np.log(np.append(dips.DOUBT / len(distinct.rows), extent * fit.scaling.unit))
        groups = np.full(len(mixture.pruned_), -1)
        groups[cloud.index] = dips.groups(merges, count)
        self._keep(mixture, merges, _Membership(groups, noise), selection)
        labels = _labels(self._shares(given))
        order = ranks(-np.bincount(labels + 1, rows.weights, self.n_clusters_ + 1)[1:])
        self.groups_, self.labels_ = np.append(order, NOISE)[groups], np.append(order, NOISE)[labels]
        return self

    def _keep(self, mixture: GMM, merges: Array, membership: _Membership, selection: pd.DataFrame) -> Self:
        self.mixture_, self.hierarchy_, self.selection_ = mixture, merges, selection
        self.groups_, self._noise = membership
        self.n_clusters_ = int(self.groups_.max()) + 1
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update({name: value for name, value in vars(mixture).items() if name.endswith("_in_")})
        return self

    @property
    def _membership(self) -> _Membership:
        return _Membership(self.groups_, self._noise)

    def _shares(self, given: Rows) -> Float[Array, "n clusters"]:
        values, names = np.asarray(self._compared(given).values), getattr(self, "feature_names_in_", None)
        table = values if names is None else pd.DataFrame(values, columns=names)
        is_noise = self._membership.is_noise(values, self.mixture_.score_samples(table))
        is_noise |= _is_lost(np.asarray(given.values), values)
        return self._membership.summed(self.mixture_.predict_proba(table), is_noise)

    def predict_proba(self, X: Any) -> Float[Array, "n clusters"]:
        """The probability of each cluster for each row: the sum of its components'. For noise all are 0."""
        check_is_fitted(self)
        return self._shares(self.mixture_._read(X))

    def predict(self, X: Any) -> Int[Array, " n"]:
        """The most probable cluster of each row, or −1 for noise."""
        return _labels(self.predict_proba(X))

    def monitor(self) -> Monitor:
        """A monitor whose `update(row)` returns the row's `predict_proba` and its log density."""
        check_is_fitted(self)
        return ClustersMonitor(self)

    def plot(self, X: Any = None) -> "Figure":
        """The rows by cluster with the components' ellipses, and the hierarchy. On X or the training data."""
        from ..reporting import plot_groups

        check_is_fitted(self)
        rows = self._compared(self.mixture_._given_or_training(X, None))
        is_noise = ~self._shares(rows).any(1)
        return plot_groups.draw(
            self.mixture_._result, rows, is_noise, self.groups_, self.hierarchy_, self.selection_
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file that `vbem.load` opens. It discloses some of the data: see docs/formats.md."""
        check_is_fitted(self)
        own = {"hierarchy": self.hierarchy_, "groups": self.groups_, "labels": self.labels_}
        own |= {"counts": self.selection_["n_clusters"].to_numpy(), "q": self.selection_["q"].to_numpy()}
        own |= {} if self._noise is None else {"noise": self._noise}
        own["parameters"] = json.dumps(self.get_params(), default=model_file.to_json)
        model_file.save(self.mixture_, path, {f"clusters/{key}": value for key, value in own.items()})

    @classmethod
    def _around(cls, mixture: GMM, arrays: dict[str, Array]) -> Self:
        merges, groups, labels, given = (
            arrays[f"clusters/{key}"] for key in ("hierarchy", "groups", "labels", "parameters")
        )
        noise = arrays.get("clusters/noise")
        if groups.shape != mixture.pruned_.shape or merges.shape != ((groups >= 0).sum() - 1, 4):
            raise ValueError("the shapes of its arrays disagree")
        if noise is not None and noise.shape != (1 + mixture.n_features_in_,):
            raise ValueError("the shapes of its arrays disagree")
        if "clusters/q" in arrays:
            selection = pd.DataFrame({"n_clusters": arrays["clusters/counts"], "q": arrays["clusters/q"]})
        else:
            selection = _table(dips.count_probabilities(merges))
        model = cls(**json.loads(given.item()))._keep(mixture, merges, _Membership(groups, noise), selection)
        model.labels_ = labels
        return model


def _labels(shares: Float[Array, "n clusters"]) -> Int[Array, " n"]:
    return np.where(shares.any(1), shares.argmax(1), NOISE)


def _table(probabilities: Float[Array, " C"]) -> pd.DataFrame:
    counts = np.flatnonzero(probabilities >= NEGLIGIBLE**2)
    return pd.DataFrame({"n_clusters": counts + 1, "q": probabilities[counts] / probabilities[counts].sum()})


def _selection(mixture: GMM, rows: Rows) -> pd.DataFrame:
    """The probability of each count, averaged over the posterior of the mixture's size."""
    sizes = mixture._sizes.set_index("in_use")["q"]
    total = np.zeros(sizes.index.max() + 1)
    for size, q in sizes[sizes >= NEGLIGIBLE].items():
        given = dips.count_probabilities(dips.hierarchy(Cloud.of(mixture._fits[size], rows, dips.ROWS)))
        total[: len(given)] += q * given[: len(total)]
    return _table(total)
