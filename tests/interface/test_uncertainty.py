import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.differentiate import hessian
from scipy.special import logsumexp

import vbem
from vbem.inference.posterior import intervals


def overlapping(n, seed=0, distance=2.5):
    rng = np.random.default_rng(seed)
    return rng.normal(distance * (rng.random((n, 1)) < 0.65))


def chain(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(2.5 * (np.cumsum(rng.random(n) < 0.08) % 2))[:, None]


NAMES = ["weight", "mean[x0]", "sd[x0]"]


def standard_errors(x, summary):
    """From the curvature of SciPy's mixture likelihood: of the first weight, the means and the deviations."""

    def log_likelihood(point):
        weight, *rest = (each[..., None] for each in point)
        first, second = stats.norm.pdf(x[:, 0], rest[0], rest[2]), stats.norm.pdf(x[:, 0], rest[1], rest[3])
        return np.log(weight * first + (1 - weight) * second).sum(-1)

    curvature = hessian(log_likelihood, in_order(summary["estimate"]), initial_step=0.01, maxiter=1, order=2)
    return np.sqrt(np.linalg.inv(-curvature.ddf).diagonal())


def in_order(column):
    return np.delete(column.unstack("state").loc[NAMES].to_numpy().ravel(), 1)


def half_widths(summary):
    return in_order(summary["upper"] - summary["lower"]) / 2 / stats.norm.ppf(0.95)


@pytest.fixture(scope="module")
def mixture():
    x = overlapping(4000)
    return x, vbem.GMM(2).fit(x)


def test_intervals_are_as_wide_as_the_curvature_of_the_likelihood_says(mixture):
    x, model = mixture
    summary = model.summary()
    assert half_widths(summary) == pytest.approx(standard_errors(x, summary), rel=0.15)
    assert summary.columns.name is None


def test_maximum_likelihood_has_standard_errors(mixture):
    model = vbem.GMM(2, method="ml").fit(mixture[0])
    summary = model.summary()
    assert in_order(summary["se"]) == pytest.approx(standard_errors(mixture[0], summary), rel=0.07)
    assert summary["estimate"].xs("mean[x0]", level=1).to_numpy() == pytest.approx(
        model.means_[:, 0], abs=1e-4
    )
    assert model.evidence().value == model.bic_


def test_a_loaded_model_has_the_same_intervals_and_evidence(mixture, tmp_path):
    mixture[1].save(tmp_path / "model.npz")
    loaded = vbem.load(tmp_path / "model.npz")
    pd.testing.assert_frame_equal(loaded.summary(), mixture[1].summary())
    assert loaded.evidence() == mixture[1].evidence()


def test_a_stream_is_marked_as_mean_field_until_it_is_given_its_rows(mixture):
    x, whole = mixture
    model = vbem.GMM(2).partial_fit(x[:3000]).partial_fit(x[3000:])
    plain = model.summary()
    assert plain.attrs["intervals"] == "mean-field"
    assert "mean-field" in repr(plain)
    assert half_widths(plain)[0] < 0.5 * half_widths(whole.summary())[0]
    assert half_widths(model.summary(X=x)) == pytest.approx(half_widths(whole.summary()), rel=0.2)


def test_rows_too_many_to_keep_are_corrected_from_a_sample(mixture, monkeypatch):
    monkeypatch.setattr("vbem.interface.estimators.base.SAMPLE_ROWS", 10)
    monkeypatch.setattr("vbem.interface.estimators.sizes.MOST_CELLS", 2000)
    summary = vbem.GMM(2).fit(mixture[0]).summary()
    assert half_widths(summary) == pytest.approx(half_widths(mixture[1].summary()), rel=0.3)


def test_certain_labels_need_no_correction():
    assert vbem.GMM(2).fit(overlapping(300, distance=20)).summary().attrs["intervals"] == "closed form"


def test_chains_that_do_not_mix_give_a_warning_and_no_interval(monkeypatch):
    monkeypatch.setattr("vbem.inference.posterior.chains.Chains.memory", lambda self, share: 0.9)
    monkeypatch.setattr("vbem.inference.posterior.correction.WORK", 1e8)
    with pytest.warns(UserWarning, match="no intervals"):
        summary = vbem.GMM(2).fit(overlapping(100, distance=3)).summary()
    assert summary[["lower", "upper"]].isna().all(axis=None)
    assert summary["estimate"].notna().all()


def test_a_winner_at_the_cap_is_not_certain():
    x = np.random.default_rng(0).normal(np.repeat([0.0, 8.0, 16.0], 60))[:, None]
    with pytest.warns(UserWarning):
        model = vbem.GMM(max_components=2, emission="gaussian").fit(x)
    table = model.selection_.set_index("in_use")
    assert model.n_components_ == 2
    assert table.loc[2, "q"] < 0.01
    assert table.loc[3, "veto"] == "cap"
    assert model.at_size(3, x).converged_


def test_the_criteria_are_those_of_the_textbook(mixture):
    x, model = mixture
    logs = np.log(model.weights_) + stats.norm.logpdf(
        x, model.means_[:, 0], model.covariances_[:, 0, 0] ** 0.5
    )
    total, row = logsumexp(logs, axis=1).sum(), model.selection_.iloc[0]
    assert [row["AIC"], row["BIC"]] == pytest.approx([10 - 2 * total, 5 * np.log(4000) - 2 * total], abs=1e-3)
    assert row["entropy"] == pytest.approx(
        1 - stats.entropy(model.predict_proba(x), axis=1).mean() / np.log(2)
    )


@pytest.fixture(scope="module")
def series():
    x = chain(800)
    return x, vbem.HMM(2).fit(x)


def test_the_summary_has_a_row_for_each_transition(series):
    estimates = series[1].summary()["estimate"].unstack()
    assert estimates[["to[0]", "to[1]"]].to_numpy() == pytest.approx(series[1].transmat_, abs=0.01)
    assert estimates["start"].sum() == pytest.approx(1, abs=0.05)


def test_the_summary_has_correlations_and_components():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 500)
    row = vbem.GMM(1, covariance_type="full").fit(x).summary().loc[0, "corr[x0, x1]"]
    assert row["estimate"] == pytest.approx(np.corrcoef(x.T)[0, 1], abs=0.01)
    assert row["upper"] - row["lower"] == pytest.approx(2 * 1.645 * (1 - 0.6**2) / 500**0.5, rel=0.15)


