"""However a table was saved, it gives the clean file's numbers or a message that names the cause."""

import io
import re
import sys
import warnings
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest

from vbem.interface.files import csv, formats
from vbem.interface.files.features import select
from vbem.interface.files.table import Dialect, read_table

CLEAN = """name,length,mass
Ann,39.1,3750
Bo Li,-1.5,13800
Cy,40.25,NA
Di,0.5,950
Ed,36.7,3650
Flo,7,3400
"""
FRAME = pd.read_csv(io.StringIO(CLEAN))
VALUES = FRAME[["length", "mass"]]
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **dialect):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Dialect(**dialect))

    return read


@pytest.fixture(autouse=True)
def no_stray_warnings():
    with warnings.catch_warnings(action="error", category=UserWarning):
        yield


def written(table):
    stream = io.StringIO()
    csv.write(csv.passed_through(table, ["length", "mass", "x"]), stream)
    return stream.getvalue()


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book.save)


SAME_TEXT = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace("Bo Li", '"Bo Li"').replace(",", "   ").replace("\n", " \n  "),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": "".join(
        '"' + line.replace(";", '","') + '"\n' for line in EUROPEAN.splitlines()
    ),
    "thousands commas": CLEAN.replace("13800", '"13,800"'),
    "thousands points": EUROPEAN.replace("13800", "13.800"),
    "thousands spaces": EUROPEAN.replace("13800", "13\u00a0800"),
    "typographic minus": CLEAN.replace("-", "−"),
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Survey of 2024\n" + CLEAN,
    "title with a comma": "Birds, 2024\n\n" + EUROPEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "export details": "Station,12,\nRows,6,\n\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "group names": "Who,Measures,\n" + CLEAN,
    "comments": "# made by a script\n# " + CLEAN,
    "blank lines": "\n" + CLEAN.replace("Cy", "\n   \nCy") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "space after separators": CLEAN.replace(",", ", "),
}


@pytest.mark.parametrize("content", SAME_TEXT.values(), ids=SAME_TEXT)
def test_text_gives_the_clean_numbers_and_comes_back_clean(read, content):
    table = read(content)
    pd.testing.assert_frame_equal(select(table).values, VALUES)
    assert written(table) == CLEAN


@pytest.mark.parametrize("word", ["", " ", "NaN", "n/a", "#N/A", "NULL", "None", "?", "-", ".", "<NA>"])
def test_spellings_of_a_missing_value(read, word):
    pd.testing.assert_frame_equal(select(read(CLEAN.replace("NA", word))).values, VALUES)


def test_more_spellings_can_be_given(read):
    for word, option in [("lost", "Lost"), ("-999.0", "-999"), ("-Infinity", "inf")]:
        pd.testing.assert_frame_equal(
            select(read(CLEAN.replace("NA", word), missing=[option])).values, VALUES
        )


BINARY = {
    "xlsx": lambda file: FRAME.to_excel(file, index=False),
    "xlsx with margins": lambda file: FRAME.to_excel(file, index=False, startrow=3, startcol=2),
    "xlsx with an index": FRAME.to_excel,
    "parquet": FRAME.to_parquet,
    "parquet with an index": FRAME.set_index("name").to_parquet,
    "structured npy": lambda file: np.save(file, VALUES.to_records(index=False)),
}


@pytest.mark.parametrize("save", BINARY.values(), ids=BINARY)
def test_binary_formats_are_told_by_their_content(read, save):
    pd.testing.assert_frame_equal(select(read(saved(save))).values, VALUES)


@pytest.mark.parametrize("shape", [(50,), (50, 3)])
@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
def test_npy_keeps_every_bit(read, shape, dtype):
    array = np.random.default_rng(0).normal(size=shape) * 1e-7
    table = read(saved(lambda file: np.save(file, array.astype(dtype))))
    np.testing.assert_array_equal(select(table).values, array.reshape(50, -1))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(EUROPEAN.encode())))
    pd.testing.assert_frame_equal(select(read_table(Path("-"), Dialect())).values, VALUES)


