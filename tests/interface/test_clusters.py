"""Clusters of any shape, on synthetic rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import fcluster, is_valid_linkage
from sklearn.utils.estimator_checks import check_estimator

import vbem
from experiments.clusters import far_rows, repeated_moons, rounded_blobs, towns, unclear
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


@pytest.mark.parametrize("kind", [towns, far_rows, rounded_blobs])
def test_repeats_and_strays_leave_the_clusters_as_they_are(kind):
    values, truth = kind(np.random.default_rng(0))
    model = vbem.Clusters().fit(values)
    assert model.n_clusters_ == truth.max() + 1
    assert hamming(truth + 1, model.labels_ + 1) < 0.01
    np.testing.assert_array_equal(model.labels_ < 0, truth < 0)


def test_uneven_repeats_give_the_clusters_of_the_distinct_rows():
    values, truth = repeated_moons(np.random.default_rng(0))
    labels = vbem.Clusters().fit_predict(values)
    distinct, which = np.unique(values, axis=0, return_inverse=True)
    assert hamming(vbem.Clusters().fit_predict(distinct)[which], labels) == 0
    assert (pd.Series(truth).groupby(labels).nunique() == 1).all()


def blobs(rng, n=300):
    labels = np.arange(n) % 2
    return rng.normal(size=(n, 2)) + 9 * labels[:, None], labels


def test_a_table_given_three_times_in_another_order_gives_the_same_model():
    values, _ = blobs(rng := np.random.default_rng(0))
    once, thrice = (vbem.Clusters().fit(rows) for rows in (values, rng.permutation(np.tile(values, (3, 1)))))
    np.testing.assert_array_equal(thrice.mixture_.means_, once.mixture_.means_)
    pd.testing.assert_frame_equal(thrice.selection_, once.selection_)


def test_a_new_row_that_belongs_nowhere_is_noise(fitted):
    rows = np.array([[0, 2], [400, 400], [np.nan, -50], [np.nan, 2]])
    assert fitted.predict(rows).tolist() == [0, -1, -1, 0]
    np.testing.assert_allclose(fitted.predict_proba(rows).sum(1), [1, 0, 0, 1])
    followed = [fitted.monitor().update(row)[0] for row in rows]
    np.testing.assert_allclose(followed, fitted.predict_proba(rows), atol=1e-9)


def test_a_file_without_a_background_marks_no_noise(fitted, tmp_path):
    fitted.save(tmp_path / "new.npz")
    with np.load(tmp_path / "new.npz") as arrays:
        older = {
            k: v for k, v in arrays.items() if k not in ("clusters/noise", "clusters/counts", "clusters/q")
        }
    np.savez(tmp_path / "old.npz", **older)
    model = vbem.load(tmp_path / "old.npz")
    assert model.predict([[400, 400]])[0] >= 0 and model.selection_.q.sum() == pytest.approx(1)
    np.testing.assert_array_equal(model.predict(X), LABELS)


def test_weights_make_and_remove_clusters():
    bar = np.random.default_rng(0).random((900, 2)) * [12, 1]
    weight = np.exp(-((bar[:, :1] - [3, 9]) ** 2) / 2).sum(1)
    model = vbem.Clusters().fit(bar, sample_weight=weight)
    assert model.n_clusters_ == 2 and set(model.predict([[3, 0.5], [9, 0.5]])) == {0, 1}
    values, labels = blobs(np.random.default_rng(0))
    np.testing.assert_array_equal(vbem.Clusters().fit_predict(values, sample_weight=1 - labels), -labels)


def test_cosine_ignores_the_length_of_a_row(tmp_path):
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [150, 100, 50])
    rows = (rng.normal(size=(3, 32))[truth] + rng.normal(0, 0.5, (300, 32))) * rng.lognormal(0, 2, (300, 1))
    vbem.Clusters(metric="cosine").fit(rows).save(tmp_path / "model")
    model = vbem.load(tmp_path / "model")
    np.testing.assert_array_equal(model.labels_, truth)
    assert model.predict(np.outer([1e-200, 1e200, 0], rows[-1])).tolist() == [2, 2, -1]
    assert model.monitor().update(50 * rows[-1])[0].argmax() == 2
    with pytest.raises(ValueError, match="'euclidean' or 'cosine'"):
        vbem.Clusters(metric="manhattan").fit(rows)


def test_the_count_is_right_as_often_as_its_probability_says():
    claimed, right = [], []
    for seed in range(1000, 1030):
        values, count = unclear(np.random.default_rng(seed))
        model = vbem.Clusters(max_components=8, covariance_type="full").fit(values)
        claimed.append(model.selection_.set_index("n_clusters").q[model.n_clusters_])
        right.append(model.n_clusters_ == count)
    claimed = np.array(claimed)
    assert abs(sum(right) - claimed.sum()) < 2.5 * np.sqrt(claimed @ (1 - claimed))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("unoptimised")
def test_scikit_learns_checks():
    results = check_estimator(vbem.Clusters(max_components=4, covariance_type="diag"), on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
