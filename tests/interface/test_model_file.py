"""Model files give back the same model, open for ever, and say so when they cannot be opened."""

import dataclasses
import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import vbem
from helpers import simulate
from vbem.interface.files import model_file
from vbem.models.tree import KINDS

FIXTURES = sorted((Path(__file__).parent / "model_files").glob("version-*/*.npz"))
X = simulate(0)[0]


@pytest.fixture(scope="module")
def fitted():
    return vbem.GMM(3, random_state=np.int64(1)).fit(X)


@pytest.fixture
def path(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    return tmp_path / "model"


def public(model):
    return {name for name in vars(model) if not name.startswith("_")}


def test_there_is_a_version_1_file_of_each_model():
    names = {type(vbem.load(path)).__name__ for path in FIXTURES if path.parent.name == "version-1"}
    assert names == {"GMM", "HMM", "IHMM"}


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_every_version_predict_as_they_did(fixture, tmp_path):
    model, expected = vbem.load(fixture), pd.read_csv(fixture.with_suffix(".csv"))
    rows = expected.drop(columns=["label", "first_membership", "log_density"], errors="ignore")
    np.testing.assert_array_equal(model.predict(rows), expected["label"])
    np.testing.assert_allclose(model.predict_proba(rows)[:, 0], expected["first_membership"], atol=1e-9)
    if not isinstance(model, vbem.Regimes):
        np.testing.assert_allclose(model.score_samples(rows), expected["log_density"], atol=1e-9)
    model.save(tmp_path / "again.npz")
    again = vbem.load(tmp_path / "again.npz")
    assert repr(clone(again)) == repr(model)
    for part in ("model", "posterior", "statistics", "draws"):
        jax.tree.map(
            np.testing.assert_array_equal, getattr(again._fitted, part), getattr(model._fitted, part)
        )


def test_a_loaded_model_is_the_same_model(fitted, path):
    loaded = vbem.load(path)
    assert public(loaded) == public(fitted)
    assert loaded.get_params() == fitted.get_params()
    pd.testing.assert_frame_equal(loaded.selection_, fitted.selection_)
    for name in ("elbo_", "elbo_trace_", "labels_", "weights_", "covariances_", "outcome_", "n_components_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(fitted, name))
    for method in ("predict", "predict_proba", "score_samples"):
        np.testing.assert_array_equal(getattr(loaded, method)(X + 1), getattr(fitted, method)(X + 1))


@pytest.mark.parametrize("method", ["ml", vbem.SVI(warm_start=True)], ids=["ml", "svi"])
def test_other_methods_predict_identically(method, tmp_path):
    model = vbem.GMM(3, method=method).fit(X)
    model.save(tmp_path / "model.npz")
    loaded = vbem.load(tmp_path / "model.npz")
    assert loaded.method == method and public(loaded) == public(model)
    np.testing.assert_array_equal(loaded.score_samples(X), model.score_samples(X))


def test_a_stream_continues_after_loading(fitted, path):
    original = pickle.loads(pickle.dumps(fitted)).partial_fit(X + 0.5)
    loaded = vbem.load(path).partial_fit(X + 0.5)
    np.testing.assert_array_equal(loaded.means_, original.means_)
    assert np.abs(loaded.means_ - fitted.means_).min() > 0.1


def test_settings_and_draws_come_back():
    folder = FIXTURES[0].parent
    sampled = vbem.load(folder / "gmm-nuts.npz")
    assert sampled.method == vbem.NUTS(n_chains=2, n_warmup=100, n_draws=20)
    assert sampled._fitted.draws["means"].shape == (2, 20, 3, 2)
    assert vbem.load(folder / "gmm.npz").prior.scale == [100.0, 0.01]


def test_the_files_show_every_kind_of_record_with_every_field():
    """A renamed or new field changes the format, and needs a new version."""
    found = {}
    for fixture in FIXTURES:
        vbem.load(fixture)  # This imports its kinds.
        with np.load(fixture) as stored:
            for key in (key for key in stored if key.endswith("/kind")):
                below = {
                    other[len(key) - 4 :].split("/")[0] for other in stored if other.startswith(key[:-4])
                }
                found[str(stored[key])] = found.get(str(stored[key]), set()) | below - {"kind"}
    assert set(found) >= set(KINDS)
    # A field that several kinds inherit is one object, and needs to be shown once.
    fields = [(kind, field) for kind, cls in KINDS.items() for field in dataclasses.fields(cls)]
    shown = {field for kind, field in fields if field.name in found[kind]}
    only_within_a_fit = [("outliers", "is_held")]
    assert [(kind, field.name) for kind, field in fields if field not in shown] == only_within_a_fit
    assert any(path.parent.name == f"version-{model_file.VERSION}" for path in FIXTURES)


def test_a_migrated_mixture_of_version_1_goes_on_learning_as_one_of_version_2():
    rows = pd.read_csv(FIXTURES[0].parent / "hmm.csv")[["a", "b"]]
    old, new = (
        vbem.load(FIXTURES[0].parents[1] / f"version-{v}" / "hmm.npz").partial_fit(rows) for v in (1, 2)
    )
    np.testing.assert_allclose(old.score(rows), new.score(rows), atol=0.05)
    assert old._fitted.statistics.emission[..., 0].sum() == pytest.approx(150 + len(rows))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 99}, "format version 99, from a newer vbem"),
        ({"fit/scaling/unit": np.array([1.0, -1.0])}, "damaged: a scale"),
        ({"fit/posterior/emission/precision/scale": -np.tile(np.eye(2), (3, 1, 1))}, "damaged: a scale"),
        ({"fit/posterior/emission/mean_precision": -np.ones(3)}, "damaged: a scale"),
        ({"format": None}, "not a vbem model file"),
        ({"fit/scaling/unit": None}, "damaged: 'fit/scaling/unit' is missing"),
        ({"fit/posterior/emission/mean": np.zeros((2, 2))}, "damaged: the shapes"),
        ({"fit/posterior/emission/mean": np.full((3, 2), np.nan)}, "damaged: .* is not finite"),
        ({"estimator": "os.system"}, "damaged: 'os.system' is missing or unknown"),
        ({"parameters": '{"tol": -1}'}, "damaged: .*'tol'"),
        ({"columns": np.array([{}])}, "damaged: .*pickle"),
    ],
)
def test_altered_files_are_refused(path, changes, message):
    with np.load(path, allow_pickle=False) as stored:
        arrays = {key: value for key, value in (dict(stored) | changes).items() if value is not None}
    np.savez(path.with_suffix(".npz"), **arrays)
    with pytest.raises(ValueError, match=message):
        vbem.load(path.with_suffix(".npz"))


def test_broken_bytes_are_refused_or_harmless(fitted, path):
    whole, refused = path.read_bytes(), 0
    for content in (b"", b"a,b\n1,2\n", whole[:100], whole[:-30], pickle.dumps(fitted.means_)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"damaged|not a vbem model file"):
            vbem.load(path)
    for place in np.random.default_rng(0).integers(len(whole), size=40):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(vbem.load(path).predict_proba(X), fitted.predict_proba(X))
        except ValueError:
            refused += 1
    assert refused > 10