def test_residuals_are_those_of_the_forward_recursion(series):
    x, model = series
    predicted = np.vstack([model.startprob_, model.filter_proba(x)[:-1] @ model.transmat_])
    below = stats.norm.cdf(x, model.means_[:, 0], model.covariances_[:, 0, 0] ** 0.5)
    expected = stats.norm.ppf((predicted * below).sum(1))
    assert model.residuals(x)["x0"].to_numpy()[1:] == pytest.approx(expected[1:], abs=0.05)


def test_residuals_of_counts_are_normal_only_under_the_right_model():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"count": rng.poisson(rng.choice([2, 12], 600))}, np.arange(600) * 2)
    right, wrong = (vbem.GMM(size, emission="poisson").fit(x).residuals(x) for size in (2, 1))
    assert right.index.equals(x.index)
    assert stats.kstest(right["count"], "norm").pvalue > 0.05
    assert stats.kstest(wrong["count"], "norm").pvalue < 1e-6


def test_residuals_of_columns_that_depend_on_a_covariate_are_normal_and_free_of_it():
    rng = np.random.default_rng(0)
    dose = rng.normal(size=600)
    rain = (rng.random(600) < special.expit(dose)) * rng.gamma(4, np.exp(dose) / 4)
    table = pd.DataFrame({"calls": rng.poisson(np.exp(1 + dose)), "rain": rain, "dose": dose})
    table["level"] = rng.normal(2 * dose)
    families = {"calls": "poisson", "rain": "gamma"}
    found = vbem.GMM(1, emission=families, covariates=["dose"]).fit(table).residuals(table)
    for name in ("calls", "rain", "level"):
        assert stats.kstest(found[name], "norm").pvalue > 0.05
        assert abs(np.corrcoef(found[name], dose)[0, 1]) < 0.1


