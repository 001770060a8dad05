"""Equations as MathML, which browsers set with no script and no font to download."""

import re

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

THIN_SPACE = '<mspace width="0.167em" />'


def _converted(latex: str, node: nodes.Element) -> str:
    # The converter writes these as plain letters, with no space around them.
    markup = convert(re.sub(r"\\(log|exp|det)\b", r"\\,\g<0>\\,", latex).replace(r"\sim", r"\;\sim\;"))
    markup = markup.replace(THIN_SPACE * 2, THIN_SPACE).replace("<mrow>" + THIN_SPACE, "<mrow>")
    if "\\" in markup:
        logging.getLogger(__name__).warning("Unknown command in %s", latex, location=node)
    return markup


def _inline(writer: HTML5Translator, node: nodes.math) -> None:
    writer.body.append(_converted(node.astext(), node))
    raise nodes.SkipNode


def _block(writer: HTML5Translator, node: nodes.math_block) -> None:
    """Each line is a row, whose equations are set apart at a double quad so that a narrow page wraps them."""
    for line in node.astext().split(r"\\"):
        parts = "".join(_converted(part.strip(), node) for part in line.split(r"\qquad"))
        writer.body.append(f'<div class="equations">{parts}</div>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (_inline, None), (_block, None))
