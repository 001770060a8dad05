"""Subjects and times: whose rows a table holds, their order, and the gaps between them."""

import numpy as np
import pandas as pd
import pytest

import vbem
from vbem import cli
from vbem.interface.reporting import clock

RNG = np.random.default_rng(0)
STATES = np.concatenate([np.roll(np.repeat([0, 1], [25, 15]), 7 * i) for i in range(3)])
PANEL = pd.DataFrame(
    {
        "who": np.repeat(["cy", "al", "bo"], 40),
        "day": np.tile(pd.date_range("2024-01-01", periods=40), 3),
        "y": 3 * STATES + RNG.normal(size=120),
    }
)
ORDERS = {
    "interleaved": np.arange(120).reshape(3, 40).T.ravel(),
    "newest first": np.arange(120).reshape(3, 40)[:, ::-1].ravel(),
    "shuffled": RNG.permutation(120),
}


@pytest.fixture(scope="module")
def plain():
    return vbem.HMM(2).fit(PANEL[["y"]], lengths=[40] * 3)


@pytest.fixture(scope="module")
def keyed():
    return vbem.HMM(2, sequence="who", time="day").fit(PANEL.iloc[ORDERS["interleaved"]])


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_results_follow_the_tables_own_order(plain, keyed, order):
    table = PANEL.iloc[order]
    forms = [
        table,
        table.set_index(["who", "day"]),
        table.set_index(["day", "who"]),
        table.astype({"day": str}),
    ]
    for method in ("predict", "predict_proba", "filter_proba", "score_samples"):
        expected = getattr(plain, method)(PANEL[["y"]], [40] * 3)[order]
        for form in forms:
            np.testing.assert_allclose(getattr(keyed, method)(form), expected, atol=1e-9)
    holed = PANEL.assign(y=PANEL["y"].mask(PANEL.index % 9 == 0))
    filled = plain.impute(holed[["y"]], [40] * 3)["y"]
    pd.testing.assert_frame_equal(keyed.impute(holed.iloc[order]), holed.assign(y=filled).iloc[order])


def test_an_index_names_subjects_and_times_and_known_labels_stay_with_their_rows():
    order = ORDERS["shuffled"]
    model = vbem.HMM(2).fit(PANEL.iloc[order].set_index(["who", "day"]), known_labels=1 - STATES[order])
    np.testing.assert_array_equal(model.labels_, 1 - STATES[order])
    assert model.subjects_ == PANEL["who"].iloc[order].unique().tolist()
    assert model.left_out_ == {"who": "the sequence", "day": "the time"}
    np.testing.assert_array_equal(model._training.subject, np.repeat([0, 1, 2], 40))
    np.testing.assert_array_equal(model._training.time[:2], [1704067200, 1704067200 + 86_400])
    stays = model.segments().query("sequence == 'al'")
    assert stays["start"].tolist() == [0, 7, 32] and stays["duration"].dt.days.tolist() == [7, 25, 8]


def test_probabilities_come_on_the_tables_dates(keyed):
    table = PANEL.iloc[ORDERS["shuffled"]]
    found = keyed.proba_table(table)
    assert found.index.equals(pd.MultiIndex.from_frame(table[["who", "day"]]))
    np.testing.assert_array_equal(found[["p_state_0", "p_state_1"]], keyed.predict_proba(table))


def test_a_saved_model_remembers_its_columns(keyed, tmp_path):
    table = PANEL.iloc[ORDERS["shuffled"]]
    table.to_csv(tmp_path / "in.csv", index=False)
    keyed.save(tmp_path / "python.npz")
    loaded = vbem.load(tmp_path / "python.npz")
    assert loaded.subjects_ == ["cy", "al", "bo"]
    pd.testing.assert_frame_equal(loaded.segments(), keyed.segments().iloc[:, :5])
    source, out, saved = (str(tmp_path / name) for name in ("in.csv", "out.csv", "command.npz"))
    options = ["--states", "2", "--sequence", "who", "--time", "day", "--save", saved]
    assert cli.main(["segment", source, "-o", out, *options]) == 0
    np.testing.assert_array_equal(pd.read_csv(out)["state"], keyed.predict(table))
    np.testing.assert_array_equal(vbem.load(saved).predict(table), keyed.predict(table))
    for model in (saved, str(tmp_path / "python.npz")):
        assert cli.main(["predict", model, source, "-o", out, "--proba"]) == 0
        np.testing.assert_allclose(pd.read_csv(out)["p_state_0"], keyed.predict_proba(table)[:, 0], atol=1e-4)
    with pytest.warns(UserWarning, match="no column 'who'"):
        loaded.predict(PANEL[["y"]])


def test_an_exceptional_gap_ends_a_stay_and_the_chain_forgets():
    days = pd.date_range("2024-01-01", periods=120) + pd.to_timedelta(416 * (np.arange(120) >= 10), "D")
    series = PANEL[["y"]].set_axis(days)
    with pytest.warns(UserWarning, match="gap in time at data row 11 "):
        model = vbem.HMM(2).fit(series)
    assert model.segments()["duration"].sum() == pd.Timedelta(days=120)
    assert model.segments()["stop"].iloc[-1] == 120 and set(model.segments()["sequence"]) == {0}
    dwell = model.summary()["estimate"][0]
    assert dwell["dwell_seconds"] == pytest.approx(86_400 * dwell["dwell"])
    np.testing.assert_allclose(model.score_samples(series)[10:], model.score_samples(series[10:]))
    monitor = model.monitor()
    logs = [monitor.update(row)[1] for _, row in series.iterrows()]
    np.testing.assert_allclose(logs, model.score_samples(series))


