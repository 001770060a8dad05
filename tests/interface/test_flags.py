"""The settings that the manual recommends, from the command line."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

from helpers import simulate
from vbem.interface import cli

X, TRUTH = simulate(0)
FRAME = pd.DataFrame(X.round(4), columns=["a", "b"])


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, table=FRAME):
        table.to_csv("t.csv", index=False)
        with warnings.catch_warnings(action="always", category=UserWarning):
            return cli.main([*line.split(), "t.csv"]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("segment --stickiness much", "--stickiness takes a number from 0 up, or auto, not 'much'"),
        ("segment --stickiness -1", "--stickiness takes a number from 0 up"),
        ("segment --states 2 --shared-weights", "needs the infinite HMM"),
        ("segment --blocks --stickiness 5", "take no --stickiness"),
        ("cluster --any-shape --n-init 2", "--any-shape takes no --n-init"),
        ("cluster --known-labels a", "in column 'a', row 1 (line 2), is no label"),
        ("cluster --known-labels c", "has no column 'c'"),
        ("cluster --report r.pdf", "--report r.pdf must end in .html"),
        ("regimes --stickiness 0", "must be a positive number"),
    ],
)
def test_a_setting_that_cannot_be_used_is_refused(run, line, message):
    status, out, err = run(line)
    assert (status, out) == (1, "")
    assert message in err


@pytest.mark.parametrize("names", [["ash", "birch", "cedar"], [0, 1, 2]])
def test_known_labels_name_the_clusters(run, names):
    truth = (TRUTH + 1) % 3
    known = pd.Series(np.array(names, object)[truth]).where(np.arange(len(X)) % 10 == 0)
    facts = json.loads(run("cluster --components 3 --known-labels Tree --json", FRAME.assign(tree=known))[1])
    assert facts["labels"] == truth.tolist()
    assert facts["left_out"] == {"tree": "the known labels"}
    assert facts.get("known_labels", [0, 1, 2]) == names


def test_a_cycle_is_mentioned_once(run):
    angle = np.arange(len(X)) * np.pi / 10
    table = pd.DataFrame({"a": np.sin(angle), "b": np.cos(angle)}) + 0.02 * (X - X.mean(0))
    err = run("segment --states 3", table)[2]
    assert err.count("vbem regimes") == 1 and "a cycle of about 20 rows" in err


def test_calm_is_told_from_volatile_and_is_no_misfit(run):
    spread = np.repeat([0.01, 0.1, 0.01, 0.1], [100, 30, 80, 30])
    table = pd.DataFrame(np.random.default_rng(1).normal(size=X.shape) * spread[:, None], columns=["a", "b"])
    _, out, err = run("segment --states 2 -o out.csv", table)
    assert err == ""
    spreads = pd.read_csv("out.csv").groupby("state")["a"].std()
    np.testing.assert_allclose(spreads, [0.01, 0.1], rtol=0.25)
    assert all(f" {sd:.3g} " in out for sd in spreads)
