"""Written files have the format of their name, keep their permissions, and leave nothing behind."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from vbem.interface.cli import outputs
from vbem.interface.files.atomic import atomic
from vbem.interface.files.csv import text_column

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")

COLUMNS = [
    ("", text_column(["a, b", "é"])),
    ("code", text_column(["007", "12"])),
    ("x", text_column(["-1.5", "NA"])),
    ("x", text_column(["+2", "1e-3"])),
    ("cluster", text_column([0, ""])),
]
OBJECTS = [
    {"x0": "a, b", "code": "007", "x": -1.5, "x_2": 2, "cluster": 0},
    {"x0": "é", "code": "12", "x": None, "x_2": 0.001, "cluster": None},
]


def written(path, columns=COLUMNS):
    outputs.check({"-o": path}, [])
    outputs.write_all({path: lambda temporary: outputs.write_csv(columns, temporary)})
    return path.read_text("utf-8")


def test_the_suffix_names_the_format(tmp_path):
    assert written(tmp_path / "t.txt") == ',code,x,x,cluster\n"a, b",007,-1.5,+2,0\né,12,NA,1e-3,\n'
    assert written(tmp_path / "t.TSV") == "\tcode\tx\tx\tcluster\na, b\t007\t-1.5\t+2\t0\né\t12\tNA\t1e-3\t\n"
    assert json.loads(written(tmp_path / "t.json")) == OBJECTS
    assert list(map(json.loads, written(tmp_path / "t.jsonl").splitlines())) == OBJECTS


def test_formulas_are_escaped_only_for_spreadsheets(tmp_path):
    columns = [("note", text_column(["+A1"]))]
    assert json.loads(written(tmp_path / "t.json", columns)) == [{"note": "+A1"}]
    with pytest.warns(UserWarning, match="apostrophe"):
        assert written(tmp_path / "t.tsv", columns) == "note\n'+A1\n"


@pytest.mark.parametrize("name", ["t.ods", "t.csv.zip", "t.HTML", "t.png"])
def test_a_name_that_promises_another_format_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="would hold CSV"):
        written(tmp_path / name)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    path = tmp_path / "out.csv"
    path.touch()
    path.chmod(mode)
    # A model saves itself atomically, inside the command's own temporary file.
    with atomic(path) as outer, atomic(outer) as inner:
        inner.write_text("new")
        assert inner.stat().st_mode & 0o077 == 0
    assert (path.stat().st_mode & 0o777, path.read_text()) == (mode, "new")


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    written(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_threads_may_write_one_path(tmp_path):
    path, all_have_written = tmp_path / "out", threading.Barrier(4, timeout=60)

    def save(letter):
        with atomic(path) as temporary:
            temporary.write_text(letter * 1000)
            all_have_written.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, "abcd"))
    assert path.read_text() in [letter * 1000 for letter in "abcd"]
    assert os.listdir(tmp_path) == ["out"]


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_in_a_write_leaves_only_the_old_file(tmp_path, name):
    (tmp_path / "out").write_text("old")
    script = f"""
import signal
from vbem.interface.files.atomic import atomic
signal.signal(signal.{name}, signal.SIG_DFL)
with atomic("out") as first, atomic("other") as second:
    first.write_text("new")
    signal.raise_signal(signal.{name})
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (128 + signal.Signals[name], b"")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_a_write_leaves_the_programs_handler_as_it_was(tmp_path, handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with atomic(tmp_path / "out"):
            assert (signal.getsignal(signal.SIGTERM) is handler) == (handler is not signal.SIG_DFL)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)
