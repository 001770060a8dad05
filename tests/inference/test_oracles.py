"""The bound and the updates against closed forms, enumeration and the NumPyro programs."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats
from scipy.special import entr, gammaln, logsumexp

import cases
from cases import CASES, FAMILIES, LENGTHS, Enumeration, some_rows
from vbem.inference.compiled import compiled, exact
from vbem.inference.data.rows import Rows
from vbem.inference.posterior import decode, predictive
from vbem.inference.posterior.fit import Outcome
from vbem.inference.vbem.estep import expect
from vbem.inference.vbem.loop import Settings, iterate
from vbem.inference.vbem.step import step
from vbem.models.emissions.gaussian import gaps, quadratic
from vbem.models.emissions.mixture import Mixture
from vbem.models.model import Model
from vbem.models.programs.running import distribution_of_rows
from vbem.models.triangles import pack_form

pytestmark = pytest.mark.usefixtures("unoptimised")

fit_case = functools.cache(cases.fit_case)
DRAWS = 20_000


def sequential_evidence(rows, family):
    """log p(rows) as a product of predictives, updating the prior one row at a time."""
    if family == "poisson":
        shape = cases.SHAPE + rows.values.cumsum(0) - rows.values
        rate = cases.RATE + np.arange(len(rows))[:, None]
        return stats.nbinom.logpmf(rows.values, shape, rate / (1 + rate)).sum(1)
    if family == "spherical":
        # All the cells so far are one Student-t vector.
        dof, shape = cases.DOF - 1, np.diag(cases.SCALE).mean() / (cases.DOF - 1)
        blocks = [np.kron(np.eye(t) + 1 / cases.MEAN_PRECISION, np.eye(2)) for t in range(1, len(rows) + 1)]
        cells = (rows.values - cases.MEAN).ravel()
        return np.diff(
            [stats.multivariate_t.logpdf(cells[: len(b)], None, shape * b, dof) for b in blocks], prepend=0
        )
    is_lagged, is_diagonal = family.startswith("ar"), family.endswith("diag")
    regression = cases.REGRESSION if is_lagged else cases.MEAN[:, None]
    precision = cases.REGRESSION_PRECISION if is_lagged else np.array([[cases.MEAN_PRECISION]])
    dof, scale, terms = cases.DOF - 1, cases.SCALE, []
    for t, x in enumerate(rows.values):
        if is_lagged and rows.steps[t] == 0:
            terms.append(stats.t.logpdf(x, 4).sum())
            continue
        z = np.append(1.0, rows.values[t - 1]) if is_lagged else np.ones(1)
        inflation, residual = 1 + z @ np.linalg.solve(precision, z), x - regression @ z
        shape = scale * inflation / dof
        if is_diagonal:
            terms.append(stats.t.logpdf(residual, dof, scale=np.sqrt(np.diag(shape))).sum())
        else:
            terms.append(stats.multivariate_t.logpdf(residual, shape=shape, df=dof))
        precision = precision + np.outer(z, z)
        regression = regression + np.outer(residual, np.linalg.solve(precision, z))
        dof, scale = dof + 1, scale + np.outer(residual, residual) / inflation
    return np.array(terms)


@pytest.mark.parametrize(
    ("structure", "family"), [*(("mixture", f) for f in FAMILIES), ("chain", "diag"), ("infinite", "full")]
)
def test_one_component_gives_the_exact_evidence_and_predictive(structure, family):
    rows = some_rows(family)
    terms = sequential_evidence(rows, family)
    assert cases.fit_case(structure, family, size=1)[1].bound == pytest.approx(terms.sum(), abs=1e-9)
    data, fit = cases.fit_case(structure, family, rows.between(0, 9), size=1)
    last = predictive.log_predictive(type(data)(rows, fit.model), fit.model, fit.posterior, False)[-1]
    assert last == pytest.approx(terms[-1], abs=1e-9)


def component_log_density(fit, rows):
    """E log p(row | component), shaped (rows, K, M), from explicit features rather than the kernels."""
    design = fit.model.emission.design(rows.values, rows.steps)
    first, second = np.triu_indices(design.shape[1] + (1 if design is rows.values else -1))
    mixing, family = fit.model.emission.split()
    if family is FAMILIES["poisson"]:
        features = np.column_stack([np.ones_like(rows.values), rows.values, -gammaln(rows.values + 1).sum(1)])
    elif family in (FAMILIES["diag"], FAMILIES["spherical"]):
        features = np.hstack([np.ones_like(design), design, design**2])
    elif family in (FAMILIES["full"], FAMILIES["tied"]):
        z = np.column_stack([np.ones(len(design)), design])
        features = z[:, first] * z[:, second]
    else:
        features = np.column_stack([design[:, first] * design[:, second], design[:, -1]])
    features = np.column_stack([np.ones(len(design)), features]) if mixing else features
    return np.einsum("nf,kmf->nkm", features, fit.potentials.coefficients.reshape(2, -1, features.shape[1]))


def enumeration_of(fit, rows):
    p, log_density = fit.potentials, logsumexp(component_log_density(fit, rows), axis=2)
    return Enumeration.of(
        log_density, LENGTHS, p.log_weights, p.log_transitions, fit.model.structure.duration
    )


@pytest.mark.parametrize(("structure", "family"), [case for case in CASES if case[0] != "factorized"])
def test_the_e_step_matches_enumeration(structure, family):
    data, fit = fit_case(structure, family)
    oracle = enumeration_of(fit, data.rows)
    assert fit.bound + fit.kl_divergence == pytest.approx(oracle.log_normalizer, abs=1e-9)
    np.testing.assert_allclose(fit.statistics.rows, oracle.marginals.sum(0), atol=1e-9)
    if family == "full":
        np.testing.assert_array_equal(decode.best_path(data, fit.model, fit.potentials), oracle.best)
        np.testing.assert_allclose(
            decode.memberships(data, fit.model, fit.potentials), oracle.marginals, atol=1e-9
        )


def draws_of_the_program(fit, rows):
    """For draws from q(θ): log p(θ) − log q(θ), and what the program's likelihood is made of."""
    layout = rows.layout

    def log_prob(trace):
        latent = [site for name, site in trace.items() if site["type"] == "sample" and name != "x"]
        return sum(site["fn"].log_prob(site["value"]).sum() for site in latent)

    def draw(key):
        guide = handlers.trace(handlers.seed(fit.posterior.sample, key)).get_trace()
        with handlers.trace() as trace, handlers.replay(trace=guide):
            x = distribution_of_rows(fit.model, layout)
        density = x.components.log_prob(rows.values.reshape(10, *[1] * len(x.component_shape), 2))
        return {
            "ratio": log_prob(trace) - log_prob(guide),
            "start": x.log_weights,
            "transitions": getattr(x, "log_transitions", None),
            "density": density.reshape(10, 2, -1) + (0 if x.log_mixing is None else x.log_mixing),
            "summed out": x.log_prob(rows.values),
        }

    return compiled()(lambda seed: jax.lax.map(draw, jax.random.split(jax.random.key(seed), DRAWS)))(0)


