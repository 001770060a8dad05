"""What is assumed: NumPyro programs, conjugate families, and distributions with the labels summed out."""

from importlib import import_module

# ArviZ 1.x leaves NumPyro lazily loaded. Importing a submodule first would then load that one twice.
import numpyro

from . import source  # noqa: F401

# Where the user's imports did so, the second copy lacks this name, which `numpyro.factor` and so NUTS need.
numpyro.distributions.distribution = import_module("numpyro.distributions.distribution")
