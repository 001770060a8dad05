"""Refuse at once the work that cannot fit in memory."""

from ..machine import memory
from .shards import Data

COPIES = 12
"""About how many arrays of a kind are alive at once, between the steps of an iteration and the proposals."""


def check_memory(data: Data) -> None:
    model = data.model
    size = int(model.size)
    longest = max(stop - start for start, stop in data.cuts)
    needs = {
        "the number of states, or of columns (a diagonal covariance needs far less)": (
            size * model.emission.n_statistics + size**2
        ),
        "the number of states, or cut the longest sequence into several": (
            longest * size * (not model.structure.is_local)
        ),
        "the minimum duration": model.structure.duration * size,
    }
    needed, total = 8 * COPIES * sum(needs.values()), memory()
    if needed > total:
        raise MemoryError(
            f"This fit needs about {needed / 2**30:,.0f} GiB, and this process may use {total / 2**30:,.0f}. "
            f"Reduce {max(needs, key=needs.__getitem__)}."
        )
