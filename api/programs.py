"""The models as plain NumPyro programs, and what they are written with.

Each program takes the size, then the rows `x`. `lengths` are those of the sequences in `x`. `prior` is that
of one component: a `vbem.GaussianPrior`, or what `default_prior` returns, which is also the default. The
other arguments mean what they do in the estimators. To simulate, leave `x` out and give `prior` and
`lengths`.
"""

from vbem.models.programs import *  # noqa: F403
from vbem.models.programs import __all__ as __all__
