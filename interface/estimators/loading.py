"""Opening a model file as the estimator that wrote it."""

from os import PathLike
from typing import Any

from ..files import model_file
from . import parameters
from .clusters import Clusters
from .estimators import GMM, HMM, IHMM
from .regimes import Regimes


def _finished(estimator: Any, arrays: model_file.Arrays) -> Any:
    parameters.check(estimator)
    return Clusters._around(estimator, arrays) if "clusters/groups" in arrays else estimator


def load(path: str | PathLike[str]) -> Any:
    """Open a model file as the estimator that saved it. Nothing in the file is run as code.

    A damaged file, another program's file or one from a newer release raises a `ValueError` that says which.
    """
    return model_file.load(path, {"GMM": GMM, "HMM": HMM, "IHMM": IHMM, "Regimes": Regimes}, _finished)
