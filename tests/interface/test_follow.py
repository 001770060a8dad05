"""`vbem predict --follow` answers each line as it arrives."""

import io
import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vbem
from helpers import simulate
from vbem.interface import cli

FILES = Path(__file__).parent / "model_files" / "version-2"
RECORDED = pd.read_csv(FILES / "hmm.csv")[:20]
TABLE = RECORDED[["a", "b"]]
TEXT = TABLE.to_csv(index=False)

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.fixture
def follow(capsys, monkeypatch):
    def follow(text, *options, model=FILES / "hmm.npz"):
        raw = text.encode() if isinstance(text, str) else text
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(raw)))
        with warnings.catch_warnings(action="always", category=UserWarning):
            return cli.main(["predict", str(model), "-", "--follow", *options]), *capsys.readouterr()

    return follow


def frame(out):
    return pd.read_csv(io.StringIO(out))


def test_a_pipe_gets_each_answer_before_the_next_line_and_may_be_closed():
    command = [sys.executable, "-m", "vbem", "predict", FILES / "hmm.npz", "-", "--follow", "--proba"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        answers = ""
        for line in TEXT.splitlines(keepends=True):
            process.stdin.write(line)
            answers += process.stdout.readline()
        process.stdout.close()
        process.stdin.write("100,0\n")
        assert process.stderr.read() == ""
    result, filtered = frame(answers), vbem.load(FILES / "hmm.npz").filter_proba(TABLE)
    assert list(result) == ["a", "b", "state", "log_density", "p_state_0", "p_state_1", "p_state_2"]
    pd.testing.assert_frame_equal(result[["a", "b"]], TABLE)
    np.testing.assert_allclose(result["log_density"], RECORDED["log_density"], atol=1e-9)
    np.testing.assert_allclose(result.filter(like="p_"), filtered, atol=1e-11)
    np.testing.assert_array_equal(result["state"], filtered.argmax(1))


FORMS = {
    "semicolons and decimal commas": (TABLE.to_csv(index=False, sep=";", decimal=","), ""),
    "tabs, capitals, other columns": (TABLE[["b", "a"]].rename(columns=str.upper).to_csv(sep="\t"), ""),
    "spaces": (TEXT.replace(",", "   "), ""),
    "quoted decimal commas": (TABLE.to_csv(index=False, decimal=","), ""),
    "Windows": ("\ufeff" + TEXT.replace("\n", "\r\n\r\n"), ""),
    "a title": ("Pump 7, March\n\n" + TEXT, ""),
    "no header": (TABLE.to_csv(index=False, header=False, sep=";", decimal=","), ""),
    "no header, with times": ("".join(f"12:00:00,{line}\n" for line in TEXT.split()[1:]), ""),
    "other names": (TEXT.replace("a,b", "p,q"), "--columns p,q"),
    "UTF-16": (TEXT.replace(",", ":").encode("utf-16"), "--encoding utf-16 --separator : --header 1"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_forms_of_a_table(follow, form):
    text, options = FORMS[form]
    status, out, err = follow(text, *options.split())
    assert (status, err) == (0, "")
    np.testing.assert_allclose(frame(out)["log_density"], RECORDED["log_density"], atol=1e-9)


def test_empty_cells_are_missing(follow):
    status, out, err = follow("a,b\n101,\nNA,0.1\n,\n-999,0.2\n99\n", "--missing", "-999")
    rows = pd.DataFrame({"a": [101, None, None, None, 99], "b": [None, 0.1, None, 0.2, None]})
    assert (status, err) == (0, "vbem: warning: Line 6 is short, so its last cells count as missing.\n")
    expected = vbem.load(FILES / "hmm.npz").score_samples(rows)
    np.testing.assert_allclose(frame(out)["log_density"], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"oops,1", "'oops' in column 'a' is not a number"),
        (b"1,2,3", "It has 3 fields, but the table has 2 columns"),
        (b'"1,2', "It has a quotation mark out of place"),
        (b"1,inf", "'inf' in column 'b' is infinite"),
        (b'"1,5",2', "'1,5' in column 'a' is not a number under the decimal mark '.'"),
        (b"\xe9,2", "It is not UTF-8 text"),
        (b"1e200,2", "The data hold infinite or absurdly large values"),
    ],
)
def test_a_bad_line_is_named_and_the_stream_goes_on(follow, line, cause):
    lines = TEXT.encode().splitlines()
    status, out, err = follow(b"\n".join([*lines[:4], line, *lines[4:]]))
    logs = frame(out)["log_density"]
    assert status == 1
    assert f"warning: Line 5 gets no state. {cause}" in err and "1 of its lines could not be used" in err
    assert np.flatnonzero(logs.isna()).tolist() == [3]
    np.testing.assert_allclose(logs.dropna(), RECORDED["log_density"], atol=1e-9)


def test_units_get_no_result_and_a_row_that_begins_with_total_gets_one(follow):
    header, *rows = TABLE.to_csv().splitlines()
    status, out, err = follow("\n".join([header, ",-,-", *rows, "Total,2000,1"]))
    assert status == 0 and "Line 2 is taken for units" in err and "totals" not in err
    *logs, last = frame(out)["log_density"]
    np.testing.assert_allclose(logs, [np.nan, *RECORDED["log_density"]], atol=1e-9)
    assert last < RECORDED["log_density"].min()


def test_a_number_that_reads_two_ways_waits_for_one_that_does_not(follow):
    _, out, err = follow("a;b\n1,234;0\n99,5;0\n1,234;0\n")
    assert "Line 2 gets no state. 1,234 may have decimals or thousands" in err
    assert frame(out)["a"].tolist() == ["1,234", "99.5", "1.234"]


def test_interleaved_sequences_have_a_past_each(follow):
    both = pd.concat([TABLE.assign(unit="=1+1"), TABLE.assign(unit="right")]).sort_index(kind="stable")
    _, out, err = follow(both.to_csv(index=False), "--sequence", "unit")
    np.testing.assert_allclose(frame(out)["log_density"], RECORDED["log_density"].repeat(2), atol=1e-9)
    assert frame(out)["unit"][0] == "'=1+1" and err.count("apostrophe") == 1


def test_groups_of_components_that_were_fitted_to_an_array(follow, tmp_path):
    rows = simulate(0)[0]
    (model := vbem.Clusters(2).fit(rows)).save(tmp_path / "m.npz")
    table = pd.DataFrame(rows, columns=["p", "q"]).assign(note="text")
    result = frame(follow(table.to_csv(index=False), "--proba", model=tmp_path / "m.npz")[1])
    assert model.mixture_.n_components_ == 3
    np.testing.assert_allclose(result.filter(like="p_cluster"), model.predict_proba(rows), atol=1e-11)


def test_json_lines_from_a_mixture(follow):
    recorded = pd.read_csv(FILES / "spherical.csv")
    out = follow(recorded.to_csv(index=False) + ",,,,\n", "--json", model=FILES / "spherical.npz")[1]
    *answers, empty = map(json.loads, out.splitlines())
    assert [answer["cluster"] for answer in answers] == recorded["label"].tolist()
    assert [each["probabilities"][0] for each in answers] == pytest.approx(
        recorded["first_membership"].tolist(), abs=1e-9
    )
    assert empty == {"line": 62, "cluster": None, "log_density": None, "probabilities": None}


@pytest.mark.parametrize(
    ("text", "options", "model", "message"),
    [
        ("a,c\n1,2\n", "", "hmm", "lacks the model's b. It has: a, c"),
        ("a,c\n", "", "hmm", "lacks the model's b"),
        ("1,2,3\n", "", "hmm", "gives x0, x1, x2"),
        ("", "", "hmm", "it has no rows"),
        (TEXT.encode("utf-16"), "", "hmm", "name its --encoding"),
        (TEXT, "--encoding nope", "hmm", "not the name of an encoding"),
        (TEXT, "--sequence unit", "hmm", "has no column 'unit'"),
        (TEXT, "-o out.csv", "hmm", "takes no -o"),
    ],
    ids=range(8),
)
def test_what_cannot_be_followed_is_refused(follow, text, options, model, message):
    status, out, err = follow(text, *options.split(), model=FILES / f"{model}.npz")
    assert (status, out) == (1, "")
    assert message in err and err.count("\n") == 1


def test_regimes_are_followed_as_their_monitor_follows_them(follow):
    model = vbem.load(FILES / "regimes.npz")
    table = pd.read_csv(FILES / "regimes.csv")[list(model.feature_names_in_)][:40]
    status, out, _ = follow(table.to_csv(index=False), model=FILES / "regimes.npz")
    monitor = model.monitor()
    assert status == 0
    assert frame(out)["regime"].tolist() == [monitor.update(row)[0].argmax() for row in table.to_numpy()]
