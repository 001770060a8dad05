"""A model for each of many tables is the model that a single fit gives."""

import json

import numpy as np
import pandas as pd
import pytest

import vbem
from vbem import cli

RNG = np.random.default_rng(0)
SIZES = {"b": 2, "a": 1, "c": 3}
TABLES = {
    name: pd.DataFrame({"x": (9 * (np.arange(90) // 15 % size) + RNG.normal(size=90)).round(3)})
    for name, size in SIZES.items()
}
LONG = pd.concat(TABLES, names=["shop", "row"]).reset_index().sort_values("row", kind="stable")[["shop", "x"]]


@pytest.fixture(scope="module")
def single():
    return {name: vbem.HMM(3).fit(table) for name, table in TABLES.items()}


def assert_same(found, single):
    for name, model in single.items():
        assert found[name].n_states_ == SIZES[name] and found[name].elbo_ == pytest.approx(
            model.elbo_, abs=1e-9
        )
        np.testing.assert_array_equal(found[name].labels_, model.labels_)


def test_groups_and_lists_and_a_bad_table(single):
    assert_same(vbem.fit_many(vbem.HMM(3), LONG.groupby("shop")), single)
    with pytest.warns(UserWarning, match=r"1 of 4 tables could not be fitted.*\[0\].*holds text"):
        bad, *found = vbem.fit_many(vbem.HMM(3), [pd.DataFrame({"x": ["no", "numbers"]}), *TABLES.values()])
    assert isinstance(bad, ValueError)
    assert_same(dict(zip(TABLES, found, strict=True)), single)


def test_what_is_wrong_with_every_fit_raises():
    with pytest.raises(ValueError, match="n_states"):
        vbem.fit_many(vbem.HMM(-1), TABLES)
    with pytest.raises(ValueError, match="groupby"):
        vbem.fit_many(vbem.HMM(), LONG)


def test_a_warning_names_its_table():
    with pytest.warns(UserWarning, match="Table 'late': There is a gap in time"):
        vbem.fit_many(vbem.HMM(3), {"late": TABLES["b"].set_axis(pd.Index(np.r_[0:89, 999], name="time"))})


def test_in_other_processes(single):
    assert_same(vbem.fit_many(vbem.HMM(3), TABLES, n_jobs=2), single)


def test_on_a_dask_cluster(single):
    distributed = pytest.importorskip("distributed")
    local = {"dashboard_address": None, "host": "127.0.0.1", "protocol": "tcp://"}
    with distributed.Client(processes=False, n_workers=1, **local) as client:
        tables = TABLES | {"c": client.scatter(TABLES["c"])}
        assert_same(vbem.fit_many(vbem.HMM(3), tables, client=client), single)


def test_the_command_fits_each_group_and_keeps_the_rest_if_one_fails(single, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.concat([LONG, pd.DataFrame({"shop": ["d"] * 2, "x": [4, 1], "label": 7})]).to_csv("t.csv", index=False)
    line = (
        "segment t.csv --states 3 --each shop --known-labels label --proba -o o.csv --segments s.csv --json"
    )
    assert cli.main(line.split()) == 1
    out, err = capsys.readouterr()
    facts, found = json.loads(out), pd.read_csv("o.csv")
    assert "whose shop is 'd' get no labels" in err and list(facts["failed"]) == ["d"]
    assert found["state"].isna().tolist() == [False] * 270 + [True] * 2
    for name, model in single.items():
        assert (facts["groups"][name]["rows"], facts["groups"][name]["n_states"]) == (90, SIZES[name])
        own = found[found["shop"] == name]
        np.testing.assert_array_equal(own["state"], model.labels_)
        np.testing.assert_allclose(own["p_state_0"], model.predict_proba(TABLES[name])[:, 0], atol=1e-9)
    assert pd.read_csv("s.csv").groupby("shop").size().to_dict() == {"a": 1, "b": 6, "c": 6}


def test_tables_of_one_shape_are_fitted_together_and_come_back_in_their_order(monkeypatch):
    widths, fit = [], vbem.GMM.fit
    monkeypatch.setattr(vbem.GMM, "fit", lambda self, x: widths.append(x.shape[1]) or fit(self, x))
    models = vbem.fit_many(vbem.GMM(1), [RNG.normal(size=(30, width)) for width in (2, 1, 2, 1)])
    assert widths == [1, 1, 2, 2] and [model.n_features_in_ for model in models] == [2, 1, 2, 1]