def test_sheets(read):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    for name, factor in [("May", 1), ("June", 2)]:
        sheet = book.create_sheet(name)
        for row in [["x"], [1.234 * factor], [7 * factor]]:
            sheet.append(row)
    content = saved(book.save)
    with pytest.warns(UserWarning, match="Sheet May is read.*June"):
        assert select(read(content)).values["x"].tolist() == [1.234, 7]
    assert select(read(content, sheet="june")).values["x"].tolist() == [2.468, 14]
    with pytest.raises(ValueError, match=r"no sheet 'July'.*May, June"):
        read(content, sheet="July")


def test_text_among_stored_numbers_has_the_decimal_mark_of_the_other_text(read):
    rows = [814, "2.548,69", 1.521], ["1.521", 3.125, 2.75], [9.125, "17,5", 8]
    expected = [[814, 2548.69, 1.521], [1521, 3.125, 2.75], [9.125, 17.5, 8]]
    for options in ({}, {"decimal": ","}):
        table = read(workbook(["length", "mass", "x"], *rows), **options)
        assert select(table).values.to_numpy().tolist() == expected
        assert pd.read_csv(io.StringIO(written(table))).to_numpy().tolist() == expected
    parquet = saved(pd.DataFrame({"a": ["814", "1.521"], "b": ["2.548,69", "3"], "c": [1.521, 2]}).to_parquet)
    assert select(read(parquet)).values.to_numpy().tolist() == [[814, 2548.69, 1.521], [1521, 3, 2]]


