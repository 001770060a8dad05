"""NUTS, `compare` and the export to ArviZ, on one small mixture whose components overlap."""

import json

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import vbem
from helpers import hamming, simulate
from vbem.interface.cli import main

pytestmark = pytest.mark.usefixtures("unoptimised")

IS_OLD = az.__version__.startswith("0.")
TABLE = pd.DataFrame(100 + 10 * simulate(3, size=2, n=272, gap=3.0, stay=0.5)[0], columns=["width", "height"])


@pytest.fixture(scope="module")
def comparison():
    methods = ["vbem", "svi", vbem.NUTS(n_chains=2)]
    return vbem.compare(vbem.GMM(2), TABLE, methods=methods, held_out=0)


def test_vbem_is_overconfident_where_components_overlap_and_the_notes_say_so(comparison):
    table = comparison.table
    assert comparison.reference == "nuts" and comparison.fits["nuts"].converged_
    assert table.loc["vbem", "least_spread_ratio"] < 0.8 and table.loc["nuts", "spread_ratio"] == 1
    assert any(note.startswith("vbem is overconfident") for note in comparison.notes)
    assert table.loc["svi", "elbo"] > table.loc["vbem", "elbo"]
    assert (table["importance_bound"] > table["elbo"])[["vbem", "svi"]].all()
    assert comparison.parameters.loc["vbem corrected", "spread_ratio"].between(0.8, 1.25).all()
    assert (table["largest_shift"] < 1).all()
    differing = hamming(comparison.fits["nuts"].labels_, comparison.fits["vbem"].labels_)
    assert table.loc["vbem", "agreement"] == pytest.approx(1 - differing)
    assert (table["seconds"] > 0).all() and "overconfident" in repr(comparison)


def test_the_plot_shows_every_parameter(comparison):
    shift = comparison.plot().axes[-2]
    np.testing.assert_allclose(shift.lines[0].get_ydata(), comparison.parameters.loc["vbem", "shift"])


def test_a_nuts_fit_answers_with_the_moments_of_its_draws(comparison):
    fit = comparison.fits["nuts"]
    draws = fit.to_arviz().posterior
    assert draws["weights"].shape == (2, 500, 2)
    np.testing.assert_allclose(fit.means_, draws["means"].mean(["chain", "draw"]))
    precision = np.linalg.inv(draws["covariances"].values).mean((0, 1))
    np.testing.assert_allclose(fit.covariances_, np.linalg.inv(precision))


@pytest.mark.parametrize("method", ["vbem", "nuts"])
def test_the_export_is_in_the_datas_units_and_names(comparison, method):
    data = comparison.fits[method].to_arviz()
    assert data.posterior["covariances"].dims == ("chain", "draw", "component", "feature", "other_feature")
    assert list(data.posterior["feature"].values) == ["width", "height"]
    np.testing.assert_array_equal(data.observed_data["x"], TABLE)
    np.testing.assert_allclose(
        data.posterior_predictive["x"].std(["chain", "draw", "row"]), TABLE.std(), rtol=0.05
    )
    assert (data.prior["means"].std("draw") > TABLE.std().to_numpy()).all()
    one = {name: values.values[-1, 7] for name, values in data.posterior.data_vars.items()}
    parts = [
        stats.multivariate_normal(*each).logpdf(TABLE)
        for each in zip(one["means"], one["covariances"], strict=True)
    ]
    np.testing.assert_allclose(data.log_likelihood["x"][-1, 7], logsumexp(parts, 0, one["weights"][:, None]))


def test_arviz_summarises_compares_and_plots(comparison):
    fits = {name: fit.to_arviz() for name, fit in comparison.fits.items()}
    assert az.summary(fits["nuts"], var_names=["means"])["r_hat"].astype(float).max() < 1.05
    assert az.summary(fits["svi"], var_names=["means"])["r_hat"].astype(float).isna().all()
    loo, within = az.loo(fits["nuts"]), comparison.fits["nuts"].score_samples(TABLE).sum()
    assert within - 20 < (loo.elpd_loo if IS_OLD else loo.elpd) < within - 5
    assert set(az.compare(fits).index) == set(fits)
    az.plot_forest(fits["svi"], var_names=["means"])
    az.plot_ppc(fits["svi"], num_pp_samples=5) if IS_OLD else az.plot_ppc_dist(fits["svi"], num_samples=5)
    assert len(plt.get_fignums()) >= 2
    plt.close("all")


def test_a_point_estimate_is_exported_but_has_no_bound():
    fit = vbem.GMM(2, method="ml").fit(TABLE)
    data = fit.to_arviz()
    np.testing.assert_allclose(data.posterior["means"][0, 3], fit.means_, rtol=1e-5)
    assert data.log_likelihood["x"][0, 3].sum() == pytest.approx(fit.log_likelihood_, abs=0.01)
    with pytest.raises(ValueError, match="bic_"):
        fit.elbo(TABLE)


def test_a_chains_terms_are_densities_of_what_follows():
    x = simulate(0, size=3, n=600)[0]
    fit = vbem.HMM(3).fit(x)
    data = fit.to_arviz()
    one = {name: values.values[0, 0] for name, values in data.posterior.data_vars.items()}
    belief, expected = one["startprob"], []
    for row in x[:50]:
        joint = belief * [
            stats.multivariate_normal(*each).pdf(row)
            for each in zip(one["means"], one["covariances"], strict=True)
        ]
        expected.append(np.log(joint.sum()))
        belief = joint / joint.sum() @ one["transmat"]
    np.testing.assert_allclose(data.log_likelihood["x"][0, 0, :50], expected)
    assert "no cross-validation" in data.log_likelihood.attrs["note"]

    held_out = vbem.compare(vbem.HMM(3), x, methods=["vbem"]).table.loc["vbem", "held_out"]
    assert held_out == pytest.approx(vbem.HMM(3).fit(x[:480]).score_samples(x)[480:].mean(), abs=0.005)


def test_the_command_prints_each_methods_bound(comparison, tmp_path, capsys):
    TABLE.to_csv(tmp_path / "table.csv", index=False, sep=";")
    command = ["compare", str(tmp_path / "table.csv"), "--model", "gmm", "--size", "2", "--held-out", "0"]
    assert main([*command, "--json", "--plot", str(tmp_path / "plot.png")]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert {name: row["elbo"] for name, row in printed.items() if row["elbo"]} == pytest.approx(
        comparison.table["elbo"].dropna().to_dict(), abs=0.05
    )
    assert printed["svi"]["held_out"] is None and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert main([*command, "--sequence", "width"]) == 1 and "--model hmm" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["ml"]}, "list of"),
        ({"methods": ["svi", vbem.SVI()]}, "same name"),
        ({"held_out": 1}, "share"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        vbem.compare(vbem.GMM(2), TABLE, **options)