def test_weekends_are_one_step_and_count_as_time():
    series = PANEL[["y"]].set_axis(pd.bdate_range("2024-01-01", periods=120))
    model = vbem.HMM(2).fit(series)
    dwell = model.summary()["estimate"][0]
    assert dwell["dwell_seconds"] / dwell["dwell"] / 86_400 == pytest.approx(7 / 5, rel=0.01)
    assert model.segments()["duration"].sum() == series.index[-1] - series.index[0] + pd.Timedelta(days=1)


MINUTES = pd.date_range("2024-01-01", "2024-03-01", freq="5min")
TRADING = MINUTES[(MINUTES.day_of_week < 5) & (MINUTES.hour >= 9) & (MINUTES.hour < 16)]


@pytest.mark.parametrize(
    ("time", "n_gaps"),
    [
        (clock.seconds(TRADING), 0),
        (clock.seconds(TRADING[: 84 * 8]), 0),
        (clock.seconds(TRADING) + 400 * 86_400 * (TRADING.month == 2), 1),
        (np.arange(4000.0) + 1e5 * (np.arange(4000) // 1000), 3),
        (np.arange(9000.0) + 100 * np.searchsorted([300, 600, 900], np.arange(9000)), 3),
        (np.random.default_rng(0).exponential(size=200).cumsum(), 0),
    ],
    ids=["nights", "one weekend", "a year off", "campaigns", "outages", "uneven"],
)
def test_which_gaps_are_exceptional(time, n_gaps):
    assert (np.diff(time) > clock.longest_step(np.zeros(len(time), int), time)).sum() == n_gaps


def test_series_that_are_stacked_without_names_are_not_dealt_into_each_other(plain):
    with pytest.warns(UserWarning, match="backwards at data row 41 "):
        model = vbem.HMM(2).fit(PANEL.set_index("day")[["y"]])
    assert model.elbo_ == pytest.approx(plain.elbo_)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"who": PANEL["who"].mask(PANEL.index == 4)}, "row 5 has no subject"),
        ({"day": PANEL["day"].mask(PANEL.index == 4)}, "row 5, which is no time"),
    ],
)
def test_a_row_needs_its_subject_and_time(change, message):
    with pytest.raises(ValueError, match=message):
        vbem.HMM(2, sequence="who", time="day").fit(PANEL.assign(**change))


def test_names_that_look_alike_stay_apart_with_a_warning():
    with pytest.warns(UserWarning, match="'cy' and 'CY' count as two"):
        model = vbem.HMM(2, sequence="who", time="day").fit(PANEL.replace({"who": {"bo": "CY"}}))
    assert model.subjects_ == ["cy", "al", "CY"]


@pytest.mark.parametrize("emission", [None, "auto", {"sales": "gaussian"}])
def test_a_covariate_of_text_becomes_contrasts(emission, tmp_path):
    rng = np.random.default_rng(1)
    shop = pd.Series(rng.choice(list("abc"), 300))
    table = pd.DataFrame({"shop": shop, "sales": rng.normal(size=300) + shop.map({"a": 0, "b": 5, "c": -2})})
    model = vbem.GMM(1, emission=emission, covariates=["shop"]).fit(table)
    assert model._columns == ["shop=b", "shop=c", "sales"]
    means = table.groupby("shop")["sales"].mean()
    asked = pd.DataFrame({"shop": ["c", "a", "b"], "sales": np.nan})
    model.save(tmp_path / "model.npz")
    filled = vbem.load(tmp_path / "model.npz").impute(asked)["sales"]
    np.testing.assert_allclose(filled, means[["c", "a", "b"]], atol=0.05)
    assert model.monitor().update(table.iloc[3])[1] == pytest.approx(model.score_samples(table)[3])


@pytest.mark.parametrize(
    "options",
    [{"random_effects": True}, {"background": "drift"}, {"continuous_time": True}],
    ids=lambda options: next(iter(options)),
)
def test_the_monitor_and_impute_follow_what_lies_beneath_the_states(options):
    shift = np.repeat([-4, 0, 4], 40) if "random_effects" in options else np.arange(120) % 40 / 10
    table = PANEL.assign(y=PANEL["y"] + 5 * STATES + shift * ("continuous_time" not in options))
    model = vbem.HMM(2, sequence="who", time="day", **options).fit(table)
    own = table[80:].drop([90, 91])
    monitor = model.monitor()
    shares, logs = zip(*map(monitor.update, own.to_dict("records")), strict=True)
    np.testing.assert_allclose(shares, model.filter_proba(own), atol=1e-8)
    np.testing.assert_allclose(logs, model.score_samples(own), atol=1e-8)
    filled = model.impute(table.assign(y=table["y"].mask(table.index == 110)))["y"][110]
    assert filled == pytest.approx(table["y"][106:115].mean(), abs=1.2)


def test_a_wrong_cell_is_named_by_its_row_in_the_table():
    table = pd.DataFrame({"who": [0, 1] * 20, "calls": np.where(np.arange(40) == 4, -1, 3)})
    with pytest.raises(ValueError, match="holds -1 in data row 5,"):
        vbem.HMM(2, sequence="who", emission="poisson").fit(table)
