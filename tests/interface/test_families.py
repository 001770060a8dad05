"""Any kind of column: published fits, the choice of families, and answers in the columns' own terms."""

import json

import numpy as np
import pandas as pd
import pytest

import vbem
from experiments import columns as study
from helpers import hamming
from vbem.interface import cli

pytestmark = pytest.mark.usefixtures("unoptimised")

N = 240
LABELS = np.tile(np.repeat([0, 1], [40, 20]), 4)
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "height": RNG.standard_t(5, N) + 9 * LABELS,
        "calls": RNG.negative_binomial(3, 3 / (3 + np.array([2, 20])[LABELS])),
        "rain": RNG.gamma(4, np.array([1.0, 5.0])[LABELS]) * (RNG.random(N) > 0.3),
        "price": RNG.lognormal(2 * LABELS, 0.5),
        "wind": RNG.vonmises(np.array([3.1, 0.5])[LABELS], 8),
        "member": np.where(
            RNG.random(N) < np.array([0.9, 0.1])[LABELS], RNG.choice(["Yes", "yes", "yes "], N), "no"
        ),
    }
)
NAMES = dict(
    zip(
        TABLE, ["student", "negative-binomial", "gamma", "lognormal", "von-mises", "categorical"], strict=True
    )
)
GAPPY = TABLE.mask(RNG.random(TABLE.shape) < 0.05)


@pytest.fixture(scope="module")
def mixed():
    return vbem.HMM(2, emission=NAMES).fit(GAPPY)


def test_a_mixed_table_is_described_in_its_columns_own_terms(mixed):
    assert hamming(LABELS, mixed.labels_) == 0 and mixed.categories_ == {"member": ["no", "yes"]}
    table = mixed.summary(0.999).loc[0]
    truth = {
        "mean[height]": 0,
        "dof": 5,
        "mean[calls]": 2,
        "dispersion[calls]": 3,
        "share[rain=0]": 0.3,
        "shape[rain]": 4,
    }
    truth |= {"median[price]": 1, "concentration[wind]": 8, "share[member=yes]": 0.9}
    assert [name for name in truth if not table["lower"][name] < truth[name] < table["upper"][name]] == []
    assert np.cos(table["estimate"]["direction[wind]"] - 3.1) > 0.99


def test_missing_cells_are_filled_in_kind(mixed):
    rows = TABLE.iloc[[0, 1, 2, 50]].copy()
    rows.iloc[1, 1:] = None
    filled = mixed.impute(rows)
    pd.testing.assert_frame_equal(filled.drop(index=1), rows.drop(index=1), check_dtype=False)
    assert filled["member"][1] == "yes" and np.cos(filled["wind"][1] - 3.1) > 0.99
    np.testing.assert_allclose(
        filled.loc[1, ["calls", "rain", "price"]].astype(float), [2, 2.8, 1.13], rtol=0.2
    )


def test_a_missing_gaussian_cell_is_regressed_on_the_others():
    rows = np.random.default_rng(0).multivariate_normal([5, 0], [[1, 0.9], [0.9, 1]], N)
    assert vbem.GMM(1).fit(rows).impute([[7, np.nan]])[0, 1] == pytest.approx(1.8, abs=0.15)


def test_a_mixed_model_is_saved_simulated_plotted_and_exported(mixed, tmp_path):
    mixed.save(tmp_path / "model")
    loaded = vbem.load(tmp_path / "model")
    assert loaded.get_params() == mixed.get_params() and loaded.emission_ == NAMES
    np.testing.assert_array_equal(loaded.score_samples(GAPPY), mixed.score_samples(GAPPY))
    data = loaded.to_arviz(GAPPY, n_draws=50)
    rows = data.posterior_predictive["x"].to_numpy()[0]
    assert rows[..., 1:4].min() == 0 and (rows[..., 1] % 1 == 0).all() and set(rows[..., 5].ravel()) == {0, 1}
    assert (rows[..., 2] == 0).mean() == pytest.approx(0.3, abs=0.07)
    assert 0 < mixed.elbo(GAPPY).value - mixed.elbo_ < 3
    assert mixed.plot().get_suptitle().startswith("HMM: 2 states")


