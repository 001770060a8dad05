"""Clusters of any shape, as groups of a mixture's components."""

import json
import warnings
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ...inference.posterior import dips
from ...inference.posterior.cloud import Cloud
from ...inference.vbem.slots import ranks
from ...models.tree import Array
from ..files import model_file
from . import parameters
from .base import MisfitWarning
from .estimators import GMM

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROWS = 20_000
"""Dips are looked for among at most these."""


class Clusters(ClusterMixin, BaseEstimator):
    """Clusters of any shape: fits a `GMM`, and joins its components unless the rows thin out between them.

    Parameters
    ----------
    n_clusters : int or "auto"
        "auto" keeps apart only what a clear gap divides. A number gives just that many.
    max_components, covariance_type, random_state, verbose
        As in `GMM`.

    Attributes
    ----------
    labels_ : array of shape (n,)
        Each training row's cluster. Clusters are numbered from the largest.
    n_clusters_ : int
        How many were found.
    mixture_ : GMM
        The fitted mixture.
    groups_ : array of shape (components,)
        The cluster of each of the mixture's components, or −1 for one that holds no rows.
    hierarchy_ : array of shape (components − 1, 4)
        SciPy's linkage over the components that have a cluster. A height above 1 is a clear gap.

    Notes
    -----
    Density is judged from at most 20,000 rows. Two components touch if they share any of their rows' 16
    nearest neighbours. Those that touch are joined, unless one of these holds:

    - Counted along the line that best separates them, the rows dip between the two centres. The probability
      of no dip must be below 0.02, divided by the number of borders.
    - Under a quarter as many neighbours cross the border as would cross a line of rows.
    - They meet only where the density is e times below both their peaks.
    """

    _is_series = False

    def __init__(
        self,
        n_clusters: int | str = "auto",
        *,
        max_components: int | None = None,
        covariance_type: str = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.n_clusters, self.max_components, self.covariance_type = (
            n_clusters,
            max_components,
            covariance_type,
        )
        self.random_state, self.verbose = random_state, verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit to the rows of an array or a DataFrame. NaN marks a missing cell."""
        parameters.check(self)
        options = self.get_params()
        count = None if isinstance(wanted := options.pop("n_clusters"), str) else wanted
        if count and not self.max_components and count > 10:
            options["max_components"] = 2 * count
        with warnings.catch_warnings():
            # Components are meant to tile whatever is not Gaussian.
            warnings.simplefilter("ignore", MisfitWarning)
            warnings.filterwarnings("ignore", "The truncation is nearly full")
            mixture = GMM(**options).fit(X)
        rows = mixture._read(X)
        for size in [
            mixture.n_components_,
            *(size for size in sorted(mixture._fits) if size >= (count or np.inf)),
        ]:
            mixture = mixture if size == mixture.n_components_ else mixture.at_size(size, X)
            if len((cloud := Cloud.of(mixture._fitted, rows, ROWS)).index) >= (count or 1):
                break
        else:
            raise ValueError(f"These {len(rows):,} rows do not support {count} clusters. Lower n_clusters.")
        merges, groups = dips.hierarchy(cloud), np.full(len(mixture.pruned_), -1)
        group = dips.groups(merges, count)
        groups[cloud.index] = ranks(-np.bincount(group[cloud.labels]))[group]
        return self._keep(mixture, merges, groups, None, X)

    def _keep(self, mixture: GMM, merges: Array, groups: Array, labels: Array | None, X: Any = None) -> Self:
        self.mixture_, self.hierarchy_, self.groups_, self.n_clusters_ = (
            mixture,
            merges,
            groups,
            int(groups.max()) + 1,
        )
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update({name: value for name, value in vars(mixture).items() if name.endswith("_in_")})
        self.labels_ = self.predict(X) if labels is None else labels
        return self

    def predict_proba(self, X: Any) -> Float[Array, "n clusters"]:
        """The probability of each cluster for each row: the sum of its components'."""
        check_is_fitted(self)
        shares = (self.mixture_.predict_proba(X) + 1e-300) @ (
            self.groups_[:, None] == np.arange(self.n_clusters_)
        )
        return shares / shares.sum(1, keepdims=True)

    def predict(self, X: Any) -> Int[Array, " n"]:
        """The most probable cluster of each row."""
        return self.predict_proba(X).argmax(1)

    def plot(self, X: Any = None) -> "Figure":
        """The rows by cluster with the components' ellipses, and the hierarchy. On X or the training data."""
        from ..reporting import plot_groups

        check_is_fitted(self)
        rows = self.mixture_._given_or_training(X, None)
        return plot_groups.draw(self.mixture_._result, rows, self.groups_, self.hierarchy_)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file that `vbem.load` opens. The training data are not in it."""
        check_is_fitted(self)
        own = {"hierarchy": self.hierarchy_, "groups": self.groups_, "labels": self.labels_}
        own["parameters"] = json.dumps(self.get_params(), default=model_file.to_json)
        model_file.save(self.mixture_, path, {f"clusters/{key}": value for key, value in own.items()})

    @classmethod
    def _around(cls, mixture: GMM, arrays: dict[str, Array]) -> Self:
        merges, groups, labels, given = (
            arrays[f"clusters/{key}"] for key in ("hierarchy", "groups", "labels", "parameters")
        )
        if groups.shape != mixture.pruned_.shape or merges.shape != ((groups >= 0).sum() - 1, 4):
            raise ValueError("the shapes of its arrays disagree")
        return cls(**json.loads(given.item()))._keep(mixture, merges, groups, labels)
