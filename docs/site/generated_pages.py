"""What the site takes from the code: the reference, the commands' help, the models' graphs and the README."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import numpyro
import typer
from sphinx.application import Sphinx

import vbem
import vbem.speech
from vbem.interface.cli import app as command_line

DOCS = Path(__file__).parents[1]
GENERATED = DOCS / "generated"

RETURNED = ["vbem.interface.diarize.Result", "vbem.interface.estimators.monitor.Monitor"]
"""Classes that users are handed, but do not import."""

WITHOUT_MEMBERS = (numpyro.distributions.Distribution, Warning, tuple, vbem.Layout)
"""Their docstrings say all that is public about them."""

LINKS = {
    r"docs/": "",
    r"CHANGELOG\.md": "changelog.md",
    r"CONTRIBUTING\.md": "contributing.md",
    r"(?:\.\./)?examples/README\.md": "examples.md",
    r"(?:\.\./)?examples/gallery/(\w+)\.py": r"generated/gallery/\1.rst",
    r"(?:\.\./)?examples/gallery": "generated/gallery/index.rst",
    r"LICENSE": "../LICENSE",
}
"""Pages link to files of the checkout, so that they can be read there. These are their places in the site."""


def _write(name: str, text: str) -> None:
    (GENERATED / name).parent.mkdir(parents=True, exist_ok=True)
    (GENERATED / name).write_text(text, "utf-8")


def _reference(group: str, names: list[str]) -> None:
    """A page for each name, and a table of them for api.md to include."""
    for name in names:
        module, _, short = name.rpartition(".")
        public = resolve_name(name)
        directive = f".. auto{'class' if inspect.isclass(public) else 'function'}:: {short}"
        if inspect.isclass(public) and not issubclass(public, WITHOUT_MEMBERS):
            directive += "\n   :members:\n   :inherited-members: BaseEstimator, _MetadataRequester"
        _write(
            f"api/{name}.rst", f"{short}\n{'=' * len(short)}\n\n.. currentmodule:: {module}\n{directive}\n"
        )
    rows = "".join(f"   ~{name}\n" for name in names)
    options = "   :signatures: none\n   :toctree: generated/api\n"
    _write(f"{group}.txt", f".. currentmodule:: None\n.. autosummary::\n{options}\n{rows}")


def _commands() -> Iterator[str]:
    for name, command in typer.main.get_command(command_line).commands.items():
        context = typer.Context(command, info_name=name)
        usage = " ".join(command.collect_usage_pieces(context))
        yield f"## vbem {name}\n\n```text\nvbem {name} {usage}\n```\n\n{command.help}\n"
        yield "| option | meaning |\n|---|---|"
        for flags, meaning in filter(None, (each.get_help_record(context) for each in command.params)):
            meaning = re.sub(r" *\[[^ \]]*x[<>]=[^ \]]*\]|; [^ \]]*x[<>]=[^ \]]*", "", meaning)  # ranges
            meaning = re.sub(r"(?<![\w`-])--[a-z][a-z-]*", r"`\g<0>`", re.sub(r"[<*]", r"\\\g<0>", meaning))
            flags = flags.replace("|", " | ")
            yield "| `{}` | {} |".format(*(text.replace("|", r"\|") for text in (flags, meaning)))
        yield ""


def _generate(app: Sphinx, config: Any) -> None:
    for module in (vbem, vbem.programs, vbem.speech):
        names = [f"{module.__name__}.{name}" for name in module.__all__ if name != "programs"]
        _reference(module.__name__, names)
    _reference("returned", RETURNED)
    _write("commands.txt", "\n".join(_commands()))
    rows = np.random.default_rng(0).normal(size=(20, 2))
    simulated = {"prior": vbem.programs.default_prior(rows), "lengths": [len(rows)]}
    for name in ("gmm", "hmm", "ihmm"):
        graph = numpyro.render_model(getattr(vbem.programs, name), (3,), simulated)
        _write(f"{name}.svg", graph.pipe("svg", encoding="utf-8"))


def _expand(app: Sphinx, page: str, source: list[str]) -> None:
    """Put a file of the checkout in the place of `<!-- include PATH -->`, and point links into the site."""
    text = re.sub(r"<!-- include (\S+) -->", lambda path: (DOCS / path[1]).read_text("utf-8"), source[0])
    for target, place in LINKS.items():
        text = re.sub(rf"\]\({target}", f"]({place}", text)
    source[0] = text


def _skip(app: Sphinx, kind: str, name: str, *details: Any) -> bool | None:
    """Leave out the methods that scikit-learn adds to each estimator."""
    return True if re.fullmatch(r"set_\w+_request|set_output", name) else None


def setup(app: Sphinx) -> None:
    app.connect("config-inited", _generate)
    app.connect("source-read", _expand)
    app.connect("autodoc-skip-member", _skip)
