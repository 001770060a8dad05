"""What the rows of each label are like, in their columns' own terms."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Int

from ...models.tree import Array

MOST_REMARKS = 4


def _spelt(level: object) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)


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
            f"{name}": means.apply(lambda shares: f"{_spelt(shares.idxmax())} {shares.max():.0%}", axis=1)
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
    keys, kinds = pd.Series(labels), dict(zip(values, families.values(), strict=True))
    values = values.reset_index(drop=True)
    telling = sorted(values, key=lambda name: -_separation(_as_numbers(values[name], kinds[name]), keys))
    shown = [_profile(values[name], kinds[name], keys) for name in values if name in telling[:most]]
    return telling, pd.DataFrame({heading: cells for each in shown for heading, cells in each.items()})


def _remarks(column: pd.Series, family: str, labels: pd.Series) -> Iterator[tuple[int, float, str]]:
    """A label, how much it stands out in this column, and how. From 1 up that is worth saying."""
    if family == "categorical":
        numbers = _as_numbers(column, family)
        for label, shares in numbers.groupby(labels).mean().iterrows():
            level = shares.idxmax()
            excess = (shares[level] - numbers[level].mean()) * (shares[level] > 0.5)
            yield label, excess / 0.15, f"{column.name} mostly {_spelt(level)}"
    elif family != "von-mises":
        groups = column.groupby(labels)
        for label, offset in ((groups.mean() - column.mean()) / column.std()).items():
            yield label, abs(offset) / 0.5, f"{'high' if offset > 0 else 'low'} {column.name}"
        spreads = groups.std()[groups.count() >= 10]
        # In the other families the spread follows the mean.
        if family in ("gaussian", "student", "patterns") and len(spreads) > 1:
            logs = np.log(spreads + 1e-300)
            for label, excess in (logs - logs.median()).items():
                how = "more" if excess > 0 else "less"
                yield label, min(abs(excess) / 0.3, 1.5), f"{column.name} varies {how}"


def in_words(values: pd.DataFrame, labels: Int[Array, " n"], families: dict[str, str]) -> dict[int, str]:
    """For each label, the few ways in which its rows differ most from the others."""
    keys, values = pd.Series(labels), values.reset_index(drop=True)
    remarks = [
        each for name in values for each in _remarks(values[name], families[name], keys) if each[1] >= 1
    ]
    remarks.sort(key=lambda each: -each[1])
    return {
        label: "; ".join([text for owner, _, text in remarks if owner == label][:MOST_REMARKS])
        for label in np.unique(labels).tolist()
    }
