"""The models as plain NumPyro programs, and what they are written with."""

from vbem.models.programs import *  # noqa: F403
from vbem.models.programs import __all__ as __all__
