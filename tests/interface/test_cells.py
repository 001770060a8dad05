"""What goes in is what was meant: times, categories, pandas' own types, and cells that are not ours."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import vbem
from vbem import cli
from vbem.interface.cells.spelling import variants
from vbem.interface.files.features import select
from vbem.interface.files.table import Dialect, read_table

RNG = np.random.default_rng(0)
SIDE = np.repeat([0, 1], [60, 40])
X = (9 * SIDE + RNG.normal(size=100)).round(3)
DAYS = pd.date_range("2024-03-01", periods=100)
TOKYO = DAYS.tz_localize("Asia/Tokyo")
BERLIN = DAYS.tz_localize("Europe/Berlin")
SIXTIES = pd.date_range("1965-01-13", periods=100, freq="200D")
MONTHS = pd.date_range("1998-01-01", periods=100, freq="MS")
STAMPS = pd.date_range("2024-03-01 23:59:50", periods=100, freq="500ms")
NIGHT = pd.timedelta_range("23h", periods=100, freq="min")


def clock(written):
    return (pd.Timestamp(0) + NIGHT).strftime(written)


def times_in(path, **dialect):
    return select(read_table(path, Dialect(**dialect)), time="when").values.index


@pytest.mark.parametrize(
    ("cells", "meant", "written"),
    [
        (TOKYO.strftime("%Y-%m-%dT%H:%M+09:00"), TOKYO, None),
        (BERLIN.astype(str), BERLIN, None),
        (DAYS.strftime("%Y%m%d"), DAYS, None),
        (DAYS.strftime("%y-%m-%d"), DAYS, None),
        (DAYS.strftime("%d-%b-%y"), DAYS, None),
        (DAYS.strftime("%m/%d/%Y 12:00 AM"), DAYS, None),
        (DAYS.strftime("%B %d, %Y"), DAYS, None),
        (DAYS.strftime("%d.%m.%Y")[::-1], DAYS, None),
        (SIXTIES.strftime("%m/%d/%y"), SIXTIES, None),
        (SIXTIES.strftime("%d/%m/%y"), SIXTIES, "%d/%m/%y"),
        (MONTHS.strftime("%b-%y"), MONTHS, None),
        (MONTHS.strftime("%Y%m"), MONTHS, None),
        (
            pd.period_range("1954Q3", periods=100, freq="Q"),
            pd.date_range("1954-07", periods=100, freq="QS"),
            None,
        ),
        (clock("%H:%M:%S"), NIGHT, None),
        (clock("%I:%M %p"), NIGHT, None),
        (clock("%H:%M"), NIGHT, "%H:%M"),
        (np.arange(200_001, 200_101), np.arange(200_001, 200_101), None),
    ],
    ids=lambda each: str(each[0]) if np.ndim(each) else "",
)
def test_times_in_text(cells, meant, written, tmp_path):
    pd.DataFrame({"when": cells, "x": X}).to_csv(tmp_path / "t.csv", index=False)
    found = times_in(tmp_path / "t.csv", time_format=written)
    assert found.tolist() == list(meant)
    assert meant is not TOKYO or str(found[0]) == "2024-03-01 00:00:00+09:00"


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (clock("%H:%M"), "hours and minutes, or minutes and seconds"),
        (DAYS.strftime("%b-%d"), "lack the year"),
        (DAYS[:20].strftime("%y-%m-%d"), "the day, the month or the year first"),
        ([f"01/01/{year}" for year in range(30, 80)], "century"),
        (["2024-03-01 10:00", "2024-03-01 11:00Z"], "times with a zone and times without"),
        (["2024-03-01", "soon", "2024-03-03"], r"'soon' in column 'when', row 2 \(line 3\), is no time"),
    ],
)
def test_times_in_doubt_are_refused(cells, cause, tmp_path):
    pd.DataFrame({"when": cells, "x": X[: len(cells)]}).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=cause):
        times_in(tmp_path / "t.csv")


def test_typed_times_keep_their_zone_and_their_fractions(tmp_path):
    for given, meant in [(STAMPS, STAMPS), (BERLIN, BERLIN), (MONTHS.to_period(), MONTHS), (NIGHT, NIGHT)]:
        pd.DataFrame({"when": given, "x": X}).to_parquet(tmp_path / "t.parquet")
        assert list(map(str, times_in(tmp_path / "t.parquet"))) == list(map(str, meant))
    pd.DataFrame({"when": STAMPS, "x": X}).to_excel(tmp_path / "t.xlsx", index=False)
    assert times_in(tmp_path / "t.xlsx").tolist() == STAMPS.tolist()


def test_a_series_of_one_axis_and_the_dates_of_another_size():
    model = vbem.HMM(2).fit(X.tolist())
    np.testing.assert_array_equal(model.predict(X), SIDE)
    series = pd.Series(X, DAYS)[::-1]
    stays = model.fit(series).at_size(2, series).segments()
    assert stays["start_time"].tolist() == [DAYS[0], DAYS[60]] and stays["duration"].dt.days.tolist() == [
        60,
        40,
    ]


@pytest.mark.parametrize(
    ("spellings", "count"),
    [("Yes yes YES No no", 2), ("AA Aa aa", 3), ("A a", 2), ("AABB Aabb aabb AaBb", 4), ("Co CO", 2)],
)
def test_only_one_plain_word_is_one_category(spellings, count):
    assert len(variants(spellings.split())) == count


@pytest.fixture(scope="module")
def survey():
    table = pd.DataFrame(
        {
            "gene": np.resize(["AA", "Aa", "aa"], 100),
            "agrees": np.where(SIDE, np.resize(["Yes", "Yes", "yes"], 100), "no"),
            "pain": pd.Categorical.from_codes(
                2 * SIDE + np.arange(100) % 2 * (1 - SIDE), ["none", "mild", "bad"], True
            ),
            "price": np.exp(X / 3 + 12),
        }
    )
    with pytest.warns(UserWarning, match="'Yes' and 'yes'"):
        return vbem.GMM(2, emission={"price": "gamma"}).fit(table), table


def test_categories_keep_their_case_and_their_order(survey):
    expected = {"gene": ["AA", "Aa", "aa"], "agrees": ["no", "Yes"], "pain": ["none", "mild", "bad"]}
    assert survey[0].categories_ == expected


@pytest.mark.parametrize(("column", "value"), [("gene", "aA"), ("price", 0.0)])
def test_a_value_not_seen_is_labelled_by_the_other_cells_and_scored_low(survey, column, value):
    model, table = survey
    odd, blank = table.copy(), table.copy()
    odd.loc[70, column], blank.loc[70, column] = value, None
    with pytest.warns(UserWarning, match=f"'{column}' holds a value in data row 71"):
        shares, scores, filled = model.predict_proba(odd), model.score_samples(odd), model.impute(odd)
    np.testing.assert_array_equal(shares, model.predict_proba(blank))
    assert -np.inf < scores[70] < np.delete(scores, 70).min() - 10
    assert model.monitor().update(odd.iloc[70])[1] == pytest.approx(scores[70])
    pd.testing.assert_frame_equal(filled, odd)


def test_a_refit_that_raises_changes_nothing(survey):
    model, table = survey
    before = model.predict_proba(table)
    with pytest.raises(ValueError, match="must be positive"):
        model.fit(table.assign(gene="zz", agrees="no", price=-1.0))
    np.testing.assert_array_equal(model.predict_proba(table), before)


def test_whole_numbers_name_columns_before_they_count_them():
    table = pd.DataFrame({2: X, 0: SIDE + 0.1 * X**2, 1: RNG.poisson(3, 100)})
    model = vbem.GMM(1, emission={1: "poisson"}).fit(table)
    assert model.emission_ == {"2": "gaussian", "0": "gaussian", "1": "poisson"}
    assert model.monitor().update(table.iloc[0][::-1])[1] == pytest.approx(model.score_samples(table)[0])
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[[0, 2, 1]])
    plain = pd.DataFrame(table.to_numpy())
    with pytest.raises(ValueError, match="same order"):
        vbem.GMM(1).fit(plain).predict(plain[[1, 0, 2]])


def test_a_position_counts_the_columns_that_are_left_out():
    table = pd.DataFrame({"id": np.arange(100), "dose": RNG.normal(size=100), "x": X})
    assert vbem.GMM(1, emission="auto", covariates=[1]).fit(table).emission_["dose"] == "covariate"


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_columns_are_read_and_imputed_in_their_own_types(backend):
    table = pd.DataFrame(
        {"visits": 2 + 18 * SIDE + np.arange(100) % 3, "plan": np.where(SIDE, "paid", "free"), "x": X}
    )
    table = table.convert_dtypes(dtype_backend=backend).astype({"x": "float32"})
    table["kind"] = pd.Categorical(np.where(SIDE, "b", "a"))
    holed = table.mask(np.arange(100)[:, None] == [1, 70, 2, 80])
    filled = vbem.GMM(2, emission={"visits": "poisson"}).fit(holed).impute(holed)
    pd.testing.assert_series_equal(filled.dtypes, table.dtypes)
    assert (filled["visits"][1], filled["plan"][70], filled["kind"][80]) == (3, "paid", "b")


def test_masks_and_words_for_missing_values():
    expected = vbem.GMM(1).fit(np.r_[np.nan, X[1:]][:, None]).means_
    masked = np.ma.masked_equal(np.r_[-999, X[1:]][:, None], -999)
    np.testing.assert_array_equal(vbem.GMM(1).fit(masked).means_, expected)
    np.testing.assert_array_equal(vbem.GMM(1).fit(pd.DataFrame({"x": ["n/a", *X[1:]]})).means_, expected)
    with pytest.raises(ValueError, match="'oops' in data row 1"):
        vbem.GMM(1, emission="auto").fit(pd.DataFrame({"x": ["oops", *X[1:]], "y": X}))


def test_a_mixture_stands_inside_a_pipeline():
    table = pd.DataFrame({"x": X}, DAYS)
    pipeline = (
        make_pipeline(vbem.GMM(2), LogisticRegression()).set_output(transform="pandas").fit(table, SIDE)
    )
    assert pipeline.score(table, SIDE) == 1
    shares = pipeline[0].transform(table)
    assert list(shares) == ["p_cluster_0", "p_cluster_1"] and shares.index.equals(DAYS)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        assert cli.main(line.split()) == 0, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_none_is_an_answer_and_na_gets_a_notice(run):
    table = pd.DataFrame({"x": X, "pain": np.where(SIDE, "mild", "none"), "area": np.where(SIDE, "NA", "EU")})
    table.assign(area=table["area"].mask(table.index % 10 == 0, "AS")).to_csv("t.csv", index=False)
    out, err = run("cluster t.csv --components 2 --emission auto -o o.csv")
    assert "none 100%" in out and "36 × 'NA'" in err and "--not-missing NA" in err
    assert "NA 90%" in run("cluster t.csv --components 2 --emission auto --not-missing NA -o o.csv").out
    for names in (["none", "mild"], ["a", "A"]):
        table.assign(pain=np.array(names)[SIDE]).to_csv("t.csv", index=False)
        facts = json.loads(run("cluster t.csv --components 2 --known-labels pain --json").out)
        assert facts["known_labels"] == names[::-1] and facts["labels"] == (1 - SIDE).tolist()


def test_levels_that_are_partly_numbers_or_many(run):
    table = pd.DataFrame(
        {"kids": np.resize(["1", "2", "3+"], 100), "town": np.resize([f"t{i}" for i in range(60)], 100)}
    )
    table.assign(x=X).to_csv("t.csv", index=False)
    for options in ("--emission auto --columns kids,town,x", "--emission kids=categorical,town=categorical"):
        run(f"cluster t.csv --components 1 {options} --save m.npz -o o.csv")
        levels = vbem.load("m.npz").categories_
        assert levels["kids"] == ["1", "2", "3+"] and len(levels["town"]) == 60
    table.assign(x=X, kids=1).to_csv("ones.csv", index=False)
    assert "warning" not in run("predict m.npz ones.csv -o o.csv").err


def test_a_covariate_of_text_in_the_commands(run):
    pd.DataFrame({"shop": np.where(SIDE, "b", "a"), "x": X}).to_csv("t.csv", index=False)
    assert "1 cluster in" in run("cluster t.csv --covariates shop --save m.npz -o o.csv --report r.html").out
    logs = [
        json.loads(line)["log_density"]
        for line in run("predict m.npz t.csv --follow --json").out.splitlines()
    ]
    np.testing.assert_allclose(logs, vbem.load("m.npz").score_samples(pd.read_csv("t.csv")))


def test_cells_that_are_not_ours_come_back_untouched(run):
    notes = ["one\r=1+1", *["ok"] * 99]
    table = pd.DataFrame({"pair": np.resize(["3,4", "1,2"], 100), "note": notes, "x": X})
    table.to_parquet("t.parquet")
    table.to_csv("t.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    for source in ("t.csv", "t.parquet"):
        run(f"cluster {source} --components 2 --ignore pair -o o.csv")
        pd.testing.assert_frame_equal(pd.read_csv("o.csv"), table.assign(cluster=SIDE))


def test_a_row_that_looks_like_a_total_stays_in_the_output(run):
    table = pd.DataFrame(
        {"id": np.arange(101), "firm": [*map("f{}".format, range(100)), "Total"], "x": [*X, 1]}
    )
    for last, is_data in [
        (table, True),
        (table[["id"]].assign(x=[*X, X.sum()]), True),
        (table.assign(x=[*X, X.sum()]), False),
    ]:
        last.to_csv("t.csv", index=False)
        run("cluster t.csv --components 2 -o o.csv")
        found = pd.read_csv("o.csv")
        assert len(found) == 101 and found["cluster"].notna().tolist() == [True] * 100 + [is_data]
