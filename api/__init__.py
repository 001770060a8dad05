"""How many sources are in this data, and which is active when? Answered by variational Bayes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vbem.interface.version import __version__ as __version__

if TYPE_CHECKING:
    from vbem import programs as programs
    from vbem.inference.generic.bounds import Estimate as Estimate
    from vbem.inference.generic.methods import NUTS as NUTS
    from vbem.inference.generic.methods import SVI as SVI
    from vbem.interface.diarize import diarize as diarize
    from vbem.interface.estimators.base import MisfitWarning as MisfitWarning
    from vbem.interface.estimators.clusters import Clusters as Clusters
    from vbem.interface.estimators.compare import Comparison as Comparison
    from vbem.interface.estimators.compare import compare as compare
    from vbem.interface.estimators.estimators import GMM as GMM
    from vbem.interface.estimators.estimators import HMM as HMM
    from vbem.interface.estimators.estimators import IHMM as IHMM
    from vbem.interface.estimators.loading import load as load
    from vbem.interface.estimators.many import fit_many as fit_many
    from vbem.interface.estimators.programs import ProgramFit as ProgramFit
    from vbem.interface.estimators.programs import fit_program as fit_program
    from vbem.interface.estimators.programs import select_size as select_size
    from vbem.interface.estimators.regimes import Regimes as Regimes
    from vbem.interface.link import link as link
    from vbem.models.distributions.hidden import HiddenBlocks as HiddenBlocks
    from vbem.models.distributions.hidden import HiddenChain as HiddenChain
    from vbem.models.emissions.gaussian.prior import GaussianPrior as GaussianPrior
    from vbem.models.layout import Layout as Layout

# Names load on first use, so that `vbem --help` does not wait for JAX.
_HOMES = {
    "GMM": "vbem.interface.estimators.estimators",
    "HMM": "vbem.interface.estimators.estimators",
    "IHMM": "vbem.interface.estimators.estimators",
    "Regimes": "vbem.interface.estimators.regimes",
    "GaussianPrior": "vbem.models.emissions.gaussian.prior",
    "SVI": "vbem.inference.generic.methods",
    "NUTS": "vbem.inference.generic.methods",
    "diarize": "vbem.interface.diarize",
    "link": "vbem.interface.link",
    "Clusters": "vbem.interface.estimators.clusters",
    "MisfitWarning": "vbem.interface.estimators.base",
    "load": "vbem.interface.estimators.loading",
    "fit_many": "vbem.interface.estimators.many",
    "compare": "vbem.interface.estimators.compare",
    "Comparison": "vbem.interface.estimators.compare",
    "fit_program": "vbem.interface.estimators.programs",
    "select_size": "vbem.interface.estimators.programs",
    "ProgramFit": "vbem.interface.estimators.programs",
    "Estimate": "vbem.inference.generic.bounds",
    "HiddenBlocks": "vbem.models.distributions.hidden",
    "HiddenChain": "vbem.models.distributions.hidden",
    "Layout": "vbem.models.layout",
}

__all__ = [*_HOMES, "programs"]


def __getattr__(name: str) -> Any:
    if name == "programs":
        return import_module("vbem.programs")
    if name not in _HOMES:
        raise AttributeError(f"module 'vbem' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
