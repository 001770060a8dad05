"""The emission families, by the names that users give them."""

from collections.abc import Callable

from .base import RowEmission
from .columns import Options, Sample, Scaling
from .gaussian.defaults import default_gaussian
from .poisson import Poisson

FAMILIES: dict[str, Callable[[Sample, Options], tuple[Scaling, RowEmission]]] = {
    "gaussian": default_gaussian,
    "poisson": Poisson.default,
}
"""Each gives the units in which to fit such rows, and the default prior in those units."""
