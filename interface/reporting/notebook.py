"""A fitted estimator as a notebook shows it."""

from html import escape
from typing import TYPE_CHECKING

import numpy as np

from .palette import colour, ink

if TYPE_CHECKING:
    from ..estimators.predictor import Predictor

SHOWN_COLUMNS = 8


def summary_html(estimator: "Predictor") -> str:
    """What was found, and a row for each label in use. It reads stored results only, so it is instant."""
    noun, used = "state" if estimator._is_series else "cluster", np.flatnonzero(~estimator.pruned_)
    score = f"BIC {estimator.bic_:,.1f}" if estimator._fitted.point else f"bound {estimator.elbo_:,.1f} nats"
    means = estimator.means_
    if means.ndim == 3:
        means = np.einsum("km,kmd->kd", estimator._mean_weights("log_mixing"), means)
    counts, names = np.bincount(estimator.labels_, minlength=len(means)), estimator._columns
    headings = [noun, "rows", *(f"mean {name}" for name in names[:SHOWN_COLUMNS])]
    rows = ["".join(f"<th>{escape(heading)}</th>" for heading in headings)]
    for k in used.tolist():
        cells = [f"{counts[k]:,}", *(f"{mean:.4g}" for mean in means[k, :SHOWN_COLUMNS])]
        swatch = f'<th style="background:{colour(k)};color:{ink(k)}">{k}</th>'
        rows.append(swatch + "".join(f"<td>{cell}</td>" for cell in cells))
    more = f"<p>and {len(names) - SHOWN_COLUMNS:,} more columns</p>" * (len(names) > SHOWN_COLUMNS)
    return (
        f"<div><p><code>{escape(repr(estimator))}</code></p>"
        f"<p><b>{len(used)} {noun}{'s' * (len(used) != 1)}</b>; {score}; {estimator.outcome_}</p>"
        f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{more}</div>"
    )
