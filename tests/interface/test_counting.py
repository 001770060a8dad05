"""The right count on ordinary tables and series, and a word where the model does not fit. All synthetic."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

import vbem
from helpers import simulate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N = 600
THIRDS = np.arange(N) % 3
LEVELS = np.tile(np.repeat([0, 1, 2], 100), 2)


def assert_finds(model, rows, labels, least=0.95):
    assert len(np.unique(model.fit(rows).labels_)) == len(np.unique(labels))
    assert adjusted_rand_score(labels, model.labels_) >= least
    return model


@pytest.mark.parametrize(("n", "d"), [(300, 30), (200, 400)])
def test_wide_clusters_are_found_and_keep_the_shapes_of_full_ones(n, d):
    rng, labels = np.random.default_rng(0), THIRDS[:n]
    model = assert_finds(vbem.GMM(), rng.normal(size=(n, d)) + 3 * rng.normal(size=(3, d))[labels], labels)
    assert model.covariances_.shape == model.posterior_.emission.precision.scale.shape == (3, d, d)
    assert np.diagonal(model.covariances_, 0, 1, 2).mean() == pytest.approx(1, abs=0.05)


def test_clusters_that_share_strong_correlations_share_a_covariance():
    rng, labels = np.random.default_rng(0), THIRDS[:300]
    rows = (rng.normal(size=(300, 30)) + 2 * rng.normal(size=(3, 30))[labels]) @ rng.normal(size=(30, 30))
    assert assert_finds(vbem.GMM(), rows, labels).selection_["covariance"][0] == "tied"


def test_the_sweep_goes_beyond_forty():
    rng, labels = np.random.default_rng(0), np.arange(1000) % 50
    assert_finds(vbem.GMM(), 60 * rng.normal(size=(50, 3))[labels] + rng.normal(size=(1000, 3)), labels)


def test_iris_wine_and_the_petals_by_maximum_likelihood():
    rows, labels = load_iris(return_X_y=True)
    assert_finds(vbem.GMM(), rows, labels, 0.9)
    assert (
        np.linalg.eigvalsh(
            assert_finds(vbem.GMM(3, method="ml"), rows[:, 2:], labels, 0.9).covariances_
        ).min()
        > 1e-3
    )
    rows, labels = load_wine(return_X_y=True)
    assert adjusted_rand_score(labels, vbem.GMM().fit_predict(rows)) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_penguins_in_any_order(shared, seed):
    birds = pd.read_csv(shared / "series" / "penguins.csv").dropna().sample(frac=1, random_state=seed)
    assert_finds(vbem.GMM(random_state=seed), birds.iloc[:, 2:6], birds["species"], 0.9)


def test_no_state_collapses_onto_tied_counts(shared):
    counts = pd.read_csv(shared / "columns" / "earthquakes.csv")[["count"]]
    assert vbem.HMM(method="ml").fit(counts).covariances_.min() > 1


@pytest.mark.parametrize("imputed", [1, 30])
def test_imputed_rows_do_not_split_ratings(imputed):
    rows = np.clip(np.round(3 + np.random.default_rng(0).normal(size=(N, 4))), 1, 5)
    rows[:imputed, 0] = rows[:, 0].mean()
    model = vbem.GMM().fit(rows)
    assert model.n_components_ == 1 and "'x0' has few distinct values" in model.misfit_


UNRELATED = {
    "yes or no": (lambda rng: rng.random(N) < 0.5, "categorical"),
    "rarely yes": (lambda rng: rng.random(N) < 0.1, "categorical"),
    "mostly zeros": (lambda rng: (rng.random(N) > 0.6) * rng.lognormal(size=N), "lognormal"),
    "zero or about five": (lambda rng: (rng.random(N) > 0.6) * rng.normal(5, 1, N), "gaussian"),
    "clipped": (lambda rng: np.clip(rng.normal(size=N), -1, 1), "gaussian"),
}


@pytest.mark.parametrize("name", UNRELATED)
def test_a_tied_column_does_not_split_clusters_or_states(name):
    rng, (column, family) = np.random.default_rng(1), UNRELATED[name]
    rows = np.column_stack([rng.normal(size=(N, 2)) + 8 * np.eye(3)[LEVELS, :2], column(rng)])
    assert assert_finds(vbem.GMM(), rows, LEVELS).emission_["x2"] == family
    assert_finds(vbem.IHMM(ar_order=0), rows, LEVELS)


def test_a_clipped_column_still_tells_its_own_clusters_apart():
    rows = np.random.default_rng(0).normal(size=(N, 3)) + 8 * THIRDS[:, None] * [1, 0, 0]
    assert_finds(vbem.GMM(), np.minimum(rows, 16.5), THIRDS)


@pytest.mark.parametrize("noise", [0, 1])
def test_values_that_are_carried_forward_are_no_dynamics(noise):
    rows = 6 * LEVELS + noise * np.random.default_rng(0).normal(size=N)
    assert assert_finds(vbem.IHMM(), np.repeat(rows[::2], 2)[:, None], LEVELS).ar_order_ == 0


@pytest.mark.parametrize("filled", [False, True])
def test_lags_work_across_gaps(filled):
    walk = np.random.default_rng(0).normal(size=(N, 1)).cumsum(0)
    walk = np.repeat(walk[::2], 2, axis=0) if filled else walk
    walk[[300, -1]] = np.nan
    model = vbem.IHMM().fit(walk)
    assert (model.n_states_, model.ar_order_) == (1, 1) and np.isfinite(model.score_samples(walk)).all()
    assert abs(model.forecast(walk, 1)[0].mean() - walk[-2, 0]) < 1


@pytest.mark.parametrize(
    ("model", "column", "words"),
    [
        (vbem.GMM(), lambda rng: rng.standard_t(3, N), "heavy tails.*fitted as (student|outliers)"),
        (vbem.GMM(1), lambda rng: rng.standard_t(3, N), "heavy tails.*student"),
        (vbem.GMM(), lambda rng: rng.lognormal(size=N), "skew.*auto"),
        (
            vbem.HMM(4),
            lambda rng: np.sin(np.arange(N) * np.pi / 15) + rng.normal(0, 0.2, N),
            "a cycle of about 30.*Regimes",
        ),
    ],
)
def test_a_misfit_is_named_with_its_column_and_a_remedy(model, column, words):
    rng = np.random.default_rng(0)
    with pytest.warns(vbem.MisfitWarning, match=f"^Column 'odd' has {words}"):
        model.fit(pd.DataFrame({"plain": rng.normal(size=N), "odd": column(rng)}))


@pytest.mark.parametrize("kind", [vbem.GMM, lambda: vbem.HMM(3)])
def test_the_check_is_silent_on_the_models_own_data(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        misfits = [kind().fit(simulate(seed, n=N, gap=1 + seed / 4)[0]).misfit_ for seed in range(20)]
    assert sum(map(bool, misfits)) <= 1
