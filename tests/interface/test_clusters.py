"""Clusters of any shape, on synthetic rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fcluster, is_valid_linkage

import vbem
from helpers import hamming
from vbem.interface import cli


def ring(rng, n, radius=1.0):
    angle = rng.uniform(0, 2 * np.pi, n)
    return radius * np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.08, (n, 2))


RNG = np.random.default_rng(0)
X = np.vstack([ring(RNG, 500, 2.0), ring(RNG, 300), RNG.normal(0, 0.08, (100, 2))])
LABELS = np.repeat([0, 1, 2], [500, 300, 100])


@pytest.fixture(scope="module")
def fitted():
    return vbem.Clusters().fit(X)


def test_rings_are_clusters_numbered_from_the_largest(fitted):
    assert fitted.n_clusters_ == 3 and fitted.mixture_.n_components_ > 10
    np.testing.assert_array_equal(fitted.labels_, LABELS)
    np.testing.assert_allclose(fitted.predict_proba([[0, 2], [1, 0], [0, 0]]), np.eye(3), atol=1e-3)
    assert is_valid_linkage(fitted.hierarchy_)
    assert hamming(fitted.groups_, fcluster(fitted.hierarchy_, 1, "distance") - 1) == 0


@pytest.mark.parametrize(
    "blob",
    [lambda rng: rng.random((900, 2)), lambda rng: rng.lognormal(size=(900, 2)), lambda rng: ring(rng, 900)],
)
def test_one_blob_of_any_shape_is_one_cluster(blob):
    model = vbem.Clusters().fit(blob(np.random.default_rng(7)))
    assert model.n_clusters_ == 1 < model.mixture_.n_components_


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_given_count_is_honoured_even_above_the_mixtures(count):
    rows = np.random.default_rng(0).normal(size=(900, 2)) + 9 * np.eye(3)[LABELS, :2]
    assert len(np.unique(vbem.Clusters(count).fit_predict(rows))) == count


def test_a_loaded_model_predicts_and_plots(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded = vbem.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X + 0.3), fitted.predict_proba(X + 0.3))
    assert vars(loaded).keys() == vars(fitted).keys()
    assert loaded.plot(X).get_suptitle().startswith("3 clusters from")


def test_the_command_groups_saves_and_predicts(tmp_path, capsys):
    table, model = str(tmp_path / "rings.csv"), str(tmp_path / "model")
    pd.DataFrame(X, columns=["a", "b"]).to_csv(table, index=False)
    for arguments in (["cluster", table, "--any-shape", "--save", model], ["predict", model, table]):
        assert cli.main([*arguments, "--json", "--proba"]) == 0
        assert json.loads(capsys.readouterr().out)["labels"] == LABELS.tolist()
