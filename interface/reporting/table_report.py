"""The fit of a table or a series as one HTML page that needs no other file and no network."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from matplotlib.figure import Figure
from sklearn.base import clone

from ...inference.posterior import checks
from ...models.tree import Array
from . import plot_residuals, profiles
from .palette import colour, ink

SURE = 0.9
"""From this probability on, a row's label or a count is called sure."""

SPREAD = 1.5
"""The deviation of thirty rows is seldom off by this factor by chance."""

FEW_ROWS = 5
SHOWN_COLUMNS, SHOWN_COUNTS, SHOWN_ROWS, SHOWN_STAYS, SHOWN_PARAMETERS = 8, 7, 5, 200, 200
SHOWN_RESIDUALS = 3

VETOES = {
    "twins": "two of its states produce the same rows",
    "thin": "one has too few rows to estimate",
    "tie": "a smaller count does nearly as well",
    "cap": "it is beyond the most that was allowed",
    "missed": "the search found no such fit",
}


class Check(NamedTuple):
    """`passed` is None for a check that does not apply."""

    question: str
    passed: bool | None
    detail: str


@dataclass(frozen=True, eq=False)
class TableReport:
    """`fitted` is the `model`, or the mixture under its clusters, and both take the `arguments`.

    `facts` are those that `--json` prints, and `rows` the places of the `values` in the table.
    """

    source: str
    noun: str
    model: Any
    fitted: Any
    arguments: tuple[Any, ...]
    facts: dict[str, Any]
    values: pd.DataFrame
    rows: Int[Array, " n"]
    groups: pd.DataFrame
    stays: pd.DataFrame | None
    known: Sequence[str]
    warnings: Sequence[str]

    @property
    def _is_plain(self) -> bool:
        """Whether the labels are the states of a model of the rows themselves."""
        return self.model is self.fitted and self.noun != "regime"

    @cached_property
    def _summary(self) -> pd.DataFrame:
        spare = ["occupancy", "dwell_seconds"]
        with warnings.catch_warnings():
            # The page itself says when there are no intervals.
            warnings.filterwarnings("ignore", "The data barely determine")
            return self.model.summary().drop(index=spare, level="parameter", errors="ignore")

    def _counts(self) -> list[dict[str, Any]]:
        """The counts nearest to the chosen one in evidence."""
        sizes = self.fitted.selection_
        if self.model is not self.fitted or len(sizes) < 2:
            return []
        bound = sizes["elbo" if "elbo" in sizes else "bic"] + sizes["correction"]
        evidence = sizes.get("evidence", bound)
        sizes = sizes.assign(behind=evidence[sizes["q"].idxmax()] - evidence)
        sizes["why"] = sizes["veto"].map(VETOES).fillna("") if "veto" in sizes else ""
        nearest = sizes.sort_values(["q", "behind"], ascending=[False, True]).head(SHOWN_COUNTS)
        return nearest.sort_values("in_use").to_dict("records")

    def _borders(self) -> dict[str, Any] | None:
        """For groups of components: the weakest dip that parts two, and the strongest within one."""
        if self.model is self.fitted:
            return None
        heights = self.model.hierarchy_[:, 2]
        joined, parted = np.split(heights, [len(heights) + 1 - self.model.n_clusters_])
        return {"joined": max(joined, default=None), "parted": min(parted, default=None)}

    def _checks(self, certainty: Float[Array, " n"]) -> Iterator[Check]:
        fitted, noun = self.fitted, self.noun
        converged = self.facts["outcome"] == "converged"
        yield Check(
            "Did the fit settle?",
            converged,
            "Further iterations no longer improve it."
            if converged
            else f"Its outcome is: {fitted.outcome_}.",
        )
        if self._is_plain:
            yield self._misfit()
            yield from self._dispersion()
        share = (certainty >= SURE).mean()
        detail = (
            f"{_percent(share)} of the rows belong to their {noun} with a probability of {SURE:.0%} or more."
        )
        yield Check(f"Are the {noun}s distinct?", bool(share >= 0.8), detail)
        small = self.groups[noun][self.groups["rows"] < FEW_ROWS].astype(str).tolist()
        detail = f"These have fewer than {FEW_ROWS} rows, and may be outliers: {', '.join(small)}."
        fine = f"The smallest has {self.groups['rows'].min():,} rows."
        yield Check(f"Does every {noun} have enough rows?", not small, detail if small else fine)

    def _misfit(self) -> Check:
        fitted, question = self.fitted, "Do the rows look like the model's own?"
        if fitted.misfit_:
            return Check(question, False, fitted.misfit_)
        if set(fitted.emission_.values()) != {"gaussian"} or not fitted.tol:
            return Check(question, None, "This is checked only for converging fits of Gaussian columns.")
        if len(self.values) < checks.FEWEST_ROWS:
            return Check(question, None, f"This check needs {checks.FEWEST_ROWS} rows.")
        has_shapes = not self.facts.get("ar_order") and self.values.shape[1] <= checks.MOST_COLUMNS
        sought = [
            "piles of equal values",
            *["skew", "heavy tails"] * has_shapes,
            *["cycles"] * fitted._is_series,
        ]
        return Check(question, True, f"Looked for, and not found: {', '.join(sought)}.")

    def _dispersion(self) -> Iterator[Check]:
        """Whether the model's deviation of each column of counts is that of its rows, label by label."""
        ratios: dict[tuple[str, int], float] = {}
        estimates = self._summary["estimate"].unstack("parameter")
        for name, family in zip(self.values, self.fitted.emission_.values(), strict=True):
            if family in ("poisson", "negative-binomial"):
                own = (
                    estimates[f"sd[{name}]"]
                    if f"sd[{name}]" in estimates
                    else estimates[f"rate[{name}]"] ** 0.5
                )
                groups = self.values[name].groupby(self.model.labels_)
                # A count that is nearly always zero has no spread to speak of.
                ratio = (groups.std() / own)[(groups.count() >= 30) & (groups.sum() >= 30)]
                ratios |= {(name, label): each for label, each in ratio.items()}
        if ratios:
            (name, label), ratio = max(ratios.items(), key=lambda each: abs(np.log(each[1] + 1e-300)))
            detail = f"The worst is {name} in {self.noun} {label}, whose sd is {ratio:.2f} times the model's."
            remedy = "gaussian" if ratio < 1 else "negative-binomial"
            passed = bool(1 / SPREAD < ratio < SPREAD)
            advice = "" if passed else f" Try --emission {name}={remedy}."
            yield Check("Do the counts scatter as the model says?", passed, detail + advice)

    def _surprises(self, columns: list[str]) -> pd.DataFrame | None:
        """The complete rows with the lowest predictive density. A row without its lags has no true one."""
        if self.noun == "regime":
            return None
        fit, rows = self.fitted._fitted, self.fitted._read(*self.arguments)
        counts = self.values.notna().all(axis=1).to_numpy()
        if fit.emission.order:
            counts = counts & (fit.emission.design(fit.scaling.apply(rows.values), rows.steps)[:, 0] > 0)
        if not counts.any():
            return None
        logs = self.fitted.score_samples(*self.arguments)
        lowest = np.flatnonzero(counts)[np.argsort(logs[counts])[:SHOWN_ROWS]]
        found = {"row": self.rows[lowest], self.noun: self.model.labels_[lowest]}
        found["log density below the median"] = (np.median(logs[counts]) - logs[lowest]).round(1)
        cells = self.values.iloc[lowest][columns].reset_index(
            drop=self.values.index.name is None, allow_duplicates=True
        )
        return pd.concat([pd.DataFrame(found), cells], axis=1)

    def _parameters(self) -> pd.DataFrame | None:
        """A column for each label, with intervals where the method gives them."""
        if not self._is_plain:
            return None
        table = self._summary[["estimate", "lower", "upper"]].copy()
        are_shares = table.index.get_level_values("parameter").str.match(r"share\[|weight$|start$|to\[\d+\]$")
        table[are_shares] = table[are_shares].round(3)
        cells = [
            _cell(value, 4) + ("" if np.isnan(lower) else f" ({_cell(lower, 4)} to {_cell(upper, 4)})")
            for value, lower, upper in table.to_numpy()
        ]
        wide = pd.Series(cells, table.index).unstack("state", sort=False)
        return wide.add_prefix(f"{self.noun} ").reset_index()

    def _residuals(self, telling: list[str]) -> str | None:
        """A picture of those of the most telling columns."""
        if not self._is_plain:
            return None
        found = self.model.residuals(*self.arguments).set_axis(self.values.columns, axis=1)[telling]
        found = found.loc[:, found.count() > 1].iloc[:, :SHOWN_RESIDUALS]
        return None if found.empty else _png(plot_residuals.draw(found, self.model._is_series))

    def page(self) -> str:
        labels, families = (
            self.model.labels_,
            dict(zip(self.values, self.facts["emission"].values(), strict=True)),
        )
        telling, profile = profiles.describe(self.values, labels, families, SHOWN_COLUMNS)
        certainty = self.model.predict_proba(*self.arguments)[np.arange(len(labels)), labels]
        asked = self.model.get_params()
        size = next(
            (asked[key] for key in asked if key in ("n_components", "n_states", "n_clusters", "n_regimes")),
            "auto",
        )
        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
        )
        environment.filters.update(cell=_cell, percent=_percent, colour=colour, ink=ink)
        template = files("vbem.interface.reporting").joinpath("table_report.html").read_text(encoding="utf-8")
        return environment.from_string(template).render(
            vars(self),
            count=len(self.groups),
            call=clone(self.model).set_params(verbose=False),
            given=None if size == "auto" else size,
            counts=self._counts(),
            borders=self._borders(),
            sure=SURE,
            families=families,
            telling=telling[:SHOWN_COLUMNS],
            profile=profile,
            words=profiles.in_words(self.values[telling[:SHOWN_COLUMNS]], labels, families),
            certainty=pd.Series(certainty >= SURE).groupby(labels).mean(),
            parameters=self._parameters(),
            picture=_png(self.model.plot(*self.arguments)),
            intervals=self._summary.attrs["intervals"] if self._is_plain else None,
            residuals=self._residuals(telling),
            checks=list(self._checks(certainty)),
            surprises=self._surprises(telling[:SHOWN_COLUMNS]),
            most_stays=SHOWN_STAYS,
            most_parameters=SHOWN_PARAMETERS,
        )


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return base64.b64encode(buffer.getbuffer()).decode()


def _percent(share: float) -> str:
    """Rounding makes nothing look certain or impossible that is not."""
    return ">99%" if 0.99 < share < 1 else "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _cell(value: Any, digits: int = 6) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return str(value).removesuffix(" 00:00:00").removeprefix("0 days ")
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 10**digits <= abs(float(value)) < 1e15 else f"{value:.{digits}g}"
    return str(value)