@pytest.mark.parametrize(
    ("method", "columns"),
    [
        (vbem.SVI(warm_start=True), list(TABLE)),
        (vbem.NUTS(n_chains=1, n_warmup=80, n_draws=120), ["rain", "wind"]),
    ],
    ids=["svi", "nuts"],
)
def test_the_generic_methods_agree_on_a_mixed_table(method, columns):
    emission = {name: NAMES[name] for name in columns}
    closed, other = (
        vbem.HMM(2, emission=emission, method=each).fit(GAPPY[columns]) for each in ("vbem", method)
    )
    ours, theirs = (model.summary().dropna() for model in (closed, other))
    assert ours["estimate"].between(theirs["lower"], theirs["upper"]).all()
    assert other.elbo_ == pytest.approx(closed.elbo_, abs=4)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("calls", -1, "whole numbers"),
        ("wind", 90.0, "radians"),
        ("price", -1.0, "positive"),
    ],
)
def test_a_cell_that_its_family_cannot_emit_is_named(mixed, column, value, words):
    rows = TABLE[:5].copy()
    rows.loc[2, column] = value
    with pytest.warns(UserWarning, match=f"'{column}' holds a value in data row 3"):
        assert mixed.score_samples(rows).argmin() == 2
    with pytest.raises(ValueError, match=f"'{column}' holds .* in data row 3.*{words}"):
        vbem.GMM(1, emission=mixed.emission_).fit(rows)


BLOBS = {
    "lognormal": lambda rng, level: rng.lognormal(5 * level, 0.8),
    "gamma": lambda rng, level: rng.gamma(2, 300.0**level),
    "student": lambda rng, level: rng.standard_t(3, len(level)) + 30 * level,
    "negative-binomial": lambda rng, level: rng.negative_binomial(4, 4 / (4 + 5 * 30.0**level)),
}


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("family", BLOBS)
def test_auto_finds_the_family_and_the_count(family, size):
    rows = BLOBS[family](np.random.default_rng(0), np.arange(2000) % size)[:, None]
    model = vbem.GMM(emission="auto", max_components=6).fit(rows)
    assert (model.n_components_, model.emission_) == (size, {"x0": family})


def test_gross_outliers_are_no_cluster_under_heavy_tails():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 2)) + 8 * np.eye(3)[np.arange(2000) % 3, :2]
    rows[:20] = rng.uniform(-100, 100, (20, 2))
    model = vbem.GMM(emission="student", max_components=6).fit(rows)
    assert model.n_components_ == 3


@pytest.mark.parametrize(("seed", "extra"), [(11, 0), (14, 0), (14, 70)])
def test_a_small_state_with_the_outliers_in_its_tails_counts_only_with_a_core_of_its_own(seed, extra):
    rng = np.random.default_rng(seed)
    rows = study.BLOBS["outliers"](rng, np.arange(2000) % 3)
    rows[:extra] = rng.normal(size=(extra, 2)) + 12
    assert vbem.GMM(emission="student").fit(rows).n_components_ == 3 + bool(extra)


def test_auto_leaves_out_identifiers_and_free_text():
    table = TABLE[["member"]].assign(key=np.arange(N) + 7, note=[f"note {i % 100}" for i in range(N)])
    model = vbem.GMM(2, emission="auto").fit(table)
    assert model.left_out_ == {"key": "an identifier", "note": "free text"} and len(model.predict(table)) == N


@pytest.mark.parametrize(("size", "log_likelihood"), [(2, -317.257), (3, -293.705), (4, -289.286)])
def test_ml_gives_the_published_latent_classes(shared, size, log_likelihood):
    ratings = pd.read_csv(shared / "columns" / "carcinoma.csv")
    model = vbem.GMM(size, emission="categorical", method="ml", n_init=10).fit(ratings)
    assert model.log_likelihood_ == pytest.approx(log_likelihood, abs=0.05)


def test_the_bound_picks_the_usual_sizes(shared):
    assert vbem.GMM(emission="auto").fit(pd.read_csv(shared / "columns" / "carcinoma.csv")).n_components_ == 3
    assert vbem.HMM(emission="poisson").fit(
        pd.read_csv(shared / "columns" / "earthquakes.csv")["count"]
    ).n_states_ in (2, 3)


def test_the_command_hints_at_auto_and_then_models_text(tmp_path, capsys):
    path, model = str(tmp_path / "table.csv"), str(tmp_path / "model")
    GAPPY[["height", "calls", "member"]].to_csv(path, index=False)
    assert cli.main(["cluster", path, "--components", "2"]) == 0
    assert "--emission auto would model member as categories, and calls as counts" in capsys.readouterr().err
    emission = ["--emission", "Calls=Poisson,member=categorical"]
    assert cli.main(["cluster", path, "--components", "2", *emission, "--save", model]) == 0
    printed = capsys.readouterr().err
    assert (
        "rate calls" in printed
        and "no 8" in printed.replace("no 9", "no 8")
        and "Set apart most by: height" in printed
    )
    assert cli.main(["predict", model, path, "--json"]) == 0
    assert hamming(LABELS, np.array(json.loads(capsys.readouterr().out)["labels"])) < 0.05


def test_a_series_is_imputed_as_a_series():
    rng = np.random.default_rng(0)
    plans = pd.Series([None, *rng.choice(["pro", "free"], 99, p=[0.8, 0.2])], range(5, 105), name="plan")
    filled = vbem.GMM(1, emission="categorical").fit(plans).impute(plans)
    pd.testing.assert_series_equal(filled, plans.fillna("pro"))
