import itertools
import re

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

import vbem
from cases import fit_case, some_rows
from vbem.inference import serial
from vbem.inference.compiled import compiled
from vbem.inference.generic import observed
from vbem.inference.posterior.conditionals import Conditionals, draw, vector

PRIOR = {"mean": 0.0, "mean_precision": 0.1, "dof": 4.0, "scale": 4.0}


@pytest.mark.parametrize(
    ("structure", "family", "gaps"), [("infinite", "full", True), ("blocks", "tied", False)]
)
def test_the_kernels_at_a_draw_give_the_likelihood_of_the_program(structure, family, gaps):
    data, fit = fit_case(structure, family, some_rows(family, gaps))
    drawn = draw(fit.model, np.tile(vector(fit.statistics), (3, 1)), np.arange(3))
    found = Conditionals(data, fit.model, np.ones(2, bool)).expectations(drawn.potentials)[0]
    assert found == pytest.approx(observed.log_likelihoods(data, fit.model, drawn.sites), abs=1e-8)


def enumerated(x, size):
    """For each labelling of a mixture: log p(rows, labels), and its components' rows and means."""
    member = np.eye(size)[list(itertools.product(range(size), repeat=len(x)))]
    n, total, squares = member.sum(1), x @ member, x**2 @ member
    strength, dof = PRIOR["mean_precision"] + n, PRIOR["dof"] + n
    scale = PRIOR["scale"] + squares - total**2 / strength
    each = gammaln(dof / 2) - gammaln(PRIOR["dof"] / 2) + np.log(PRIOR["mean_precision"] / strength) / 2
    each += (PRIOR["dof"] * np.log(PRIOR["scale"]) - dof * np.log(scale) - n * np.log(np.pi)) / 2
    logs = (each + gammaln(1 + n)).sum(1) + gammaln(size) - gammaln(size + len(x))
    return logs, n, stats.t(dof, total / strength, np.sqrt(scale / dof / strength))


X = np.array([-2.9, -2.2, -1.8, -1.1, -0.4, 0.9, 1.7, 2.3, 2.6, 3.8])


def test_the_evidence_and_the_draws_of_ten_rows_are_those_of_all_labellings():
    model = vbem.GMM(2, prior=vbem.GaussianPrior(**PRIOR)).fit(X[:, None])
    logs, _, means = enumerated(X, 2)
    assert model.evidence().value == pytest.approx(logsumexp(logs), abs=0.1)
    assert model.elbo_ + np.log(2) < logsumexp(logs) - 0.5
    draws = model._fitted.scaling.undo(model._parameter_draws(1500, 0)["means"])[..., 0]
    # The higher mean does not depend on the labels.
    levels = [0.05, 0.25, 0.5, 0.75, 0.95]
    exact = [softmax(logs) @ means.cdf(each).prod(1) for each in np.quantile(draws.max(1), levels)]
    assert exact == pytest.approx(levels, abs=0.05)


def test_q_of_ten_rows_is_that_of_all_labellings_which_use_every_component():
    model = vbem.GMM(prior=vbem.GaussianPrior(**PRIOR), max_components=3).fit(X[:, None])
    exact = [logsumexp(logs[(n > 0).all(1)]) for logs, n, *_ in (enumerated(X, size) for size in (1, 2, 3))]
    table = model.selection_
    assert table["in_use"].tolist() == [1, 2, 3]
    assert (np.abs(table["evidence"] - exact) < 4 * table["evidence_error"] + 0.05).all()
    assert table["evidence_error"].max() < 0.2
    assert table["q"].to_numpy() == pytest.approx(softmax(exact), abs=0.06)
    assert model.n_components_ == min(np.flatnonzero(exact > max(exact) - np.log(20))) + 1


def test_large_batches_of_factorisations_run_in_pieces_even_within_a_loop():
    def twice(matrices):
        return jax.lax.map(lambda each: jax.numpy.linalg.inv(jax.numpy.linalg.cholesky(each)), matrices)

    roots = np.tril(np.random.default_rng(0).uniform(0.1, 0.2, (2, 5, 3, 30, 30))) + np.eye(30)
    assert compiled()(twice)(roots @ roots.mT) == pytest.approx(np.linalg.inv(roots), abs=1e-10)
    whole = jax.make_jaxpr(twice)(roots)
    assert "f32[5,3,30,30] = cholesky" in str(whole)
    assert not re.search(r"\[(5,3|15),30,30\] = (cholesky|triangular_solve|lu)", str(serial.in_pieces(whole)))
