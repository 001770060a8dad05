"""Reading audio and turns, and scoring a diarization. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .evaluation.rttm import format_rttm, read_rttm, read_uem
from .turns import Turn

if TYPE_CHECKING:
    from .evaluation.scoring import Score, score
    from .recipes.classic import ward_start
    from .signal.audio import read_audio
    from .signal.linear_prediction import lpcc

# These load on first use, so that diarizing does not wait for the scorer, nor scoring for the decoder.
_HOMES = {
    "read_audio": "signal.audio",
    "lpcc": "signal.linear_prediction",
    "Score": "evaluation.scoring",
    "score": "evaluation.scoring",
    "ward_start": "recipes.classic",
}

__all__ = [
    "Score",
    "Turn",
    "format_rttm",
    "lpcc",
    "read_audio",
    "read_rttm",
    "read_uem",
    "score",
    "ward_start",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vbem.speech' has no attribute {name!r}")
    return getattr(import_module(f"vbem.speech.{_HOMES[name]}"), name)
