"""`vbem cluster`, `segment` and `predict` as users run them."""

import io
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vbem
from helpers import hamming, simulate
from vbem.interface import cli
from vbem.interface.cli import labelling

X, TRUTH = simulate(0)
FRAME = pd.DataFrame(X.round(4), columns=["a", "b"])


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder that holds t.csv, and returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)

    def run(line):
        with warnings.catch_warnings(action="always", category=UserWarning):
            return cli.main(line.split()), *capsys.readouterr()

    return run


def test_cluster_keeps_every_row_and_column(run):
    table = FRAME.assign(note="x, y", cluster=7, n=range(len(X)))
    table.loc[[5, 9], ["a", "b"]] = np.nan
    table.to_csv("t.csv", index=False)
    status, out, err = run("cluster t.csv --components 3 --proba -o out.csv")
    result = pd.read_csv("out.csv")
    assert status == 0
    assert err == "vbem: warning: The table has a column 'cluster', so the new one is 'cluster_2'.\n"
    pd.testing.assert_frame_equal(result[list(table)], table)
    assert np.flatnonzero(result["cluster_2"].isna()).tolist() == [5, 9]
    result = result.dropna()
    assert hamming(TRUTH[result.index], result["cluster_2"]) == 0
    np.testing.assert_array_equal(result.filter(like="p_").to_numpy().argmax(1), result["cluster_2"])
    np.testing.assert_allclose(result.filter(like="p_").sum(axis=1), 1, atol=1e-9)
    for fact in ("3 clusters in 240 rows", "used: a, b\n", "n (a counter)", "no value, left blank: 6, 10"):
        assert fact in out


def test_standard_output_holds_only_the_result(run):
    _, out, err = run("cluster t.csv --components 3")
    labels = pd.read_csv(io.StringIO(out))["cluster"].tolist()
    assert "3 clusters" in err and "\x1b" not in err
    assert run("cluster t.csv --components 3 --quiet") == (0, out, "")
    facts, model = json.loads(run("cluster t.csv --components 3 --json")[1]), vbem.GMM(3).fit(FRAME)
    assert facts["labels"] == labels == model.labels_.tolist()
    assert (facts["n_clusters"], facts["elbo"]) == (3, pytest.approx(model.elbo_))


def test_predict_finds_its_columns_by_name(run):
    expected = pd.read_csv(io.StringIO(run("cluster t.csv --components 3 --save m.npz --plot p.SVG")[1]))
    assert "<svg" in Path("p.SVG").read_text()
    FRAME.assign(other=X[:, 0] * 2)[["other", "b", "a"]].rename(columns=str.upper).to_csv("u.csv", sep=";")
    FRAME.to_csv("bare.csv", header=False, index=False)
    FRAME.set_axis(["p", "q"], axis=1).to_csv("renamed.csv", index=False)
    for table in ("u.csv", "bare.csv", "renamed.csv --columns p,q"):
        assert json.loads(run(f"predict m.npz {table} --json")[1])["labels"] == expected["cluster"].tolist()
    assert "lacks the model's a, b" in run("predict m.npz renamed.csv")[2]
    assert "List as many" in run("predict m.npz renamed.csv --columns p")[2]
    assert "is an input" in run("predict m.npz t.csv --plot m.npz")[2]


def test_segment_takes_interleaved_sequences(run):
    order = np.arange(240).reshape(2, -1).T.ravel()
    FRAME.assign(who=np.repeat(["left", "right"], 120)).iloc[order].to_csv("t.csv", index=False)
    status, out, _ = run("segment t.csv --states 3 --sequence who -o out.csv --segments s.csv --save m.npz")
    model = vbem.HMM(3).fit(FRAME, lengths=[120, 120])
    assert status == 0 and "3 states in 240 rows (2 sequences" in out
    np.testing.assert_array_equal(pd.read_csv("out.csv")["state"], model.labels_[order])
    assert vbem.load("m.npz").elbo_ == pytest.approx(model.elbo_)
    pd.testing.assert_frame_equal(
        pd.read_csv("s.csv"),
        model.segments().assign(sequence=lambda s: np.array(["left", "right"])[s.sequence]),
    )
    assert run("predict m.npz t.csv --sequence who")[1] == Path("out.csv").read_text()