@pytest.mark.parametrize(("structure", "family"), CASES)
def test_a_monte_carlo_elbo_of_the_program_equals_the_bound(structure, family):
    data, fit = fit_case(structure, family)
    oracle, draws = enumeration_of(fit, data.rows), draws_of_the_program(fit, data.rows)
    q = oracle.probabilities
    if structure == "factorized":
        q = fit.labels[np.arange(10), oracle.labellings].prod(1)
    marginals = np.einsum("z,ztk->tk", q, np.eye(2)[oracle.labellings])
    expected = component_log_density(fit, data.rows)
    within = np.exp(expected - logsumexp(expected, axis=2, keepdims=True))
    emission = ((draws["density"] * within + entr(within)).sum(3) * marginals).sum((1, 2))

    def label_term(start, transitions):
        terms = [
            cases.log_label_weight(z, LENGTHS, start, transitions, fit.model.structure.duration)
            for z in oracle.labellings[q > 0]
        ]
        return q[q > 0] @ terms

    # Draws along the last axis pass through the oracle all at once.
    transitions = None if draws["transitions"] is None else np.moveaxis(draws["transitions"], 0, -1)
    terms = draws["ratio"] + emission + label_term(draws["start"].T, transitions) + entr(q).sum()
    error = terms.std() / np.sqrt(DRAWS)
    assert error < 0.01
    assert terms.mean() == pytest.approx(fit.bound, abs=4 * error)
    first = jax.tree.map(lambda leaf: leaf[0], draws)
    one = Enumeration.of(
        logsumexp(first["density"], 2),
        LENGTHS,
        first["start"],
        first["transitions"],
        fit.model.structure.duration,
    )
    assert first["summed out"] == pytest.approx(one.log_normalizer, abs=1e-9)


