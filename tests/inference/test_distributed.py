"""Fits on a local cluster of two worker processes."""

import os
import signal

import numpy as np
import pytest

import vbem
from helpers import hamming, simulate
from vbem.inference.data import distributed as ours

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

X, LABELS = simulate(0, n=1024)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_the_bound_equals_one_process_though_a_worker_is_killed(client, monkeypatch):
    alone = vbem.GMM(3, tol=0, max_iter=6).fit(X)
    passes, plain_map = [], ours.DistributedData.map

    def killing_map(self, *args, **options):
        passes.append(len(self.cuts))
        if len(passes) == 3:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
        return plain_map(self, *args, **options)

    monkeypatch.setattr(ours.DistributedData, "map", killing_map)
    spread = vbem.GMM(3, tol=0, max_iter=6).fit(dask.array.from_array(X, chunks=(256, 2)))
    assert passes[2:4] == [4, 4]
    np.testing.assert_allclose(spread.elbo_trace_, alone.elbo_trace_, rtol=1e-12)
    np.testing.assert_array_equal(spread.labels_, alone.labels_)


def test_a_sweep_runs_on_the_workers(client):
    lazy = dask.array.from_array(X, chunks=(256, 2))
    with distributed.get_task_stream(client) as stream:
        model = vbem.GMM(max_components=5).fit(lazy)
    assert sum("_on_shard" in str(task["key"]) for task in stream.data) > 20
    assert model.n_components_ == 3
    assert hamming(LABELS, model.labels_) == 0
    np.testing.assert_allclose(model.score_samples(lazy), model.score_samples(X), rtol=1e-12)


@pytest.mark.parametrize("kind", ["bag", "futures", "arrays"])
def test_a_collection_of_sequences_gives_the_bound_of_a_list(client, kind):
    import dask.bag

    sequences = np.split(X[:250], [90, 91, 200])
    collection = {
        "bag": lambda: dask.bag.from_sequence(sequences, npartitions=2),
        "futures": lambda: [client.submit(np.copy, sequence) for sequence in sequences],
        "arrays": lambda: [dask.array.from_array(sequence) for sequence in sequences],
    }[kind]()
    fits = [vbem.HMM(3, tol=0, max_iter=3).fit(data) for data in (collection, sequences)]
    assert fits[0].elbo_ == pytest.approx(fits[1].elbo_, rel=1e-12)
