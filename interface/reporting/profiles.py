"""What the rows of each label are like, in their columns' own terms."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from ...models.tree import Array


def _as_numbers(column: pd.Series, family: str) -> pd.DataFrame:
    if family == "categorical":
        return pd.get_dummies(column, dtype=float)[column.notna()]
    return pd.concat([np.cos(column), np.sin(column)], axis=1) if family == "von-mises" else column.to_frame()


def _separation(numbers: pd.DataFrame, labels: pd.Series) -> float:
    """The log of the overall variance less the mean log of a label's own, so that spreads count too."""
    overall, groups = numbers.var(ddof=0).sum() + 1e-300, numbers.groupby(labels)
    return (
        -float(np.average(np.log(groups.var(ddof=0).sum(axis=1) / overall + 0.01), weights=groups.size()))
        if len(numbers)
        else -np.inf
    )


def _profile(column: pd.Series, family: str, labels: pd.Series) -> dict[str, pd.Series]:
    groups, name = column.groupby(labels), column.name
    means = _as_numbers(column, family).groupby(labels).mean()
    if family == "categorical":
        return {
            f"{name}": means.apply(
                lambda shares: f"{shares.idxmax()} {shares.max():.0%}".replace(".0 ", " "), axis=1
            )
        }
    if family == "von-mises":
        return {f"direction {name}": np.arctan2(means.iloc[:, 1], means.iloc[:, 0])}
    if family == "poisson":
        return {f"rate {name}": groups.mean()}
    return {f"mean {name}": groups.mean(), f"sd {name}": groups.std().map(lambda sd: float(f"{sd:.3g}"))}


def describe(
    values: pd.DataFrame, labels: Int[Array, " n"], families: dict[str, str], most: int
) -> tuple[list[str], pd.DataFrame]:
    """The columns by how far they set the labels apart, and a row for each label on the `most` that do."""
    keys, kinds = pd.Series(labels, values.index), dict(zip(values, families.values(), strict=True))
    telling = sorted(values, key=lambda name: -_separation(_as_numbers(values[name], kinds[name]), keys))
    shown = [_profile(values[name], kinds[name], keys) for name in values if name in telling[:most]]
    return telling, pd.DataFrame({heading: cells for each in shown for heading, cells in each.items()})