@pytest.mark.parametrize(("structure", "family"), CASES)
def test_the_bound_never_falls_and_ends_where_its_slope_is_zero(structure, family):
    data, start = fit_case(structure, family)
    fit = iterate(data, start.model, start.statistics, Settings(max_iter=600, tol=1e-15), start.labels)
    assert np.diff(start.trace + fit.trace).min() > -1e-10
    assert fit.outcome is Outcome.CONVERGED

    @compiled()
    def parts(posterior):
        return posterior.potentials(), posterior.kl_divergence(fit.model.prior())

    def bound(posterior):
        potentials, kl_divergence = parts(posterior)
        return data.map(expect, fit.model, potentials, fit.labels, dtype="float64")[0].log_normalizer - float(
            kl_divergence
        )

    def slope(posterior, seed):
        def moved(step):
            rng = np.random.default_rng(seed)

            def shift(leaf):
                direction = rng.normal(size=leaf.shape)
                if leaf.ndim > 2 - (family == "tied") and leaf.shape[-1] == leaf.shape[-2]:
                    direction = direction + direction.mT
                return leaf + step * direction * (leaf != 0) if leaf.dtype.kind == "f" else leaf

            return jax.tree.map(shift, posterior)

        return (bound(moved(1e-5)) - bound(moved(-1e-5))) / 2e-5

    assert max(abs(slope(fit.posterior, seed)) for seed in range(3)) < 1e-4
    assert max(abs(slope(start.posterior, seed)) for seed in range(3)) > 1e-3


@pytest.mark.parametrize("family", ["full", "diag"])
def test_one_state_of_blocks_of_one_row_is_a_mixture(family):
    data, mixture = fit_case("mixture", family)
    model = Model.of_size(1, Mixture.of(FAMILIES[family], 2, 0.8))
    own, ten = mixture.statistics, np.array([10.0])
    start = replace(own, weights=ten, rows=ten, emission=np.column_stack([own.rows, own.emission])[None])
    settings = Settings(max_iter=3, tol=0)
    as_blocks = iterate(type(data)(data.rows, model), model, start, settings)
    np.testing.assert_allclose(as_blocks.trace, iterate(data, mixture.model, own, settings).trace, atol=1e-10)


@pytest.mark.parametrize("family", ["full", "diag"])
def test_weights_equal_repetition(family):
    (data, start), counts = fit_case("mixture", family), np.array([3, 0, 1, 2, 1, 0, 4, 1, 1, 2])
    weighted = replace(data.rows, weight=counts.astype(float))
    repeated = Rows.single(np.repeat(data.rows.values, counts, axis=0))
    traces = [
        iterate(
            type(data)(rows, start.model), start.model, start.statistics, Settings(max_iter=5, tol=0)
        ).trace
        for rows in (weighted, repeated)
    ]
    np.testing.assert_allclose(*traces, atol=1e-10)


@pytest.mark.parametrize("structure", ["mixture", "chain"])
def test_with_gaps_the_bound_lies_just_below_the_programs(structure):
    """The program integrates missing cells out exactly, where q(missing | label) ignores θ."""
    data, fit = cases.fit_case(structure, "full", some_rows(gaps=True), size=2, iterations=30)
    draws = draws_of_the_program(fit, data.rows)
    assert np.diff(fit.trace).min() > -1e-10
    assert 0 < (draws["ratio"] + draws["summed out"]).mean() - fit.bound < 2


def test_missing_cells_of_a_full_covariance_match_quadrature():
    data, fit = cases.fit_case("mixture", "full", some_rows(gaps=True))
    grid, total, moment = np.linspace(-25, 25, 5001), 0.0, 0.0
    for row in data.rows.values[~np.isnan(data.rows.values).all(1)]:
        points, width = (
            (np.where(np.isnan(row), grid[:, None], row), 0.01) if np.isnan(row).any() else (row[None], 1)
        )
        joint = component_log_density(fit, Rows.single(points))[..., 0] + fit.potentials.log_weights
        total += logsumexp(joint) + np.log(width)
        moment += np.exp(joint - logsumexp(joint)).T @ points[:, 1] ** 2
    assert fit.bound + fit.kl_divergence == pytest.approx(
        total + logsumexp(fit.potentials.log_weights), abs=1e-9
    )
    np.testing.assert_allclose(fit.statistics.emission[:, -1], moment, atol=1e-9)


