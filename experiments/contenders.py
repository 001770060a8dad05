"""The benchmark's synthetic data, and each library set to fit them from the same labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

COLUMNS = 12
TOLERANCE = 1e-6
"""Nats a row: vbem's default, which the peers get too."""

Labeller = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Work:
    model: str
    covariance: str
    n_rows: int
    size: int
    duration: int = 1

    def __str__(self) -> str:
        duration = f" D={self.duration}" * (self.duration > 1)
        return f"{self.model} {self.covariance} {self.n_rows}x{COLUMNS} K={self.size}{duration}"

    def generate(self) -> tuple[np.ndarray, np.ndarray]:
        """Unit Gaussians that overlap a little, and their labels. A chain stays for 20 rows on average."""
        rng = np.random.default_rng(0)
        moves = rng.random(self.n_rows) < (1 if self.model == "gmm" else 0.05)
        labels = np.cumsum(moves * rng.integers(self.size, size=self.n_rows)) % self.size
        rows = rng.standard_normal((self.n_rows, COLUMNS))
        for column, means in enumerate(1.5 * rng.standard_normal((COLUMNS, self.size))):
            rows[:, column] += means[labels]
        return rows, labels

    @property
    def flops(self) -> int:
        """Of the two matrix products in an iteration."""
        features = (COLUMNS + 1) * (COLUMNS + 2) // 2 if self.covariance == "full" else 2 * COLUMNS + 1
        return 4 * self.n_rows * self.size * features


def ours(work: Work, name: str, size: int | str, **options: Any) -> Any:
    import vbem

    options |= {"covariance_type": work.covariance, "dtype": "float64" if "float64" in name else "auto"}
    options |= {"method": "svi"} if "svi" in name else {}
    return (
        vbem.GMM(size, **options)
        if work.model == "gmm"
        else vbem.HMM(size, min_duration=work.duration, **options)
    )


def peer(work: Work, size: int, max_iter: int, tol: float, start: np.ndarray | None) -> Any:
    """scikit-learn's variational mixture or hmmlearn's variational HMM, from labels or else from k-means."""
    if work.model == "gmm":
        from sklearn.mixture import BayesianGaussianMixture

        class Started(BayesianGaussianMixture):
            def _initialize_parameters(self, X: np.ndarray, *args: Any, **options: Any) -> None:
                self._initialize(X, np.eye(size, dtype=X.dtype)[start])

        return (BayesianGaussianMixture if start is None else Started)(
            n_components=size,
            covariance_type=work.covariance,
            weight_concentration_prior_type="dirichlet_distribution",
            max_iter=max_iter,
            tol=tol,
            random_state=0,
        )
    from hmmlearn.vhmm import VariationalGaussianHMM

    class Flat(VariationalGaussianHMM):
        def _init(self, X: np.ndarray, lengths: Any = None) -> None:
            # Its own start runs k-means ten times, which given labels need not pay for.
            seen = X if start is None else X[:500]
            super()._init(seen, [len(seen)])
            self.transmat_posterior_ = np.full((size, size), len(X) / size**2)
            if start is not None:
                self.beta_posterior_ = self.dof_posterior_ = np.bincount(start)
                self.means_posterior_ = np.array([X[start == k].mean(0) for k in range(size)])
                self.scale_posterior_ = np.array(
                    [X[start == k].var(0) * n for k, n in enumerate(self.dof_posterior_)]
                )

    return Flat(
        size, work.covariance, n_iter=max_iter, tol=tol or -np.inf, implementation="scaling", random_state=0
    )


def _dynamax(work: Work, rows: np.ndarray, start: np.ndarray, iterations: int) -> Labeller:
    import jax
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    model = DiagonalGaussianHMM(work.size, COLUMNS)
    means = jax.numpy.array([rows[start == k].mean(0) for k in range(work.size)])
    initial = model.initialize(jax.random.key(0), emission_means=means, emission_scale_diags=means**0)
    fitted, _ = jax.block_until_ready(model.fit_em(*initial, rows, num_iters=iterations, verbose=False))
    return lambda: np.asarray(model.most_likely_states(fitted, rows))


def fit(work: Work, name: str, rows: np.ndarray, start: np.ndarray, iterations: int | None) -> Labeller:
    """Run exactly so many iterations, or to convergence. Labelling is left to the caller's untimed call."""
    if name.startswith("dynamax"):
        import jax

        jax.config.update("jax_enable_x64", "float64" in name)
        # It has no stopping rule, so it gets about as many iterations as the others need.
        return _dynamax(work, rows, start, iterations or 6)
    tol = 0 if iterations else TOLERANCE
    if name.startswith("vbem"):
        model = ours(work, name, work.size, max_iter=iterations or 1000, tol=tol, moves=False)
        model.fit(rows, initial_labels=start)
        return lambda: model.labels_
    rows = rows.astype(np.float32) if "float32" in name else rows
    model = peer(work, work.size, iterations or 100, tol * len(rows), start).fit(rows)
    return lambda: model.predict(rows)