def test_segment_with_no_options_labels_a_row_with_no_value(run):
    FRAME.drop(index=100).reindex(FRAME.index).to_csv("t.csv", index=False)
    _, out, err = run("segment t.csv")
    assert hamming(TRUTH, pd.read_csv(io.StringIO(out))["state"]) == 0
    assert "1 row with no value, labelled from the rows around: 101" in err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("segment t.csv", vbem.IHMM()),
        ("segment t.csv --max-states 30 --ar-order 0 --seed 4", vbem.IHMM(30, ar_order=0, random_state=4)),
        (
            "segment t.csv --states 2 --min-duration 5 --ar-order AUTO",
            vbem.HMM(2, min_duration=5, ar_order="auto"),
        ),
        ("cluster t.csv --class-covariates a", vbem.GMM(class_covariates=["a"])),
        ("segment t.csv --transitions 0-1", vbem.HMM(2, transitions=[[True, True], [False, True]])),
        ("segment t.csv --continuous-time --time a", vbem.HMM(continuous_time=True)),
        (
            "segment t.csv --no-random-effects --background yes",
            vbem.IHMM(random_effects=False, background=True),
        ),
        ("cluster t.csv", vbem.GMM()),
        ("cluster t.csv --method ML --covariance diag", vbem.GMM(method="ml", covariance_type="diag")),
        ("cluster t.csv --max-components 5", vbem.GMM(max_components=5)),
        (
            "cluster t.csv --weight-prior sticks --n-init 3 --max-iter 50 --tol 0 --dtype float32",
            vbem.GMM(weight_prior="sticks", n_init=3, max_iter=50, tol=0.0, dtype="float32"),
        ),
        (
            "segment t.csv --stickiness 0 --shared-weights --n-init 3 --max-iter 50 --tol 0 --dtype float32",
            vbem.IHMM(stickiness=0.0, shared_weights=True, n_init=3, max_iter=50, tol=0.0, dtype="float32"),
        ),
        ("segment t.csv --states 3 --stickiness AUTO", vbem.HMM(3, stickiness="auto")),
        (
            "segment t.csv --n-mix 2 --max-states 5 --stickiness 1e3",
            vbem.HMM(n_mix=2, max_states=5, stickiness=1e3),
        ),
        ("segment t.csv --blocks --min-duration 5", vbem.HMM(blocks=True, min_duration=5)),
    ],
)
def test_flags_name_the_estimator(run, monkeypatch, line, expected):
    def describe(model, *_):
        raise ValueError(repr(model))

    monkeypatch.setattr(labelling, "fit", describe)
    assert run(f"{line} --quiet")[2] == f"vbem: error: {' '.join(repr(expected).split())}\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("cluster absent.csv", "absent.csv: No such file"),
        ("cluster .", "directory"),
        ("cluster t.csv --components 0", "--components"),
        ("cluster t.csv --components 2 --max-components 3", "only one"),
        ("cluster t.csv --method em", "--method"),
        ("cluster t.csv --colums a", "--columns"),
        ("cluster t.csv --columns c", "no column 'c'. It has: a, b"),
        ("cluster t.csv --ignore a --ignore b", "no column of numbers"),
        ("cluster t.csv --components 100000000", "Reduce the number of states"),
        ("cluster t.csv -o ./t.csv", "is an input"),
        ("cluster link.csv --save t.csv", "is an input"),
        ("cluster t.csv -o x.csv --save x.csv", "also given to -o"),
        ("cluster t.csv -o nowhere/x.csv", "does not exist"),
        ("cluster t.csv -o x.xlsx", "would hold CSV"),
        ("cluster t.csv -o x.csv --plot x.doc", ".png"),
        ("segment t.csv --ar-order -1", "--ar-order"),
        ("predict t.csv t.csv", "not a vbem model file"),
        ("clutser t.csv", "No such command"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(run, line, cause):
    os.link("t.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(line)
    assert status != 0 and out == "" and err.count("\n") == 1 and cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "vbem: interrupted\n"),
        (OSError(28, "No space left on device"), 1, "vbem: error: No space left on device.\n"),
        (ModuleNotFoundError(name="dask"), 1, "pip install 'vbem[dask]'\n"),
    ],
)
def test_a_late_failure_leaves_the_old_output(run, monkeypatch, error, status, message):
    def fail(*_):
        raise error

    monkeypatch.setattr(vbem.GMM, "plot", fail)
    Path("out.csv").write_text("old")
    result = run("cluster t.csv --components 3 -o out.csv --save m.npz --plot p.png")
    assert result[0] == status and result[2].endswith(message)
    assert sorted(os.listdir()) == ["out.csv", "t.csv"] and Path("out.csv").read_text() == "old"


def test_help_and_version_import_nothing_heavy():
    script = "import sys, vbem.cli as c; c.main(['--help']); c.main(['--version']); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"cluster", "segment", "predict", vbem.__version__} <= set(words)
    assert not {"jax", "numpy", "pandas", "sklearn", "matplotlib"} & set(words)


def test_penguins_have_three_clusters(run, shared):
    facts = json.loads(run(f"cluster {shared}/series/penguins.csv -o out.csv --json")[1])
    result = pd.read_csv("out.csv")
    assert (facts["n_clusters"], len(facts["columns"]), facts["empty_rows"], len(result)) == (
        3,
        4,
        [4, 272],
        344,
    )
    result = result.dropna(subset="cluster")
    assert hamming(result["species"], result["cluster"]) < 0.03


def test_mocap6_is_segmented(run, shared):
    line = f"segment {shared}/series/mocap6.csv --sequence sequence --ignore label --states 12 --ar-order 1"
    facts, result = json.loads(run(f"{line} -o out.csv --json")[1]), pd.read_csv("out.csv")
    assert (facts["n_sequences"], len(facts["columns"]), len(result)) == (6, 12, 2058)
    assert hamming(result["label"], result["state"]) < 0.5