def test_missing_cells_of_a_diagonal_covariance_drop_out_of_the_exact_evidence():
    rows, total = some_rows(gaps=True), 0.0
    for i, column in enumerate(rows.values.T):
        seen = column[~np.isnan(column)]
        shape = cases.SCALE[i, i] / (cases.DOF - 1) * (np.eye(len(seen)) + 1 / cases.MEAN_PRECISION)
        total += stats.multivariate_t.logpdf(seen - cases.MEAN[i], shape=shape, df=cases.DOF - 1)
    assert cases.fit_case("mixture", "diag", rows, size=1)[1].bound == pytest.approx(total, abs=1e-9)


def test_missing_counts_drop_out_of_the_exact_evidence():
    rows, total = some_rows("poisson", gaps=True), 0.0
    for column, shape, rate in zip(rows.values.T, cases.SHAPE, cases.RATE, strict=True):
        seen = column[~np.isnan(column)]
        total += stats.nbinom.logpmf(seen.sum(), shape, rate / (rate + len(seen)))
        total += stats.multinomial.logpmf(seen, seen.sum(), np.full(len(seen), 1 / len(seen)))
    assert cases.fit_case("mixture", "poisson", rows, size=1)[1].bound == pytest.approx(total, abs=1e-9)


def test_the_wide_kernel_equals_the_packed_one(monkeypatch):
    from vbem.models.emissions.gaussian import quadratic

    rng = np.random.default_rng(0)
    coefficients, z, weight = (
        rng.normal(size=(3, 10)),
        jnp.asarray(rng.normal(size=(4, 7))),
        rng.random((3, 7)),
    )
    results = []
    for wide in (99, 1):
        monkeypatch.setattr(quadratic, "WIDE", wide)
        log_density, collect = quadratic.complete_kernel(jnp.asarray(coefficients))(z, None)
        results.append(np.hstack([log_density, collect(weight)]))
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize("d", [3, 5])
def test_scattered_gaps_give_the_terms_of_their_patterns(monkeypatch, d):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((40, d)) < 0.5, np.nan, rng.normal(size=(40, d)))
    values[0], values[1], roots = np.nan, 1.0, rng.normal(size=(3, d + 1, 9))
    patterns, pattern = np.unique(np.isnan(values), return_inverse=True, axis=0)
    coefficients, shares = pack_form(-roots @ roots.mT), rng.random((3, 40))

    def terms(most, many_terms=100, most_columns=0):
        monkeypatch.setattr(gaps, "MOST_COLUMNS", most_columns)
        monkeypatch.setattr(gaps, "MANY_TERMS", many_terms)
        monkeypatch.setattr(gaps, "MOST_PATTERNS", most)
        with exact():
            kernel = gaps.gap_kernel(jnp.asarray(coefficients), patterns)
            log_density, collect = kernel(quadratic.with_ones(jnp.asarray(values.T)), pattern)
            return np.append(log_density, collect(shares))

    np.testing.assert_allclose(terms(0), terms(100), atol=1e-9)
    np.testing.assert_allclose(terms(100, most_columns=d), terms(100), atol=1e-9)
    np.testing.assert_allclose(terms(100, many_terms=0), terms(100), atol=1e-9)


def test_the_pure_step_can_be_batched_and_differentiated(monkeypatch):
    """The slope of the bound in the statistics vanishes where an iteration stands still."""
    data, fit = fit_case("mixture", "full", iterations=300)
    monkeypatch.setattr(type(data), "loops_on_device", True)
    shard, both = data.whole_shard, jax.tree.map(lambda each: np.stack([each, 2 * each]), fit.statistics)
    with exact():
        at = jax.vmap(lambda statistics: step(shard, fit.model, statistics).elbo)
        bounds, slopes = map(np.asarray, jax.jit(lambda own: jax.jvp(at, [own], [own]))(both))
    assert bounds[0] == pytest.approx(fit.bound, abs=1e-8) and bounds[1] < bounds[0]
    assert abs(slopes[0]) < 1e-5 and slopes[1] < -0.01
