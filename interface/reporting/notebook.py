"""A fitted estimator as a notebook shows it."""

from html import escape

import numpy as np

from .palette import colour, ink
from .result import Result

SHOWN_COLUMNS = 8


def summary_html(result: Result, call: str) -> str:
    """What was found, and a row for each label in use. It reads stored results only, so it is instant."""
    noun, used, (weights, means, _) = result.noun, np.flatnonzero(result.used), result.components
    score = f"BIC {result.score:,.1f}" if result.fit.point else f"bound {result.score:,.1f} nats"
    means = np.einsum("km,kmd->kd", weights, means)
    counts, names = np.bincount(result.labels, minlength=len(means)), result.columns
    headings = [noun, "rows", *(f"mean {name}" for name in names[:SHOWN_COLUMNS])]
    rows = ["".join(f"<th>{escape(heading)}</th>" for heading in headings)]
    for k in used.tolist():
        cells = [f"{counts[k]:,}", *(f"{mean:.4g}" for mean in means[k, :SHOWN_COLUMNS])]
        swatch = f'<th style="background:{colour(k)};color:{ink(k)}">{k}</th>'
        rows.append(swatch + "".join(f"<td>{cell}</td>" for cell in cells))
    more = f"<p>and {len(names) - SHOWN_COLUMNS:,} more columns</p>" * (len(names) > SHOWN_COLUMNS)
    return (
        f"<div><p><code>{escape(call)}</code></p>"
        f"<p><b>{len(used)} {noun}{'s' * (len(used) != 1)}</b>; {score}; {result.fit.outcome}</p>"
        f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{more}</div>"
    )
