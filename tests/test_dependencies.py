"""What vbem imports is declared, and each heavy dependency is used once: `.ci/lowest` runs this file."""

import ast
import importlib.metadata
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vbem
from helpers import hamming, simulate
from vbem.cli import main

ROOT = Path(__file__).parents[1]
X, TRUTH = simulate(0)


def imported_modules():
    for folder in ("api", "models", "inference", "speech", "interface"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module


def test_all_that_is_imported_is_declared():
    def canonical(requirement):
        return re.sub("[._]", "-", re.match(r"[\w.-]+", requirement)[0].lower())

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    groups = project["optional-dependencies"]
    extras = [each for name in groups.keys() - {"dev", "docs"} for each in groups[name]]
    # Dask's extra of that name brings `distributed`.
    declared = {*map(canonical, project["dependencies"] + extras), "distributed"}
    owners = importlib.metadata.packages_distributions()

    def is_declared(module):
        top, *rest = module.split(".")
        # A namespace such as pyannote is shared among distributions.
        names = [".".join([top, *rest[:1]])] if len(set(owners.get(top, ()))) > 1 else owners.get(top, [top])
        return top in sys.stdlib_module_names or canonical(names[0]) in declared

    assert {module for module in imported_modules() if not is_declared(module)} == set()


def test_a_series_is_segmented_drawn_saved_and_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame.to_parquet("t.parquet")
    line = "segment t.parquet --states 3 -o out.json --plot p.svg --save m.npz"
    assert main(line.split()) == 0
    assert hamming(TRUTH, pd.read_json("out.json")["state"]) == 0
    assert "<svg" in Path("p.svg").read_text("utf-8")
    assert vbem.load("m.npz").to_arviz(frame).posterior.sizes["draw"] > 1


def test_a_factor_works_when_arviz_is_imported_before_numpyros_distributions():
    script = """
import arviz, numpyro.distributions, vbem.programs
print(list(numpyro.handlers.trace(lambda: numpyro.factor("term", 0.0)).get_trace()))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.strip() == "['term']", run.stderr


def test_svi_finds_the_clusters():
    assert hamming(TRUTH, vbem.GMM(3, method="svi").fit(X).labels_) == 0


def test_a_dask_array_gives_the_fit_of_a_plain_one():
    array, distributed = pytest.importorskip("dask.array"), pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.Client(processes=False, n_workers=1, **local):
        model = vbem.GMM(3).fit(array.from_array(X, chunks=(120, 2)))
    np.testing.assert_allclose(model.elbo_, vbem.GMM(3).fit(X).elbo_, rtol=1e-6)


def test_a_recording_is_diarized_with_a_report(tmp_path, capsys):
    recording = ROOT / "examples" / "conversation.opus"
    assert main(["diarize", str(recording), "-o", str(tmp_path), "--report", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["failed"] == []
    assert "<audio" in (tmp_path / "conversation.html").read_text("utf-8")