def with_results(content, result):
    """The workbook as a program saves it that stores this with each formula."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"><f>(.*?)</f><v ?(/>|></v>)", result, old.read(name)))
    return buffer.getvalue()


def test_formulas_give_their_stored_values_or_a_message(read):
    content = workbook(["a", "b"], [1.5, 2], [7, "=A3+1"], [3, 5])
    assert select(read(with_results(content, rb"><f>\1</f><v>8</v>"))).values["b"].tolist() == [2, 8, 5]
    blank = with_results(content, rb' t="str"><f>\1</f><v></v>')
    np.testing.assert_array_equal(select(read(blank)).values["b"], [2, np.nan, 5])
    with pytest.warns(UserWarning, match="or all have 0: 1, from cell B3"):
        read(with_results(content, rb"><f>\1</f><v>0</v>"))
    with pytest.warns(UserWarning, match="no stored value.*from cell B3"):
        table = read(content)
    with pytest.raises(ValueError, match=r"'=A3\+1' in column 'b'.*is a formula with no value"):
        select(table)
    assert list(select(table, ignore=["b"]).values) == ["a"]


def test_a_comma_that_may_separate_or_be_decimal_is_announced(read):
    content = "30,88\n24,26\n"
    with pytest.warns(UserWarning, match="30,88 are split at the comma.*--decimal"):
        assert select(read(content)).values.to_numpy().tolist() == [[30, 88], [24, 26]]
    assert select(read(content, decimal=",")).values.to_numpy().tolist() == [[30.88], [24.26]]
    assert select(read(content, separator=",")).values.to_numpy().tolist() == [[30, 88], [24, 26]]


@pytest.mark.parametrize("header", [True, False])
def test_old_faithful_in_any_order(read, shared, header):
    frame = pd.read_csv(shared / "series" / "faithful.csv")
    for seed in range(10):
        rows = frame.sample(frac=1, random_state=seed) if seed else frame
        np.testing.assert_array_equal(select(read(rows.to_csv(index=False, header=header))).values, rows)


@pytest.mark.parametrize(
    ("content", "lines", "expected"),
    [
        ("x\n1.5\n\n3\n \n\n2\n\n", "3, 5, 6", [1.5, np.nan, 3, np.nan, np.nan, 2]),
        ("Flow\n\nx\n\n1,5\n3\n", "4", [np.nan, 1.5, 3]),
        ("\n1.5\n3\n\n2\n", "4", [1.5, 3, np.nan, 2]),
    ],
)
def test_blank_lines_keep_their_place_in_a_single_column(read, content, lines, expected):
    with pytest.warns(UserWarning, match=f"count as missing values: {lines}[.]"):
        np.testing.assert_array_equal(select(read(content)).values.iloc[:, 0], expected)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("kind", ["counts", "rare counts", "prices", "returns"])
def test_unmarked_totals_are_skipped_and_rows_of_data_are_not(read, kind, width):
    rng = np.random.default_rng(2)
    for _ in range(20):
        values = {
            "counts": rng.poisson(3, (200, width)),
            "rare counts": rng.poisson(0.08, (200, width)),
            "prices": rng.lognormal(3, 1, (200, width)).round(2),
            "returns": rng.normal(0, 1, (200, width)).round(5),
        }[kind]
        frame = pd.DataFrame(values).add_prefix("v")
        assert len(read(frame.to_csv(index=False))) == 200
        frame.loc[200] = frame.sum()
        with pytest.warns(UserWarning, match="Line 202 is taken for totals"):
            assert len(read(frame.to_csv(index=False))) == 200


def test_encodings(read):
    text = CLEAN.replace("Ann", "Señor Müller")
    assert written(read(text)) == text
    with pytest.warns(UserWarning, match="cp1252; --encoding"):
        assert written(read(text.encode("cp1252"))) == text
    russian = CLEAN.replace("Ann", "Анна")
    assert written(read(russian.encode("cp1251"), encoding="cp1251")) == russian


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("title", ["", "Survey\n", "A survey of birds\n\n"])
def test_no_header(read, separator, title):
    table = read(title + VALUES.to_csv(sep=separator, header=False, index=False, na_rep="NA"))
    assert table.names == ["x0", "x1"]
    np.testing.assert_array_equal(select(table).values, VALUES)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("pace\n30,88\n24,2\n18\n7,05\n", {"pace": [30.88, 24.2, 18, 7.05]}),
        ("pace\n30,88\n24,26\n18,46\n", {"pace": [30.88, 24.26, 18.46]}),
        ("a,b\n30,88\n24,26\n", {"a": [30, 24], "b": [88, 26]}),
        ("10,38\n9,05\n11,20\n", {"x0": [10.38, 9.05, 11.2]}),
        ("10,38\n9\n11,2\n-4,7\n", {"x0": [10.38, 9, 11.2, -4.7]}),
        ("10,38\n9,-5\n", {"x0": [10, 9], "x1": [38, -5]}),
        ("3.6,79\n1.8,54\n3.333,74\n4.533,85\n", {"x0": [3.6, 1.8, 3.333, 4.533], "x1": [79, 54, 74, 85]}),
        ("3.6,79\n3.333,74\n4.533,85\n", {"x0": [3.6, 3.333, 4.533], "x1": [79, 74, 85]}),
        ("a b\n3,6 79\n1,8 54\n", {"a": [3.6, 1.8], "b": [79, 54]}),
        ("# a b\n1.0e+00 2.5e-01\n3.0e+00 5.0e-01\n", {"a": [1, 3], "b": [0.25, 0.5]}),
        ('"a" "b"\n"1" 3.6 79\n"2" 1.8 54\n', {"a": [3.6, 1.8], "b": [79, 54]}),
        ("the room,x\nRoom 1234,1.5\nRoom 5678,2\n", {"x": [1.5, 2]}),
        ("a,b\nNA,NA\n,4\n1,2\n3,5\n", {"a": [np.nan, np.nan, 1, 3], "b": [np.nan, 4, 2, 5]}),
        ("Survey,\n,\n1.5,2\n3,5\n", {"x0": [1.5, 3], "x1": [2, 5]}),
        ("NA,4\n1,2\n3,5\n", {"x0": [np.nan, 1, 3], "x1": [4, 2, 5]}),
        ('a\n1\n""\n3\n\n\n', {"a": [1, np.nan, 3]}),
        ("a\r\r\n1\r\r\n3\r\r\n2\r\r\n", {"a": [1, 3, 2]}),
        ("a,a\n1,2\n3,5\n", {"a": [1, 3], "a_2": [2, 5]}),
        ("a\nNA\nNA\nNA\n3,5\n7,1\n", {"a": [np.nan, np.nan, np.nan, 3.5, 7.1]}),
        ("skill,a\naverage,1\ngood,5\naverage,2\n", {"a": [1, 5, 2]}),
        ("a,b\n1.5,7\n", {"a": [1.5], "b": [7]}),
        ("a,\n1,\n3,\n", {"a": [1, 3]}),
        ("Na,K\n1,2\n3,5\n", {"Na": [1, 3], "K": [2, 5]}),
    ],
)
def test_narrow_tables(read, content, expected):
    pd.testing.assert_frame_equal(select(read(content)).values, pd.DataFrame(expected, dtype=float))


@pytest.mark.parametrize(
    ("content", "warning", "names"),
    [
        (f"{HEADER}\n,(mm),(g)\n{BODY}", r"Line 2 \(\(mm\), \(g\)\) is taken for units", ["length", "mass"]),
        (f"{HEADER}\n,mm,g\n{BODY}", r"Line 2 \(mm, g\) is taken for units", ["length", "mass"]),
        (f"{HEADER}\n,-,$\n{BODY}", r"Line 2 \(-, \$\) is taken for units", ["length", "mass"]),
        (f"{HEADER}\n,-,-\n{BODY}", "Line 2 .* is taken for units", ["length", "mass"]),
        (f"{CLEAN}Summe,122.05,25550\n,,\nQuelle: Amt,,\n", "Lines 8 to 10 are", ["length", "mass"]),
        (f"{HEADER}\n,,stone\n{BODY}", "Line 2 .* is taken for units", ["length", "mass"]),
        (f"{HEADER}\n,inches,ounces\n{BODY}", "Line 2 .* is taken for units", ["length", "mass"]),
        (f"{HEADER}\ntext,,kg\n{BODY}", "Line 2 .* is taken for units", ["length", "mass"]),
        (f"{CLEAN}Summe,122.05,25550\n", "Line 8 is taken for totals", ["length", "mass"]),
        (f"{CLEAN}合計,,25550\n", "Line 8 is taken for totals", ["length", "mass"]),
        (f"{CLEAN},122.1,25550\n", "Line 8 is taken for totals", ["length", "mass"]),
        (f"{EUROPEAN}Mittel;20,34;5.110\n", "Line 8 is taken for totals", ["length", "mass"]),
        (f"{CLEAN},,\nSuma,122.05,25550\nMedia,20.34,5110\n", "Lines 8 to 10 are", ["length", "mass"]),
        (f"{HEADER}\nAlle,122.05,25550\n{BODY}", "Line 2 is taken for totals", ["length", "mass"]),
        (f"Birds,Palmer,Antarctica\n{CLEAN}", "both look like a header", ["length", "mass"]),
        (f"{CLEAN}Total,122.05,25550\n", "Line 8 is taken for totals", ["length", "mass"]),
        (f"{CLEAN},,\n,,\n", "empty rows at the end, from line 8", ["length", "mass"]),
        (CLEAN.replace(",NA", ""), "lines are short: 4", ["length", "mass"]),
        (f"name,2019,2020\n{BODY}", "Line 1 is read as the header", ["2019", "2020"]),
        (VALUES.set_axis([0, 1], axis=1).to_csv(), "Line 1 is read as the header", ["0", "1"]),
    ],
)
def test_a_guess_is_announced(read, content, warning, names):
    with pytest.warns(UserWarning, match=warning):
        table = read(content)
    pd.testing.assert_frame_equal(select(table).values, VALUES.set_axis(names, axis=1))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("40.25", "oops"), r"'oops' in column 'length', row 3 \(line 4\), is not a number"),
        (CLEAN.replace("39.1", "oops"), r"'oops' in column 'length', row 1 \(line 2\)"),
        (BODY.replace("39.1", "oops"), r"'oops' in column 'x1', row 1 \(line 1\).*--header"),
        ("x\noops\n1\n2\n", "lines 1 and 2 .oops. both look like a header"),
        ("name,x\nAnn,oops\nBo,1\nCy,2\n", "lines 1 and 2 .oops. both look like a header.*--header"),
        (CLEAN.replace("0.5", '"0,5"'), "'0,5' in column 'length'"),
        (CLEAN.replace("950", "-Inf"), r"'-Inf' in column 'mass', row 4 \(line 5\), is infinite"),
        (CLEAN.replace("950", "1e999"), "is infinite"),
        (CLEAN.replace("950", "950,1"), "line 5 has 4 fields"),
        (CLEAN.replace("Cy", '"Cy'), "line 4 has a quotation mark"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n2 1 0\n", "line 3 has 2 fields"),
        ("a,b\n3,6,79\n1,8,54\n", "line 1 has 2 fields, but the rows below have 3"),
        ("a;b\n1,234;5\n950;6\n", "'1,234' in column 'a'.*--decimal"),
        ("a;b\n1.234;5\n950;6\n", "'1.234' in column 'a'.*--decimal"),
        ("a\tb\n1.234\t5\n950\t6\n", "'1.234' in column 'a'.*--decimal"),
        ("a\n1.234\n950\n", "'1.234' in column 'a'.*--decimal"),
        (workbook(["a"], [814], ["1.521"]), "'1.521' in column 'a'.*--decimal"),
        (workbook(["a"], [814.5], ["1,521"]), "'1,521' in column 'a'.*--decimal"),
        ("a,b\nx,y\nz,w\n", r"no column of numbers to model: a \(text\), b \(text\)"),
        ("", "is empty"),
        (HEADER, "has no rows"),
        (b"PK\x03\x04 and no more", "cannot be read as an xlsx workbook"),
        (saved(FRAME.to_parquet)[:-20], "cannot be read as Parquet"),
        (saved(lambda file: np.save(file, np.array([{}]))), "cannot be read as an npy array"),
        (saved(lambda file: np.save(file, np.ones((2, 2, 2)))), r"shape \(2, 2, 2\)"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as xlsx"),
        (np.random.default_rng(0).bytes(2000), "not text"),
        (",".join(["1.5"] * 20_000), "20,000 columns"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[-30:],
)
def test_a_message_names_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=f"table.csv.*{cause}"):
        select(read(content))


def test_options_settle_what_is_ambiguous(read):
    assert select(read("a;b\n1,234;5\n950;6\n", decimal=",")).values["a"].tolist() == [1.234, 950]
    assert select(read("a;b\n1,234;5\n950;6\n", decimal=".")).values["a"].tolist() == [1234, 950]
    assert read("400,415\n1,2\n3,5\n", header=1).names == ["400", "415"]
    assert len(read("0,1\n1.5,2\n3.5,5\n", header=0)) == 3
    assert read("a:b\n1:2\n", separator=":").names == ["a", "b"]
    assert list(select(read(CLEAN.replace("40.25", "oops")), ignore=["length"]).values) == ["mass"]


def test_a_stray_word_far_down_is_found(read):
    values = np.random.default_rng(0).normal(size=(300_000, 1)).round(3).astype(str)
    values[-2] = "err"
    with pytest.raises(ValueError, match=r"'err' in column 'x', row 299999 \(line 300000\)"):
        select(read("x\n" + "\n".join(values[:, 0])))


def test_what_cannot_fit_in_memory_is_refused(read, monkeypatch):
    zeros = saved(pd.DataFrame({"x": np.zeros(100_000)}).to_parquet)
    monkeypatch.setattr(formats, "memory", lambda: 100_000)
    assert len(read(CLEAN)) == 6
    for content in (CLEAN * 200, zeros):
        with pytest.raises(MemoryError, match="Reduce its rows or columns"):
            read(content)


RNG = np.random.default_rng(1)
NOISE = RNG.normal(size=40).round(3)
DAYS = pd.date_range("2024-01-01", periods=700)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", np.arange(40), "a counter"),
        ("n", np.tile(np.arange(1, 11), 4), "a counter"),
        ("n", RNG.permutation(40) + 100, "a counter"),
        ("n", np.repeat(np.arange(4), 10), "a counter"),
        ("n", (np.arange(40) / 30).round(3), "evenly spaced"),
        ("n", 1.7e12 + RNG.integers(1, 9000, 40).cumsum(), "a time stamp"),
        ("Time (s)", RNG.random(40).cumsum(), "a time stamp"),
        ("Date", 45000 + RNG.integers(0, 900, 40), "a time stamp"),
        ("CustomerID", RNG.integers(1, 10**6, 40), "an identifier"),
        ("label", RNG.integers(0, 3, 40), "labels"),
        ("cluster", RNG.integers(0, 3, 40), "an earlier result"),
        ("p_state_2_0", RNG.random(40), "an earlier result"),
        ("n", np.full(40, 2.5), "constant"),
        ("when", pd.date_range("2024-01-01", periods=40), "text"),
        ("userid", RNG.permutation(10**6)[:40], "an identifier"),
        ("CUSTOMERID", RNG.permutation(10**6)[:40], "an identifier"),
        ("zip", RNG.choice([2134, 10001, 94103], 40), "an identifier"),
        ("Postal Code", RNG.integers(10**4, 10**5, 40), "an identifier"),
        ("n", RNG.choice(DAYS.strftime("%Y%m%d"), 40), "a time stamp"),
        ("n", RNG.choice(DAYS.strftime("%d%m%Y"), 40), "a time stamp"),
        ("n", RNG.choice(DAYS.strftime("%Y%m%d1530"), 40), "a time stamp"),
        ("month", RNG.choice(DAYS.strftime("%Y%m"), 40), "a time stamp"),
        ("signup_time", RNG.integers(1.6e9, 1.7e9, 40), "a time stamp"),
        ("host", [f"192.168.{a}.{b}" for a, b in RNG.integers(100, 256, (40, 2))], "text"),
        ("host", [f"192.168.{a}.{b}" for a, b in RNG.integers(80, 256, (40, 2))], "text"),
        ("uv_index", RNG.integers(0, 12, 40), None),
        ("air_quality_index", RNG.integers(20, 90, 40), None),
        ("sales_to_date", RNG.integers(20_000, 50_000, 40), None),
        ("amount_paid", RNG.permutation(10**6)[:40], None),
        ("platinum", RNG.permutation(2000)[:40], None),
        ("votes_candidate", RNG.integers(20_000, 50_000, 40), None),
        ("number_of_rooms", RNG.integers(1, 9, 40), None),
        ("state", RNG.random(40), None),
        ("Id", RNG.random(40), None),
        ("reaction time", RNG.random(40), None),
        ("acid", RNG.integers(0, 9, 40), None),
        ("n", np.tile(np.repeat([0, 1], 10), 2), None),
    ],
)
def test_bookkeeping_is_left_out_unless_named(read, name, values, reason):
    table = read(pd.DataFrame({name: values, "x": NOISE}).to_csv(index=False))
    assert select(table).left_out.get(name) == reason
    if reason != "text":
        assert list(select(table, [f"X,{name.upper()}"]).values) == ["x", name]


@pytest.mark.parametrize(
    ("name", "values", "warning", "is_modelled"),
    [
        ("customer_no", RNG.permutation(10**6)[:40], "seems to be an identifier.*--columns", False),
        ("Order #", RNG.choice([50123, 50877, 61002], 40), "seems to be an identifier", False),
        ("store_id", RNG.integers(1, 6, 40), "seems to be an identifier", False),
        ("T", np.cumsum(RNG.random(40) - 0.15), "seems to be a time stamp", False),
        ("n", np.repeat([0, 1], 20), "seems to be a counter", False),
        ("copy_number", RNG.integers(0, 5, 40), "may be an identifier.*--ignore", True),
        ("price_index", RNG.permutation(900)[:40], "may be an identifier", True),
        ("date", RNG.normal(size=40), "may be a time stamp", True),
        ("sales_to_date", RNG.integers(1, 900, 40).cumsum(), "only rises", True),
        ("steps_per_day", RNG.integers(1, 900, 40).cumsum(), "only rises", True),
    ],
)
def test_a_doubt_about_a_column_is_announced(read, name, values, warning, is_modelled):
    table = read(pd.DataFrame({name: values, "x": NOISE}).to_csv(index=False))
    with pytest.warns(UserWarning, match=f"{name!r} .*{warning}"):
        assert (name in select(table).values) == is_modelled
    assert list(select(table, [name]).values) == [name]


def test_rare_counts_are_modelled(read):
    counts = pd.DataFrame(np.random.default_rng(0).poisson(0.08, (200, 50))).add_prefix("claims_")
    np.testing.assert_array_equal(select(read(counts.to_csv(index=False))).values, counts)


def test_addresses_say_nothing_of_the_decimal_mark(read):
    table = read("host,x\n192.168.119.181,1.521\n192.168.200.101,2.250\n")
    assert select(table).values.to_dict("list") == {"x": [1.521, 2.25]}
    assert select(read("x\n1.521.300.100\n2.250.000.900\n")).values["x"].tolist() == [1521300100, 2250000900]


def test_sorted_measurements_are_modelled_with_a_warning(read):
    with pytest.warns(UserWarning, match="'x' only rises"):
        assert list(select(read(pd.DataFrame({"x": np.sort(NOISE)}).to_csv(index=False))).values) == ["x"]


def test_numbers_with_units_are_not_dropped_silently(read):
    with pytest.warns(UserWarning, match="'length' is left out: its numbers have units"):
        assert list(select(read("length,x\n3.5 mm,1\n4 mm,5\n")).values) == ["x"]


def test_interleaved_sequences_are_grouped_in_their_order(read):
    features = select(read("who,x\nb,1.5\na,7\n,\nb ,2\na,9\nb,4\n"), sequence="WHO")
    assert (features.sequences, features.lengths.tolist()) == (["b", "a"], [3, 3])
    assert features.rows.tolist() == [0, 3, 5, 1, 2, 4]
    with pytest.raises(ValueError, match=r"row 2 \(line 3\) has nothing in column 'who'"):
        select(read("who,x\nb,1.5\n,7\n"), sequence="who")


def test_cells_come_back_as_they_were(read):
    text = ',code,note,x\n0,007,"a, ""b""",-1.50\n1,1e3,"two\nlines",+2\n'
    text += "2,123 456 789 012,@ann,NA\n3,08,-,-1e-5\n"
    assert written(read(text)) == text


@pytest.mark.parametrize(
    "text", ["-", "--", "@ann", "-5%", "-$3.50", "+44 20 7946", "-3.5 mm", "-Inf", "a=b"]
)
def test_text_that_computes_nothing_is_unchanged(read, text):
    content = f"note,x\n{text},1.5\nb,2\nc,3\n"
    assert written(read(content)) == content


@pytest.mark.parametrize(
    "formula",
    [
        "+A1",
        "-A1",
        "@A1",
        "-$B$2",
        "--rate",
        "+1:2",
        "=1+1",
        "=A1",
        "@SUM(A1)",
        "+cmd|' /C calc'!A0",
        "-2+3",
        "\t=1",
    ],
)
def test_text_cannot_run_in_a_spreadsheet(read, formula):
    with pytest.warns(UserWarning, match="leading apostrophe: 2"):
        text = written(read(f'"{formula}",x\n"{formula}",-1.5\nb,2\nc,3\n', header=1, separator=","))
    assert text == f"'{formula.strip()},x\n'{formula},-1.5\nb,2\nc,3\n"
