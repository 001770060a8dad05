"""The chain's recursions against enumeration, and against a chain of K·D states."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from cases import Enumeration
from vbem.inference.compiled import compiled, exact
from vbem.models.structures import durations, loops, scans
from vbem.models.structures import plain as chain
from vbem.models.structures.base import Scores, Stream
from vbem.models.structures.chain import Chain

marginals_of = jax.jit(lambda scores, duration: Chain(duration).marginals(scores), static_argnums=1)
in_logs = jax.jit(lambda c, duration: durations.forward_backward(Stream.of(c), duration), static_argnums=1)


@pytest.fixture(autouse=True)
def _float64():
    with exact():
        yield


def random_chain(lengths, size=3, seed=0, sharpness=1.5):
    rng = np.random.default_rng(seed)
    first = np.concatenate([np.arange(length) == 0 for length in lengths])
    log_density = sharpness * rng.normal(size=(len(first), size))
    return Scores(rng.normal(size=size), rng.normal(size=(size, size)), log_density, first, first | True)


def in_chunks(c, length, chunk):
    """A stream that collects the labels themselves."""

    def read(origin, rows):
        place = partial(jax.lax.dynamic_update_slice_in_dim, 0 * c.log_density, start_index=origin, axis=0)
        return jax.lax.dynamic_slice_in_dim(c.log_density, origin, rows).T, place

    return Stream(c.log_start, c.log_transitions, c.first, length, chunk, read, 0 * c.log_density)


def enumerated(c, lengths, duration):
    return Enumeration.of(c.log_density, lengths, c.log_start, c.log_transitions, duration)


def by_the_textbook(log_start, log_transitions, log_density, first):
    """Forward-backward in log space, one row at a time."""
    alpha, beta = np.zeros_like(log_density), np.zeros_like(log_density)
    for t, row in enumerate(log_density):
        alpha[t] = row + (log_start if first[t] else logsumexp(alpha[t - 1][:, None] + log_transitions, 0))
    for t in np.flatnonzero(~first)[::-1]:
        beta[t - 1] = logsumexp(log_transitions + log_density[t] + beta[t], 1)
    joint = alpha + beta
    return logsumexp(alpha[np.roll(first, -1)], 1).sum(), np.exp(joint - logsumexp(joint, 1, keepdims=True))


@pytest.mark.parametrize("lengths", [(7,), (4, 1, 2)])
@pytest.mark.parametrize("duration", [1, 2, 3, 9])
def test_marginals_and_best_path_match_enumeration(lengths, duration):
    c = random_chain(lengths)
    oracle = enumerated(c, lengths, duration)
    result = in_logs(c, duration)
    assert result.log_normalizer == pytest.approx(oracle.log_normalizer, abs=1e-10)
    np.testing.assert_allclose(result.labels, oracle.marginals, atol=1e-10)
    np.testing.assert_allclose(result.start, oracle.marginals[c.first].sum(0), atol=1e-10)
    np.testing.assert_array_equal(jax.jit(durations.best_path, static_argnums=1)(c, duration), oracle.best)
    if duration == 1:
        np.testing.assert_array_equal(jax.jit(chain.best_path)(c), oracle.best)


@pytest.mark.parametrize("duration", [1, 3])
def test_transition_counts_are_the_slope_of_the_enumerated_normaliser(duration):
    c, step = random_chain((4, 2)), 1e-5

    def normaliser(shift):
        moved = Scores(c.log_start, c.log_transitions + shift, c.log_density, c.first, c.real)
        return enumerated(moved, (4, 2), duration).log_normalizer

    slopes = [(normaliser(step * e) - normaliser(-step * e)) / (2 * step) for e in np.eye(9).reshape(9, 3, 3)]
    np.testing.assert_allclose(np.ravel(marginals_of(c, duration).transitions), slopes, atol=1e-7)


@pytest.mark.parametrize("duration", [1, 3])
def test_the_filter_is_the_marginal_of_each_prefix(duration):
    c = random_chain((6,))
    filtered, log_scales, _ = jax.jit(durations.forward, static_argnums=1)(c, duration)
    for t in range(1, 7):
        prefix = Enumeration.of(c.log_density[:t], [t], c.log_start, c.log_transitions, duration)
        np.testing.assert_allclose(filtered[t - 1], prefix.marginals[-1], atol=1e-10)
        assert np.sum(log_scales[:t]) == pytest.approx(prefix.log_normalizer, abs=1e-10)


@pytest.mark.parametrize("duration", [1, 2])
def test_transitions_that_vary_by_row_match_enumeration(duration):
    stack = np.random.default_rng(1).normal(size=(6, 3, 3))
    c = replace(random_chain((6,)), log_transitions=stack)
    oracle = enumerated(replace(c, log_transitions=np.zeros((3, 3))), (6,), duration)
    for z, labels in enumerate(oracle.labellings):
        age = 1
        for t in range(5):
            oracle.log_weights[z] += stack[t, labels[t], labels[t + 1]] * (age >= duration)
            age = age + 1 if labels[t] == labels[t + 1] else 1
    result, structure = marginals_of(c, duration), Chain(duration)
    assert result.log_normalizer == pytest.approx(oracle.log_normalizer, abs=1e-10)
    np.testing.assert_allclose(result.labels, oracle.marginals, atol=1e-10)
    np.testing.assert_array_equal(jax.jit(structure.best_path)(c), oracle.best)
    assert jax.jit(structure.filter)(c)[1].sum() == pytest.approx(oracle.log_normalizer, abs=1e-10)


def test_a_minimum_duration_is_a_chain_of_copied_states():
    c, size, duration = random_chain((150, 3, 47)), 3, 5
    start, matrix = np.full((size, duration), -np.inf), np.full((size, duration) * 2, -np.inf)
    start[:, 0] = c.log_start
    for k in range(size):
        matrix[k, np.arange(duration - 1), k, np.arange(1, duration)] = 0
        matrix[k, -1, :, 0] = np.where(np.arange(size) == k, -np.inf, c.log_transitions[k])
        matrix[k, -1, k, -1] = c.log_transitions[k, k]
    copies = np.repeat(c.log_density, duration, axis=1)
    normaliser, labels = by_the_textbook(start.ravel(), matrix.reshape(15, 15), copies, c.first)
    result = marginals_of(c, duration)
    assert result.log_normalizer == pytest.approx(normaliser, abs=1e-9)
    np.testing.assert_allclose(result.labels, labels.reshape(-1, size, duration).sum(2), atol=1e-10)


def test_a_minimum_duration_of_one_is_the_plain_chain():
    c = random_chain((150, 3, 47))
    for ours, plain in zip(in_logs(c, 1), marginals_of(c, 1), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-9)


def test_exact_zeros_and_a_far_outlier_leave_the_marginals_exact():
    c = random_chain((7,))
    c.log_transitions[[0, 1, 2], [2, 0, 1]] = -np.inf
    c.log_density[3] -= 5e5
    oracle, result = enumerated(c, (7,), 1), marginals_of(c, 1)
    assert result.log_normalizer == pytest.approx(oracle.log_normalizer, abs=1e-8)
    np.testing.assert_allclose(result.labels, oracle.marginals, atol=1e-9)


@pytest.mark.parametrize(("duration", "chunk", "size"), [(1, 32, 3), (1, 64, 50), (2, 32, 26), (7, 28, 3)])
def test_chunks_in_one_kernel_match_the_textbook_on_a_chain_of_ages(duration, chunk, size):
    lengths, padding = (61, 1, 3, 90, 36), 65
    c = random_chain((*lengths, *[1] * padding), size, sharpness=40)
    n = sum(lengths)

    @compiled(on="rows")
    def streamed(c):
        assert loops.IS_OURS.get() == (jax.default_backend() == "cpu")

        return Chain(duration).streamed(in_chunks(c, n, chunk))

    moves, own = np.full((duration, size, duration, size), -np.inf), np.eye(size, dtype=bool)
    for age in range(duration - 1):
        moves[age, :, age + 1][own] = 0
    moves[-1, :, 0][~own], moves[-1, :, -1][own] = c.log_transitions[~own], c.log_transitions[own]
    start = np.append(c.log_start, np.full((duration - 1) * size, -np.inf))
    ages = start, moves.reshape(len(start), -1), np.tile(c.log_density[:n], duration), c.first[:n]
    normaliser, labels = by_the_textbook(*ages)
    result = streamed(c)
    assert result.log_normalizer == pytest.approx(normaliser, rel=1e-12)
    np.testing.assert_allclose(result.labels[:n], labels.reshape(n, duration, size).sum(1), atol=1e-9)
    assert not result.labels[n:].any()
    whole = marginals_of(replace(c, real=np.arange(n + padding) < n), duration)
    for ours, other in zip(result, whole, strict=True):
        np.testing.assert_allclose(ours, other, rtol=1e-9, atol=1e-9)


def test_the_factorised_bound_is_its_definition_rises_and_stays_below_the_exact_one():
    c, labels, bounds = random_chain((4, 3)), np.zeros((7, 3)), []
    oracle = enumerated(c, (4, 3), 1)
    for _ in range(4):
        bound, _, _, labels = jax.jit(chain.mean_field)(c, labels)
        q = np.asarray(labels)[np.arange(7), oracle.labellings].prod(1)
        assert bound == pytest.approx(q @ (oracle.log_weights - np.log(q)), abs=1e-10)
        bounds.append(bound)
    assert (np.diff([*bounds, oracle.log_normalizer]) > 0).all()


def test_simulated_stays_last_the_minimum_and_follow_the_matrix():
    matrix = np.array([[0.5, 0.4, 0.1], [0.0, 0.8, 0.2], [0.3, 0.3, 0.4]])
    with np.errstate(divide="ignore"):
        labels = jax.jit(durations.simulate)(
            jax.random.key(0), np.zeros(3), np.log(matrix), np.arange(40_000) == 0, 4
        )
    starts = np.append(0, np.flatnonzero(np.diff(labels)) + 1)
    stays, states = np.diff(starts), np.asarray(labels)[starts]
    assert stays.min() == 4
    np.testing.assert_allclose(
        [stays[states[:-1] == k].mean() for k in range(3)], [5, 8, 3 + 1 / 0.6], rtol=0.04
    )
    assert np.mean(states[1:][states[:-1] == 0] == 1) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(("duration", "size", "n"), [(1, 1, 8), (2, 2, 1), (48, 48, 300)])
def test_loops_compiled_as_one_kernel_answer_as_plain_ones_do_at_the_extremes(duration, size, n):
    def answers(c):
        return [
            query(c)
            for query in (Chain(duration).marginals, Chain(duration).best_path, Chain(duration).filter)
        ]

    c = random_chain((n,), size)
    plain = jax.jit(answers, compiler_options={"xla_backend_optimization_level": 0})(c)
    jax.tree.map(
        partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9), compiled(on="rows")(answers)(c), plain
    )


@pytest.mark.parametrize("duration", [1, 3])
def test_impossible_moves_stay_finite_in_float32(duration):
    c = random_chain((7,))
    c = replace(c, log_transitions=np.where(np.tri(3, k=-1), -1e30, c.log_transitions))
    oracle = enumerated(c, (7,), duration)
    with jax.enable_x64(False):
        result = marginals_of(c, duration)
    assert result.labels.dtype == np.float32
    np.testing.assert_allclose(result.labels, oracle.marginals, atol=1e-5)


@pytest.mark.parametrize("chunk", [32, 128])
def test_parallel_scans_match_the_textbook_and_the_loops(chunk, monkeypatch):
    c, n = random_chain((61, 1, 30, *[1] * 36), sharpness=400), 92
    c = replace(c, log_transitions=30 * c.log_transitions, real=np.arange(128) < n)
    results = []
    for is_parallel in (True, False):
        monkeypatch.setattr(scans, "suits", lambda *_, answer=is_parallel: answer)
        results.append(
            jax.jit(lambda c: (Chain().streamed(in_chunks(c, n, chunk)), Chain().best_path(c)[:n]))(c)
        )
    normaliser, labels = by_the_textbook(c.log_start, c.log_transitions, c.log_density[:n], c.first[:n])
    assert results[0][0].log_normalizer == pytest.approx(normaliser, rel=1e-12)
    np.testing.assert_allclose(results[0][0].labels[:n], labels, atol=1e-9)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-9), *results)
