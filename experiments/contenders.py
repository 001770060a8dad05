"""The benchmark's synthetic data, and each library set to fit them from the same labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

TOLERANCE = 1e-6
"""Nats a row: vbem's default, which the peers get too."""

PEER_ITERATIONS = 6
"""For a library with no stopping rule: about as many as the others need."""

Labeller = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Work:
    """The `family` is a Gaussian's "full" or "diag", or "categorical" with so many `levels`."""

    model: str
    family: str
    n_rows: int
    size: int
    duration: int = 1
    columns: int = 12
    n_sequences: int = 1
    levels: int = 0

    def __str__(self) -> str:
        extras = {"D": self.duration, "S": self.n_sequences, "L": self.levels}
        told = "".join(f" {name}={value}" for name, value in extras.items() if value > 1)
        return f"{self.model} {self.family} {self.n_rows}x{self.columns} K={self.size}{told}"

    @property
    def lengths(self) -> np.ndarray:
        return np.full(self.n_sequences, self.n_rows // self.n_sequences)

    def generate(self) -> tuple[np.ndarray, np.ndarray]:
        """States that overlap a little, and their labels. A chain stays for 20 rows on average."""
        rng = np.random.default_rng(0)
        moves = rng.random(self.n_rows) < (1 if self.model == "gmm" else 0.05)
        labels = np.cumsum(moves * rng.integers(self.size, size=self.n_rows)) % self.size
        if self.levels:
            rows = np.empty((self.n_rows, self.columns), int)
            for state, column in np.ndindex(self.size, self.columns):
                shares = rng.dirichlet(np.full(self.levels, 0.3))
                rows[labels == state, column] = rng.choice(self.levels, (labels == state).sum(), p=shares)
            return rows, labels
        rows = rng.standard_normal((self.n_rows, self.columns))
        for column, means in enumerate(1.5 * rng.standard_normal((self.columns, self.size))):
            rows[:, column] += means[labels]
        return rows, labels

    def means(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.array([rows[labels == k].mean(0) for k in range(self.size)])


def ours(work: Work, name: str, size: int | str, **options: Any) -> Any:
    import vbem

    options |= {"emission": "categorical"} if work.levels else {"covariance_type": work.family}
    options |= {"dtype": "float64" if "float64" in name else "auto"}
    options |= {"method": "svi"} if "svi" in name else {}
    return (
        vbem.GMM(size, **options)
        if work.model == "gmm"
        else vbem.HMM(size, min_duration=work.duration, **options)
    )


def _scikit_learn(work: Work, size: int, max_iter: int, tol: float, start: np.ndarray | None) -> Any:
    from sklearn.mixture import BayesianGaussianMixture

    class Started(BayesianGaussianMixture):
        def _initialize_parameters(self, X: np.ndarray, *args: Any, **options: Any) -> None:
            self._initialize(X, np.eye(size, dtype=X.dtype)[start])

    return (BayesianGaussianMixture if start is None else Started)(
        n_components=size,
        covariance_type=work.family,
        weight_concentration_prior_type="dirichlet_distribution",
        max_iter=max_iter,
        tol=tol,
        random_state=0,
    )


def _hmmlearn(work: Work, size: int, max_iter: int, tol: float, start: np.ndarray | None) -> Any:
    from hmmlearn.vhmm import VariationalGaussianHMM

    class Gaussian(VariationalGaussianHMM):
        def _init(self, X: np.ndarray, lengths: Any = None) -> None:
            # Its own start runs k-means ten times, which given labels need not pay for.
            seen = X if start is None else X[:500]
            super()._init(seen, [len(seen)])
            self.transmat_posterior_ = np.full((size, size), len(X) / size**2)
            if start is not None:
                self.beta_posterior_ = self.dof_posterior_ = np.bincount(start)
                self.means_posterior_ = work.means(X, start)
                self.scale_posterior_ = np.array(
                    [X[start == k].var(0) * n for k, n in enumerate(self.dof_posterior_)]
                )

    return Gaussian(
        size, work.family, n_iter=max_iter, tol=tol or -np.inf, implementation="scaling", random_state=0
    )


def peer(work: Work, size: int, max_iter: int, tol: float, start: np.ndarray | None) -> Any:
    """A library with scikit-learn's interface, which starts from labels or else from k-means."""
    make = _hmmlearn if work.model == "hmm" else _scikit_learn
    return make(work, size, max_iter, tol, start)


def _dynamax(work: Work, rows: np.ndarray, start: np.ndarray, iterations: int, bits: int) -> Labeller:
    import jax
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    jax.config.update("jax_enable_x64", bits == 64)
    model, means = DiagonalGaussianHMM(work.size, work.columns), jax.numpy.array(work.means(rows, start))
    initial = model.initialize(jax.random.key(0), emission_means=means, emission_scale_diags=means**0)
    batch = jax.numpy.asarray(rows.reshape(work.n_sequences, -1, work.columns))
    fitted, _ = jax.block_until_ready(model.fit_em(*initial, batch, num_iters=iterations, verbose=False))
    return lambda: np.ravel(jax.vmap(lambda each: model.most_likely_states(fitted, each))(batch))


def _pomegranate(work: Work, rows: np.ndarray, start: np.ndarray, iterations: int, bits: int) -> Labeller:
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel
    from pomegranate.hmm import DenseHMM

    torch.set_default_dtype(dtype := torch.float64 if bits == 64 else torch.float32)
    device, ones = "cuda" if torch.cuda.is_available() else "cpu", torch.ones(work.columns)
    means, even = torch.tensor(work.means(rows, start), dtype=dtype), torch.ones(work.size) / work.size
    parts = [
        Normal(mean, ones.diag() if work.family == "full" else ones.clone(), work.family) for mean in means
    ]
    values = torch.tensor(rows, dtype=dtype, device=device)
    if work.model == "gmm":
        model = GeneralMixtureModel(parts, even, max_iter=iterations)
    else:
        values = values.reshape(work.n_sequences, -1, work.columns)
        model = DenseHMM(parts, even.repeat(work.size, 1), even, even.clone(), max_iter=iterations)
    model.tol = -np.inf
    model.to(device).fit(values)
    # Reading a value waits for the device.
    float(model.distributions[0].means[0])
    return lambda: model.predict(values).cpu().numpy().ravel()


def bits_of(work: Work, name: str) -> int:
    """vbem's default is float32 on large data. So is that of the libraries that run on a GPU."""
    is_single = name in ("dynamax", "pomegranate") or (name == "vbem" and work.n_rows >= 50_000)
    return 32 if is_single or "float32" in name else 64


def fit(work: Work, name: str, rows: np.ndarray, start: np.ndarray, iterations: int | None) -> Labeller:
    """Run exactly so many iterations, or to convergence. Labelling is left to the caller's untimed call."""
    if own := {"dynamax": _dynamax, "pomegranate": _pomegranate}.get(name.split()[0]):
        return own(work, rows, start, iterations or PEER_ITERATIONS, bits_of(work, name))
    tol, lengths = 0 if iterations else TOLERANCE, {"lengths": work.lengths} if work.model == "hmm" else {}
    if name.startswith("vbem"):
        model = ours(work, name, work.size, max_iter=iterations or 1000, tol=tol, moves=False)
        model.fit(rows, initial_labels=start, **lengths)
        return lambda: model.labels_
    rows = rows.astype(np.float32) if "float32" in name else rows
    model = peer(work, work.size, iterations or 100, tol * len(rows), start).fit(rows, **lengths)
    return lambda: model.predict(rows, **lengths)