@pytest.mark.filterwarnings("ignore::vbem.MisfitWarning")
def test_leave_future_out_never_sees_the_row_that_it_scores(series):
    x = series[0].copy()
    x[-1] = 9.0
    model = vbem.HMM(2, prior=vbem.GaussianPrior(0.0, 0.1, 4.0, 4.0)).fit(x)
    ahead = model.to_arviz(n_draws=200, n_future=20).leave_future_out
    blind = vbem.HMM(2, prior=model.prior).fit(x[:-1]).score_samples(x)[-1]
    assert ahead["row"].to_numpy().tolist() == list(range(780, 800))
    assert float(ahead["elpd"][-1]) == pytest.approx(blind, abs=0.8)
    assert blind < model.score_samples(x)[-1] - 1.5


def test_the_infinite_chain_has_the_intervals_of_the_finite_one(series):
    x, finite = series
    infinite = vbem.IHMM(12, ar_order=0, n_init=1, emission="gaussian", background=False).fit(x)
    ours, theirs = (model.summary().xs("mean[x0]", level=1) for model in (infinite, finite))
    assert ours.to_numpy() == pytest.approx(theirs.to_numpy(), abs=0.03)
    rows = infinite._parameter_draws(200, 0)["transmat"]
    assert rows.sum(-1) == pytest.approx(1)
    assert rows.mean(0)[:2] == pytest.approx(infinite.transmat_[:2], abs=0.01)


def test_a_model_with_very_many_parameters_is_chosen_by_its_bounds(monkeypatch):
    x, looks, glance = overlapping(300, distance=3.0), [], intervals.glance
    monkeypatch.setattr(intervals, "glance", lambda *given: looks.append(1) or glance(*given))
    vbem.GMM(emission="gaussian").fit(x)
    assert looks
    looks.clear()
    monkeypatch.setattr("vbem.inference.selection.evidence.MOST_PARAMETERS", 0)
    model = vbem.GMM(emission="gaussian").fit(x)
    assert not looks
    bounds = (model._sizes["elbo"] + model._sizes["correction"]).set_axis(model._sizes["in_use"])
    assert model.n_components_ == bounds.index[bounds > bounds.max() - 3].min()


@pytest.mark.parametrize("kind", ["full", "diag", "tied"])
def test_a_learnt_prior_does_not_count_the_rows_twice(kind):
    """One component's deviations are then as doubtful as the chi-squared distribution says."""
    x = np.random.default_rng(0).normal(size=(40, 8))
    summary = vbem.GMM(1, covariance_type=kind).fit(x).summary().loc[0].filter(like="sd[", axis=0)
    classical = np.log(stats.chi2.ppf(0.95, 39) / stats.chi2.ppf(0.05, 39)) / 2
    assert np.log(summary["upper"] / summary["lower"]).mean() == pytest.approx(classical, rel=0.12)


def test_the_evidence_of_a_model_with_a_link_is_tightened_among_sizes():
    x = pd.DataFrame({"y": overlapping(300, distance=3.0)[:, 0], "age": np.linspace(-1, 1, 300)})
    table = vbem.GMM(class_covariates=["age"], max_components=2).fit(x).selection_.set_index("in_use")
    alone = vbem.GMM(2, class_covariates=["age"]).fit(x).evidence()
    assert table.loc[2, "evidence"] == pytest.approx(alone.value, abs=0.5)
    assert table.loc[2, "evidence"] > table.loc[2, "elbo"] + table.loc[2, "correction"] + 0.5
