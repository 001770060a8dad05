"""Estimates that the way the data were recorded, or what is no state, must not bend. All synthetic."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.metrics import adjusted_rand_score

import vbem
from experiments import recovery
from vbem.inference.selection.moves import _column_cut

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def estimates(model, name):
    return np.sort(model.summary()["estimate"].xs(name, level=1))


def deviations(model):
    return np.sort(np.sqrt(model.covariances_[:, 0, 0]))


@pytest.mark.parametrize("method", ["vbem", "ml"])
@pytest.mark.parametrize("value", [100.0, 0.0])
def test_a_pile_leaves_the_deviations_alone(method, value):
    x = np.random.default_rng(0).normal(np.repeat([100, 50], 1500), 15).round(2)
    x[:1500:20] = value
    model = vbem.HMM(2, method=method).fit(x[:, None])
    np.testing.assert_allclose(deviations(model), 15, rtol=0.05)
    assert (model.sample(3000)[0].round(6) == value).mean() < 0.08


def test_a_state_that_is_always_zero_is_reported_so():
    is_on = np.tile(np.repeat([0, 1], 50), 5)
    model = vbem.HMM(2).fit((is_on * np.random.default_rng(0).normal(100, 5, 500))[:, None])
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [0, 100], atol=1)
    assert deviations(model)[0] < 0.1


def test_the_lung_function_has_states_narrower_than_its_column(shared):
    table = pd.read_csv(shared / "panels" / "fev.csv")
    model = vbem.HMM(2, method="ml").fit(table[["fev"]], lengths=table.groupby("ptnum", sort=False).size())
    np.testing.assert_allclose(deviations(model), [16.3, 17.5], rtol=0.03)


@pytest.mark.parametrize("step", [1.0, 1.5])
def test_coarse_rounding_leaves_the_deviations_alone(step):
    x = np.random.default_rng(0).normal(np.repeat([0.2, 7.3], 2000))
    np.testing.assert_allclose(deviations(vbem.GMM(2).fit(step * (x[:, None] / step).round())), 1, rtol=0.035)


def test_a_regression_has_the_noise_of_its_residuals():
    rng, noise = np.random.default_rng(0), np.tile(np.repeat([1, 4], 100), 2)
    walk = np.cumsum(3 + noise * rng.normal(size=400))
    np.testing.assert_allclose(deviations(vbem.HMM(2, ar_order=1).fit(walk[:, None])), [1, 4], rtol=0.12)
    table = pd.DataFrame({"y": noise * rng.normal(size=400), "price": rng.normal(size=400)})
    table["y"] += 500 * table["price"]
    np.testing.assert_allclose(deviations(vbem.HMM(2, covariates=["price"]).fit(table)), [1, 4], rtol=0.12)


def test_close_levels_far_from_the_others_keep_their_widths():
    x = np.random.default_rng(0).normal(np.repeat([0, 8, 500, 508, 1000, 1008], 60))[:, None]
    np.testing.assert_allclose(deviations(vbem.HMM(6).fit(x)), 1, rtol=0.25)


def test_a_row_with_a_gap_is_labelled_by_its_other_cells():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1] * 5, 60)
    x = np.column_stack([10 * labels + rng.normal(size=600), lfilter([1], [1, -0.9], rng.normal(size=600))])
    x[230:310, 1] = np.nan
    assert adjusted_rand_score(labels, vbem.HMM(2, ar_order=1).fit(x).labels_) > 0.99


@pytest.mark.parametrize("idle", [lambda rng: rng.random(200), lambda rng: rng.integers(1, 6, 200)])
def test_an_idle_column_does_not_hide_two_clusters(idle):
    rng, labels = np.random.default_rng(1), np.arange(200) // 100
    for _ in range(5):
        x = np.column_stack([6 * labels + rng.normal(size=200), rng.normal(size=200), idle(rng)])
        assert adjusted_rand_score(labels, vbem.GMM(2).fit(x).labels_) > 0.9


def test_a_fit_of_overlapping_clusters_ends_at_its_optimum():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=20_000) + 2.5 * (rng.random(20_000) < 0.65))[:, None]
    default, patient = (vbem.GMM(2, **options).fit(x) for options in ({}, {"tol": 0, "max_iter": 1500}))
    assert default.weights_.min() == pytest.approx(patient.weights_.min(), abs=0.001)
    assert default.n_iter_ < 100


def test_the_models_share_their_prior_so_that_their_bounds_compare():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 6)) + 3 * np.repeat([0, 1, 0, 1], 25)[:, None]
    leads = [
        vbem.HMM(2).fit(rows).elbo_ - vbem.GMM(2, covariance_type="full").fit(rows).elbo_
        for rows in (x, rng.permutation(x))
    ]
    assert leads[0] > 35 and -6 < leads[1] < 0


def test_a_skewed_cluster_with_correlated_columns_is_one_and_keeps_the_gaussians_shapes():
    x = np.exp(np.random.default_rng(0).multivariate_normal([0, 0], [[0.5, 0.3], [0.3, 0.5]], 1000))
    with pytest.warns(vbem.MisfitWarning, match="skew.*fitted as lognormal"):
        model = vbem.GMM(max_components=8).fit(x)
    assert model.n_components_ == 1 and model.covariances_.shape == (1, 2, 2)
    np.testing.assert_allclose(model.covariances_[0], np.cov(x.T), rtol=0.25)
    assert estimates(model, "mean[x0]") == pytest.approx(x[:, 0].mean(), rel=0.05)
    assert vbem.GMM(max_components=8, emission="gaussian").fit(x).n_components_ > 2


def test_a_pile_among_overlapping_sources_goes_to_the_nearest_from_any_start():
    rng = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    x = rng.normal(size=(3000, 1)) + 3 * labels[:, None]
    x[rng.random(3000) < 0.05] = 0.25
    default, informed = (vbem.GMM(3).fit(x, initial_labels=start) for start in (None, labels))
    assert default.elbo_ == pytest.approx(informed.elbo_, abs=0.1)
    shares = default.summary().xs("share[x0=0.25]", level=1).estimate.to_numpy()
    np.testing.assert_allclose(
        shares[default.means_[:, 0].argsort()], [0.05 / (0.05 + 0.95 / 3), 0, 0], atol=0.015
    )


def test_a_cut_passes_over_the_tails_of_idle_columns():
    for rng in map(np.random.default_rng, range(10)):
        points = rng.standard_t(4, (2000, 5))
        points[:, 2] += 4.5 * rng.choice(3, 2000, p=[0.2, 0.45, 0.35])
        column, cut = _column_cut(points)
        assert column == 2 and 1 < cut < 8


def test_a_coarsely_rounded_series_stays_gaussian():
    x, _, truth = recovery.Condition.draw(6016, 50_000).simulate()
    model = vbem.IHMM().fit(x)
    assert set(model.emission_.values()) == {"gaussian"} and model.n_states_ == 2
    np.testing.assert_allclose(np.diagonal(model.covariances_[:2], 0, 1, 2) ** 0.5, truth["sd"], rtol=0.07)


def test_rounding_does_not_buy_lags():
    rng = np.random.default_rng(2)
    labels = rng.integers(2, size=100).repeat(25)
    model = vbem.IHMM().fit((rng.normal(size=2500) * 0.9 + 20 + 4 * labels).round())
    assert (model.n_states_, model.ar_order_) == (2, 0)
    np.testing.assert_allclose(model.covariances_.ravel()[:2] ** 0.5, 0.9, rtol=0.04)


def test_gross_outliers_are_no_cluster_and_bend_none():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 2)) + 8 * np.eye(3)[np.arange(2000) % 3, :2]
    rows[:20] = rng.uniform(-100, 100, (20, 2))
    model = vbem.GMM(max_components=8).fit(rows)
    np.testing.assert_allclose(deviations(model), [1, 1, 1], rtol=0.08)
    np.testing.assert_allclose(estimates(model, "outliers"), 0.01, atol=0.004)


def test_many_uniform_outliers_are_not_tiled_with_states():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(4000, 1)) + 6 * (np.arange(4000) % 2)[:, None]
    rows[:600] = rng.uniform(-40, 70, (600, 1))
    model = vbem.GMM(max_components=8).fit(rows)
    np.testing.assert_allclose(deviations(model), [1, 1], rtol=0.06)
    np.testing.assert_allclose(estimates(model, "outliers"), 0.15, atol=0.01)
    assert (np.abs(model.sample(4000, random_state=0)[0] - 3) > 10).mean() == pytest.approx(
        0.15 * 9 / 11, abs=0.02
    )


@pytest.mark.parametrize(("center", "spread"), [(50, 12), (3e5, 5e4), (1e15, 1e13)])
def test_whole_numbers_need_not_be_counts(center, spread):
    x = np.random.default_rng(0).normal(center, spread, (1000, 1)).round().clip(0)
    model = vbem.GMM(emission="auto", max_components=8).fit(x)
    assert (model.n_components_, model.emission_) == (1, {"x0": "gaussian"}) and model.elbo_ < 0


def test_a_count_too_large_for_its_probability_is_refused():
    with pytest.raises(ValueError, match="may be at most"):
        vbem.GMM(1, emission="poisson").fit(np.full((5, 1), 1e15))


def test_dropouts_leave_the_rates_alone():
    rng, labels = np.random.default_rng(0), np.tile(np.repeat([0, 1, 2], 100), 5)
    x = rng.poisson(np.array([4, 15, 40])[labels]) * (rng.random(1500) > 0.3)
    model = vbem.HMM(3, emission="auto").fit(x[:, None])
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), [4, 15, 40], rtol=0.08)
    np.testing.assert_allclose(estimates(model, "dropouts[x0]"), 0.3, atol=0.06)


@pytest.mark.parametrize(("size", "log_likelihood"), [(3, -293.705), (4, -289.286)])
def test_the_default_search_finds_the_published_latent_classes(shared, size, log_likelihood):
    ratings = pd.read_csv(shared / "columns" / "carcinoma.csv")
    model = vbem.GMM(size, emission="categorical", method="ml").fit(ratings)
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=0.05)


@pytest.mark.parametrize("offsets", [(-1, 1), (-2, 0, 2)])
def test_many_piles_are_no_clusters(offsets):
    rng, means = np.random.default_rng(0), 6 * (np.arange(1000) % 2)
    x = rng.normal(means)
    x[:300] = means[:300] + rng.choice(offsets, 300)
    np.testing.assert_allclose(deviations(vbem.GMM().fit(x[:, None])), [1, 1], rtol=0.1)


def test_gross_outliers_in_a_series_call_for_no_lags():
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(200) % 4, 10)
    x = 3.0 * np.column_stack([labels % 2, labels // 2]) + rng.normal(size=(2000, 2))
    x[::40] = rng.uniform(-60, 60, (50, 2))
    model = vbem.IHMM().fit(x)
    assert model.ar_order_ == 0 and adjusted_rand_score(labels, model.labels_) > 0.9


def test_outliers_take_the_place_of_tails_that_only_they_needed():
    x, labels, _ = recovery.Condition.draw(58, 50_000).simulate()
    model = vbem.HMM().fit(x)
    assert set(model.emission_.values()) == {"gaussian"} and model._sizes["terms"][0] == "outliers"
    assert adjusted_rand_score(labels, model.labels_) > 0.95


def test_student_scales_are_right_where_a_state_has_hardly_more_rows_than_columns():
    means, logs = 5 * np.kron(np.eye(3, 5, -1), np.ones(4)), []
    for rng in map(np.random.default_rng, range(8)):
        x = means[np.arange(90) % 3] + rng.normal(size=(90, 20)) / np.sqrt(rng.chisquare(4, (90, 1)) / 4)
        model = vbem.GMM(emission="student", covariance_type="diag").fit(x)
        assert model.n_components_ == 3 and np.diff(model.elbo_trace_).min(initial=0) > -1e-8
        logs.append(np.log(model.covariances_).mean() / 2)
    assert abs(np.mean(logs)) < 0.05


def test_outliers_do_not_buy_correlations():
    x, _, _ = recovery.Condition.draw(2074, 50_000).simulate()
    model = vbem.GMM().fit(x)
    assert model.elbo_ > vbem.GMM(covariance_type="diag").fit(x).elbo_ - 1
    assert model.selection_["covariance"].iloc[0] == "diag" and model.covariances_.shape[1:] == (5, 5)


def test_coarsely_rounded_gaussians_stay_gaussians_on_many_rows():
    rng, labels = np.random.default_rng(0), np.arange(9100) % 2
    x = 1.5 * (rng.normal(1.5 * labels[:, None], 1, (9100, 14)) / 1.5).round()
    model = vbem.GMM().fit(x)
    assert model.n_components_ == 2 and set(model.emission_.values()) == {"gaussian"}
    assert np.sqrt(np.diagonal(model.covariances_, 0, 1, 2)).mean() == pytest.approx(1, abs=0.02)


def test_outliers_that_draw_the_start_do_not_leave_the_levels_to_lags():
    x, labels, _ = replace(recovery.Condition.draw(2133, 50_000), rows=12_000).simulate()
    model = vbem.IHMM(background=False).fit(x)
    assert adjusted_rand_score(labels, model.labels_) > 0.95
    assert model.ar_order_ == model._sizes["ar_order"][0] == 0
