"""Options go together, and with every method and every use of a fit, but for those in one table."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vbem
from helpers import hamming
from vbem.interface.estimators.requests import REFUSED

pytestmark = [pytest.mark.usefixtures("unoptimised"), pytest.mark.filterwarnings("ignore::UserWarning")]

RNG = np.random.default_rng(0)
STATES = np.tile(np.repeat([0, 1], 8), 4)
TABLE = pd.DataFrame({"x": RNG.normal(size=64), "push": RNG.normal(size=64)})
TABLE["y"] = 12 * STATES + TABLE["x"] + RNG.normal(size=64)

OPTIONS = {
    "covariates": ["x"],
    "transition_covariates": ["push"],
    "class_covariates": ["push"],
    "durations": "negative-binomial",
    "shared_weights": True,
    "ar_order": 1,
    "covariance_type": "tied",
}


def fitted(names, method):
    options = {"ar_order": 0} | {name: OPTIONS[name] for name in names}
    model = vbem.IHMM(2, moves=False, n_init=1, max_iter=40, method=method, **options)
    return model.fit(TABLE if "covariates" in names else TABLE[["y"]], initial_labels=STATES)


def test_every_pair_is_fitted_scored_drawn_and_followed(tmp_path):
    """One model has all the options, and so every pair, which spares compiling for each."""
    model = fitted(OPTIONS, "vbem")
    assert hamming(STATES, model.labels_) < 0.05 and np.diff(model.elbo_trace_).min() > -1e-8
    # The program's bound, with the labels summed out, ties the sites to the closed form.
    bound = model.elbo(TABLE, n_draws=400)
    assert -4 * bound.standard_error < bound.value - model.elbo_ < 8
    monitor = model.monitor()
    densities = [monitor.update(row)[1] for row in TABLE.to_numpy()]
    model.save(tmp_path / "model")
    np.testing.assert_allclose(densities, vbem.load(tmp_path / "model").score_samples(TABLE), atol=1e-8)


def test_every_pair_is_sampled_exported_and_forecast():
    model = fitted(OPTIONS, vbem.NUTS(n_chains=1, n_warmup=40, n_draws=40))
    assert hamming(STATES, model.labels_) < 0.05
    exported = model.to_arviz(n_draws=20)
    assert np.isfinite(exported["log_likelihood"]["x"]).all()
    assert exported["posterior"]["transition_coefs"]["transition_term"].values.tolist() == [
        "intercept",
        "push",
    ]
    assert (exported["posterior_predictive"]["x"].values[..., :2] == TABLE[["x", "push"]].to_numpy()).all()
    future, states = model.forecast(TABLE, 8, 40, covariates={"x": 0.5, "push": 0})
    assert (future[..., 0] == 0.5).all() and abs(
        np.corrcoef(future[..., 2].ravel(), states.ravel())[0, 1]
    ) > 0.9


def test_svi_takes_durations_and_shared_sticks():
    model = fitted(["durations", "shared_weights"], "svi")
    assert hamming(STATES, model.labels_) == 0
    # State 1 is left only three times, which need not show that its stays are regular.
    dwell = model.summary().xs("dwell", level=1)
    assert dwell["estimate"][0] == pytest.approx(8, rel=0.1) and model._fitted.model.structure.shapes[0] > 5
    assert (dwell["lower"] < 8).all() and (dwell["upper"] > 8).all()


ON = OPTIONS | {
    "blocks": True,
    "factorized": True,
    "continuous_time": True,
    "min_duration": 2,
    "transitions": np.ones((2, 2)),
}


@pytest.mark.parametrize("pair", REFUSED, ids="+".join)
def test_what_has_no_meaning_is_refused_and_in_the_manual(pair):
    estimator = vbem.IHMM if "factorized" in pair else vbem.HMM
    with pytest.raises(ValueError, match=" does not go with ".join(pair)):
        estimator(**{name: ON[name] for name in pair}).fit(TABLE.rename_axis("time"))
    manual = (Path(__file__).parents[2] / "docs" / "studies.md").read_text()
    rows = [re.findall(r"`(\w+)", line) for line in manual.splitlines() if line.startswith("|")]
    assert any(pair in combinations(names, 2) or pair[::-1] in combinations(names, 2) for names in rows)
