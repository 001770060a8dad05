"""A program with its arguments: those that it was fitted to, or new ones that bring other rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from ...inference.compiled import exact
from ...inference.sites.target import Target
from ...models.programs.survey import abstractly
from ...models.programs.tracing import Observing, Program, Trace, WholePlates, latent_sites, log_terms_at
from ...models.tree import Array


def _as_array(value: Any) -> Any:
    """A table of numbers and booleans of several types becomes floats, with NaN where a cell is missing."""
    if type(value) in (list, tuple):
        return type(value)(map(_as_array, value))
    if type(value) is dict:
        return {key: _as_array(each) for key, each in value.items()}
    if not isinstance(value, pd.DataFrame | pd.Series):
        return value
    is_numeric = all(map(pd.api.types.is_numeric_dtype, pd.DataFrame(value).dtypes))
    array = value.to_numpy()
    return value.to_numpy(float, na_value=np.nan) if is_numeric and array.dtype == object else array


def bound_to(call: partial) -> Program:
    """The program with its arguments, tables as arrays, and every row in each plate."""
    return WholePlates(partial(call.func, *_as_array(call.args), **_as_array(call.keywords)))


def _length(value: Any) -> int | None:
    """Of an array, or of a list of numbers."""
    is_list = isinstance(value, list) and all(map(np.isscalar, value))
    return len(value) if is_list or getattr(value, "shape", ()) != () else None


def _holds(value: Any, data: Float[Array, "n d"]) -> bool:
    array = np.asarray(value if _length(value) else [])
    if array.size != data.size or array.dtype.kind not in "biuf":
        return False
    return np.array_equal(np.sort(array.astype(float), None), np.sort(data, None), equal_nan=True)


@dataclass(frozen=True)
class _Call:
    """`arguments` go by position or by name. The rows and `lengths` of the site `hidden` may be replaced."""

    function: Any
    arguments: dict[int | str, Any]
    hidden: str | None
    rows: Any = None
    lengths: tuple[int, ...] | None = None

    @property
    def program(self) -> Program:
        placed = [value for key, value in self.arguments.items() if isinstance(key, int)]
        named = {key: value for key, value in self.arguments.items() if isinstance(key, str)}
        program = WholePlates(partial(self.function, *placed, **named))
        return Observing(program, self.hidden, self.rows, self.lengths) if self.hidden else program

    def shortened(self, n_rows: int) -> Self:
        """Without the last of so many rows, as one sequence."""

        def cut(value: Any) -> Any:
            return value[:-1] if _length(value) == n_rows else value

        arguments = {
            key: [n_rows - 1] if key == "lengths" else cut(each) for key, each in self.arguments.items()
        }
        return replace(self, arguments=arguments, rows=cut(self.rows), lengths=None)


def _continuous_shapes(trace: Trace) -> dict[str, tuple[int, ...]]:
    """It raises if the data do not fit their distributions."""
    for site in trace.values():
        if site["type"] == "sample":
            log_terms_at(site)
    return {name: np.shape(site["value"]) for name, site in latent_sites(trace).items()}


def _check_own_sites(fitted: Target, shapes: dict[str, tuple[int, ...]]) -> None:
    for name, site in fitted.joint.sites.items():
        if shapes.get(name) != site.shape:
            raise ValueError(
                f"The site {name!r} has values for the rows or subjects that were fitted, and for no "
                "others. Fit the program to those, or integrate that site out."
            )


def _check_untied(call: _Call, fitted: Target, n_rows: int, is_whole: bool) -> None:
    """Covariates within the program, and sites with a value for each row, show once a row is cut."""
    try:
        with exact():
            shapes = abstractly(_continuous_shapes, call.shortened(n_rows).program)
    except (TypeError, ValueError):
        if is_whole:
            return
        raise ValueError(
            f"The program is tied to the {n_rows:,} rows that were fitted, as by covariates of its own. Make "
            "those its arguments, take sizes from len(x), and pass new values of all its arguments."
        ) from None
    _check_own_sites(fitted, shapes)


def renewed(
    call: partial,
    n_fixed: int,
    fitted: Target,
    args: tuple,
    keywords: dict[str, Any],
    lengths: ArrayLike | None,
) -> Target:
    """The program on new rows, or on new values of its arguments after the first `n_fixed`."""
    (units, *others), joint = fitted.units, fitted.joint
    hidden, n_rows = joint.hidden[0] if len(joint.hidden) == 1 and not others else None, len(units.rows)
    old: dict[int | str, Any] = _as_array(dict(enumerate(call.args)) | call.keywords)
    new: dict[int | str, Any] = _as_array(dict(enumerate(args, n_fixed)) | keywords)
    holders, rows = [key for key in old if _holds(old[key], units.features[units.rows])], None
    if len(args) == 1 and (holders or np.isscalar(old.get(n_fixed, 0))):
        if not holders and not hidden:
            raise ValueError(
                "The fitted rows are no argument of the program, so new ones cannot replace them."
            )
        is_real = any(np.asarray(old[key]).dtype.kind == "f" for key in holders)
        rows = np.asarray(new.pop(n_fixed), float if is_real else None)
        new |= dict.fromkeys(holders, rows)
    if args and lengths is None:
        old.pop("lengths", None)
    elif lengths is not None and ("lengths" in old or not hidden):
        new["lengths"] = lengths
    for key in (key for key in old if args and key not in new and _length(old[key]) == n_rows):
        raise ValueError(
            f"The program's argument {repr(key) if isinstance(key, str) else key + 1} has a value for each "
            "fitted row, which new rows do not share. Pass new values of all its arguments."
        )
    layout = None if lengths is None else tuple(np.ravel(lengths).tolist())
    found = _Call(call.func, old | new, hidden, None if holders else rows, layout)
    if args and n_rows > 1:
        tried = found if n_rows in map(_length, (rows, *new.values())) else _Call(call.func, old, hidden)
        _check_untied(tried, fitted, n_rows, is_whole=len(new) > max(1, len(holders)))
    target = Target.of(found.program)
    _check_own_sites(fitted, {name: site.shape for name, site in target.joint.sites.items()})
    _check_own_sites(target, {name: site.shape for name, site in joint.sites.items()})
    return target
