"""Sphinx's settings. `make docs` builds the site, which needs no network to build or to read."""

import logging
import sys
from pathlib import Path

from vbem import __version__

sys.path.insert(0, str(Path(__file__).parent / "site"))
for library in ("arviz", "jax"):
    logging.getLogger(library).setLevel(logging.WARNING)

project, release = "vbem", __version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
    "generated_pages",
    "mathml",
]

myst_enable_extensions = ["colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3
smartquotes_action = "D"  # Dashes only: a quoted value is code, and keeps its straight quotes.

default_role = "py:obj"
autodoc_member_order = "groupwise"
autodoc_typehints = "none"
autosummary_generate = False
napoleon_use_ivar = True
napoleon_use_param = False
toc_object_entries_show_parents = "hide"

sphinx_gallery_conf = {
    "examples_dirs": "../examples/gallery",
    "gallery_dirs": "generated/gallery",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "FileNameSortKey",
    "abort_on_example_error": True,
    "capture_repr": (),
    "download_all_examples": False,
    "notebook_extensions": set(),
    "min_reported_time": 3600,
    "show_signature": False,
    "write_computation_times": False,
}

html_theme = "furo"
html_title = "vbem"
html_math_renderer = "mathml"
html_static_path = ["site/style.css"]
html_css_files = ["style.css"]
html_copy_source = html_show_copyright = False
