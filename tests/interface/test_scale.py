"""What makes large work possible: shared compilations, shards, float32 and streams."""

import numpy as np
import pytest

import vbem
from helpers import hamming, simulate
from vbem.inference import code_cache, compiled
from vbem.inference.data import shards as data
from vbem.inference.selection import request
from vbem.inference.vbem import estep, loop
from vbem.models.structures.chain import Chain

X, LABELS = simulate(0, n=1000)


@pytest.mark.parametrize("kind", [vbem.GMM, vbem.HMM])
def test_sizes_restarts_and_other_lengths_share_one_trace(kind, monkeypatch, code_folder):
    traces, plain = [], estep._Chunks.__init__
    monkeypatch.setattr(estep._Chunks, "__init__", lambda *args: traces.append(1) or plain(*args))
    assert len(kind(n_init=2).fit(X)._sizes) > 4
    first = len(traces)
    kind(random_state=1).fit(X[:177])
    # The E-step, the decoding, and the statistics of given labels at two sizes.
    assert 1 <= first == len(traces) <= 4


@pytest.mark.parametrize(
    ("model", "options"),
    [(vbem.GMM(3), {}), (vbem.HMM(3), {"lengths": [200, 56, 250, 244, 1, 249]})],
    ids=["gmm", "hmm"],
)
def test_shards_read_from_a_memory_map_give_the_same_bound(model, options, monkeypatch, tmp_path):
    whole = model.set_params(tol=0, max_iter=4).fit(X, **options).elbo_trace_
    labels = model.labels_
    np.save(tmp_path / "rows.npy", X)
    monkeypatch.setattr(data, "SHARD_ROWS", 256)
    monkeypatch.setattr(data, "RESIDENT_BYTES", 0)
    mapped = model.fit(np.load(tmp_path / "rows.npy", mmap_mode="r"), **options)
    np.testing.assert_allclose(mapped.elbo_trace_, whole, rtol=1e-12)
    np.testing.assert_array_equal(mapped.labels_, labels)


def test_starts_and_moves_may_see_only_a_sample(monkeypatch):
    monkeypatch.setattr(data, "SAMPLE_ROWS", 250)
    model = vbem.GMM().fit(X)
    assert hamming(LABELS, model.labels_) == 0


@pytest.mark.parametrize(("kind", "n"), [(vbem.GMM, 1000), (vbem.HMM, 16_384)])
def test_float32_selects_the_same_size_within_1e_5_nats_a_row(kind, n):
    rows = simulate(0, n=n, gap=4)[0]
    limit = {"max_components" if kind is vbem.GMM else "max_states": 6}
    single, double = (kind(dtype=dtype, **limit).fit(rows) for dtype in ("float32", "float64"))
    assert single.outcome_ == "converged"
    assert len(single.means_) == len(double.means_) == 3
    assert 0 < abs(single.elbo_ - double.elbo_) < 1e-5 * n


@pytest.mark.parametrize("duration", [1, 5])
def test_chunks_give_the_bound_of_one_pass_over_the_sequence(duration, monkeypatch):
    rows, labels = simulate(0, n=5000, gap=0.02, stay=0.9995)
    model = vbem.HMM(3, min_duration=duration, tol=0, max_iter=2)
    in_chunks = model.fit(rows, initial_labels=labels).elbo_trace_
    monkeypatch.setattr(Chain, "streams", False)
    monkeypatch.setattr(compiled, "_held", type(compiled._held)())
    monkeypatch.setattr(code_cache, "_folder", lambda: None)
    np.testing.assert_allclose(in_chunks, model.fit(rows, initial_labels=labels).elbo_trace_, rtol=1e-11)


def test_many_rows_grow_beyond_the_first_sweep_by_splits(monkeypatch):
    monkeypatch.setattr(request, "FLOAT32_ROWS", 1000)
    rng, labels = np.random.default_rng(0), np.arange(1500) % 25
    for count in (20, 25):
        means = 12 * np.column_stack(np.divmod(labels % count, 5))
        model = vbem.GMM().fit(means + rng.normal(size=means.shape))
        assert model.n_components_ == count and model.selection_.in_use.min() == 1


def test_a_series_with_more_states_than_the_first_sweep_gets_them_all():
    labels = np.arange(1100) // 25 % 11
    model = vbem.HMM().fit(8.0 * labels[:, None] + np.random.default_rng(0).normal(size=(1100, 2)))
    assert model.n_states_ == 11


def test_float32_gives_way_where_a_component_is_too_narrow_for_it():
    rows = X + 1e4 * LABELS[:, None]
    single, double = (vbem.GMM(3, dtype=dtype).fit(rows) for dtype in ("float32", "float64"))
    assert single.elbo_ == pytest.approx(double.elbo_, abs=1e-6)


@pytest.mark.parametrize("kind", [vbem.GMM, vbem.HMM])
def test_a_stream_approaches_the_batch_posterior(kind):
    rows = simulate(1, n=6000, gap=5, stay=0.7)[0]
    stream, errors = kind(3), []
    batch = kind(3).fit(rows)
    for part in np.split(rows, 30):
        stream.partial_fit(part)
        errors.append(np.abs(np.sort(stream.means_, 0) - np.sort(batch.means_, 0)).max())
    assert errors[-1] < min(0.06, errors[0] / 2)
    assert stream.posterior_.emission.mean_precision.sum() == pytest.approx(6000, rel=1e-3)


@pytest.mark.parametrize(("size", "has_gaps"), [(3, False), (3, True), (40, False)])
def test_sequences_side_by_side_give_the_fit_of_one_after_another(size, has_gaps, monkeypatch):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 120, 90)
    labels = np.cumsum(rng.random(lengths.sum()) < 0.1) % size
    x = rng.normal(size=(len(labels), 2)) + 2 * labels[:, None]
    x[has_gaps & (rng.random(x.shape) < 0.1)] = np.nan
    model, results = vbem.HMM(size, max_iter=5, tol=0, moves=False), []
    assert data.lanes_of(lengths, 6144) is not None
    for _ in range(2):
        model.fit(x, lengths=lengths, initial_labels=labels)
        results.append(np.r_[model.elbo_trace_, model.labels_, model.score(x, lengths=lengths)])
        monkeypatch.setattr(data, "lanes_of", lambda *_: None)
    np.testing.assert_allclose(*results, rtol=1e-12)


def test_a_loop_on_the_device_gives_the_fit_of_one_on_the_host(monkeypatch):
    x = np.random.default_rng(0).normal(np.repeat([0, 2.5, 7, 0], 100))[:, None]
    on_host, calls, steps = vbem.HMM().fit(x), [], loop.steps
    monkeypatch.setattr(data.Data, "loops_on_device", True)
    monkeypatch.setattr(loop, "steps", lambda *given, **named: calls.append(1) or steps(*given, **named))
    np.testing.assert_allclose(vbem.HMM().fit(x).elbo_trace_, on_host.elbo_trace_, rtol=1e-9)
    assert calls
