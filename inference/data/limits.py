"""Refuse at once the work that cannot fit in memory."""

import psutil

from ...models.model import Model
from ...models.weights.priors import ContinuousTime
from ..machine import memory
from .shards import Data

COPIES = 12
"""About how many arrays of a kind are alive at once, between the steps of an iteration and the proposals."""

MOST_DRAWN = 10**8
"""Values that one call may draw, counting each column and each label. More would take minutes."""


def available_memory() -> int:
    """Bytes: the container's memory, or less where the process has a limit of its own (`ulimit -v`)."""
    process, left = psutil.Process(), [memory()]
    # Only Linux and FreeBSD enforce these.
    if hasattr(process, "rlimit"):
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                left.append(max(limit - taken, 0))
    return min(left)


def _require(work: str, floats: dict[str, float]) -> None:
    """`floats` says how many numbers are needed on account of each thing that the user could reduce."""
    needed, total = 8 * sum(floats.values()), available_memory()
    if needed > total:
        raise MemoryError(
            f"This {work} needs about {needed / 2**30:,.1f} GiB, and this process may use "
            f"{total / 2**30:,.1f}. Reduce {max(floats, key=floats.__getitem__)}."
        )


def check_lags(order: int, n_columns: int) -> None:
    """Before the prior is built, which is as large as the statistics of a state."""
    if order:
        _require("fit", {"ar_order": COPIES * 4 * (int(order + 1) * n_columns) ** 2})


def _varying_floats(model: Model) -> int:
    """For each row, of transitions that vary by row."""
    predictors = model.transition_predictors
    is_varying = predictors or model.subjects or isinstance(model.weights, ContinuousTime)
    return int(model.size) ** 2 * (predictors.n_terms if predictors else 1) if is_varying else 0


def check_memory(data: Data) -> None:
    model = data.model
    size = int(model.size)
    longest = max(stop - start for start, stop in data.cuts)
    needs = {
        "the number of states, or of columns (a diagonal covariance needs far less)": (
            size * model.emission.n_statistics + size**2
        ),
        "the number of states, or cut the longest sequence into several": (
            longest * (size * (not model.structure.is_local) + _varying_floats(model) // 2)
        ),
        "the minimum duration": model.structure.duration * size,
    }
    _require("fit", {cause: COPIES * floats for cause, floats in needs.items()})


def check_draws(model: Model, n_columns: int, n_rows: int, n_draws: int, cause: str) -> None:
    """Simulating draws every component for every row before it picks one."""
    cells = int(n_rows) * int(n_draws)
    if cells * (n_columns + 1) > MOST_DRAWN:
        raise ValueError(
            f"That is {cells * (n_columns + 1):,} values to draw, and the most is {MOST_DRAWN:,}. "
            f"Reduce {cause}."
        )
    components = model.capacity * model.emission.n_components
    _require("draw", {cause: cells * ((n_columns + 1) * (components + 3) + 3 * _varying_floats(model))})
