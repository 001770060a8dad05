"""The tree's own rules: which folder may import which, and that the manual's code and links work."""

import ast
import inspect
import re
import shutil
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import vbem
import vbem.speech

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = {
    "vbem",
    *(f"{module.__name__}.{name}" for module in (vbem, vbem.speech) for name in module.__all__),
}


LAYERS = ["models", "inference", "speech", "interface"]


def imports(path):
    """The dotted names from vbem that a file imports, wherever in it, and whether each is relative."""
    package = ("vbem", *path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names if alias.name.startswith("vbem"))
        elif isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("vbem")):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            for alias in node.names:
                yield ".".join(filter(None, [*base, node.module, alias.name])), bool(node.level)


def imports_below(folder):
    return [each for path in (ROOT / folder).rglob("*.py") for each in imports(path)]


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_imports_only_those_below_it_and_by_paths_that_an_editor_can_follow(folder):
    names, are_relative = zip(*imports_below(folder), strict=True)
    assert {name.split(".")[1] for name in names} == set(LAYERS[: LAYERS.index(folder) + 1])
    assert all(are_relative)


def test_no_files_import_each_other_in_a_circle():
    files = [path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
    names = {
        path: ".".join(["vbem", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")
        for path in files
    }
    known = set(names.values())
    graph = {
        names[path]: {name if name in known else name.rpartition(".")[0] for name, _ in imports(path)}
        for path in files
    }
    assert set(TopologicalSorter(graph).static_order()) == known


def test_the_wheel_lists_every_folder():
    found = {path.parent.relative_to(ROOT) for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert {"vbem", *(".".join(["vbem", *folder.parts]) for folder in found)} == set(listed)


def test_experiments_use_public_names_only():
    assert {name for name, _ in imports_below("experiments")} - PUBLIC - {"vbem.speech"} == set()


def test_numpyro_is_whole_if_arviz_is_imported_before_vbem():
    code = "import arviz, vbem; vbem.GMM; import numpyro; numpyro.factor('x', 0.0)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def code_of(page):
    """Each block of Python, and the output that the page shows below it, if any."""
    return re.findall(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "page"}
    for block, shown in code_of(page):
        exec(compile(block, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not shown or printed == shown
    assert len(namespace) > 2


def test_links_lead_to_files():
    """`make docs` checks the anchors, and what it generates."""
    target = r"\]\((?!http|generated/)([^)#]+)"
    links = [(page, link) for page in PAGES for link in re.findall(target, page.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_source_names_pages_that_exist():
    sources = [path for folder in [*LAYERS, "experiments", "tools"] for path in (ROOT / folder).rglob("*.py")]
    named = {page for path in sources for page in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("name", ["GMM", "HMM", "IHMM", "Clusters", "Regimes", "SVI", "NUTS", "diarize"])
def test_the_reference_names_every_parameter(name):
    public = getattr(vbem, name)
    assert set(inspect.signature(public).parameters) - set(re.findall(r"\w+", public.__doc__)) == set()
