"""What is assumed: NumPyro programs, conjugate families, and distributions with the labels summed out."""

# ArviZ 1.x leaves NumPyro lazily loaded. Importing a submodule first would then load that one twice.
import numpyro  # noqa: F401

from . import source  # noqa: F401
