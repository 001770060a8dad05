"""The diarization error rate, and the purities of Valente and Wellekens (eq. 33 to 35)."""

import math
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

from ..turns import Turn
from .rttm import Regions, read_rttm, read_uem, united

Turns = str | os.PathLike[str] | Mapping[str, Iterable[Turn]]


@dataclass(frozen=True)
class Score:
    """What `score` returns. The error rates are fractions of `speech`.

    Attributes
    ----------
    der : float
        The diarization error rate: the sum of the next three.
    missed, false_alarm, confusion : float
        Speech that was not found, that was invented, and that went to the wrong speaker.
    speech : float
        The seconds of speech that were scored.
    acp : float
        Average cluster purity: how far each found speaker is one person. Non-speech counts as a person, and
        the time without a turn as a found speaker.
    asp : float
        Average speaker purity: how far each person stays one found speaker.
    k : float
        The geometric mean of the purities. They ignore the collar, and share overlapped time equally.
    recordings : dict
        In a pooled score, each recording's own.
    """

    der: float
    missed: float
    false_alarm: float
    confusion: float
    speech: float
    acp: float
    asp: float
    k: float
    recordings: dict[str, "Score"] = field(default_factory=dict)


def score(
    reference: Turns,
    hypothesis: Turns,
    uem: str | os.PathLike[str] | Mapping[str, Regions] | None = None,
    collar: float = 0.0,
    skip_overlap: bool = False,
) -> Score:
    """Score the turns of a hypothesis against a reference, pooled over the reference's recordings.

    Parameters
    ----------
    reference, hypothesis : path, or dict from recording to turns
        An RTTM file, or a folder of them. A recording that the hypothesis lacks counts as missed.
    uem : path, or dict from recording to (start, end) rows, optional
        What to score. By default, everything from 0 to the end of the last turn.
    collar : float
        Seconds on each side of a reference boundary that the error rate leaves out, as in NIST md-eval.
    skip_overlap : bool
        Whether the error rate leaves out the times at which several people speak.
    """
    if not 0 <= collar < math.inf:
        raise ValueError(f"The collar must be 0 or more seconds, not {collar}.")
    truth, guess = (
        each if isinstance(each, Mapping) else read_rttm(each) for each in (reference, hypothesis)
    )
    regions = uem if uem is None or isinstance(uem, Mapping) else read_uem(uem)
    names = [name for name in truth if regions is None or name in regions]
    if not names:
        raise ValueError(
            f"The UEM names none of the reference's recordings, such as {next(iter(truth))}."
            if truth
            else "The reference holds no turns."
        )
    for problem, which in {
        "Not in the UEM, so not scored": [name for name in truth if name not in names],
        "Not in the reference, so not scored": [name for name in guess if name not in truth],
        "Missing from the hypothesis, so counted as missed": [name for name in names if name not in guess],
    }.items():
        if which:
            warnings.warn(f"{problem}: {', '.join(which)}", stacklevel=2)

    metric, sums = DiarizationErrorRate(collar=2 * collar, skip_overlap=skip_overlap), {}
    for name in names:
        speakers, clusters = _by_speaker(truth[name]), _by_speaker(guess.get(name, ()))
        end = max((spans.max(initial=0.0) for spans in (*speakers, *clusters)), default=0.0)
        scored = united([(0.0, end)] if regions is None else map(tuple, regions[name]))
        timeline = Timeline([Segment(*span) for span in scored])
        parts = metric.compute_components(_annotation(speakers), _annotation(clusters), uem=timeline)
        errors = [parts[key] for key in ("missed detection", "false alarm", "confusion", "total")]
        sums[name] = np.array([*errors, *_purity_sums(speakers, clusters, scored)])
    pooled = _ratios(np.sum(list(sums.values()), axis=0))
    return replace(pooled, recordings={name: _ratios(each) for name, each in sums.items()})


def _by_speaker(turns: Iterable[Turn]) -> list[Regions]:
    """Nobody talks over themselves, so a repeated line counts once."""
    spans = defaultdict(list)
    for turn in turns:
        spans[turn.speaker].append((turn.start, turn.end))
    return [united(each) for each in spans.values()]


def _annotation(speakers: list[Regions]) -> Annotation:
    return Annotation.from_records(
        (Segment(*span), label, label) for label, spans in enumerate(speakers) for span in spans.tolist()
    )


def _shares(speakers: list[Regions], times: Float[np.ndarray, " n"]) -> Float[np.ndarray, "1+speakers n"]:
    """Whom each moment belongs to: nobody, in row 0, or in equal parts those who speak."""
    active = np.array([np.searchsorted(spans.ravel(), times, side="right") % 2 for spans in speakers])
    active = active.reshape(len(speakers), len(times))
    return np.vstack([~active.any(0), active]) / np.maximum(active.sum(0), 1)


def _purity_sums(speakers: list[Regions], clusters: list[Regions], scored: Regions) -> list[float]:
    """The numerators and denominators of eq. 34, in seconds where the paper counts frames."""
    edges = np.unique(np.concatenate([*speakers, *clusters, scored]))
    lengths = np.diff(edges) * _shares([scored], edges[:-1])[1]
    table = (_shares(clusters, edges[:-1]) * lengths) @ _shares(speakers, edges[:-1]).T

    def weighted_purity(groups: Float[np.ndarray, "groups parts"]) -> list[float]:
        return [((groups**2).sum(1) / np.maximum(groups.sum(1), 1e-300)).sum(), groups.sum()]

    return weighted_purity(table) + weighted_purity(table.T[1:])


def _ratios(sums: Float[np.ndarray, " 8"]) -> Score:
    *errors, speech, pure_clusters, everything, pure_speakers, spoken = sums.tolist()
    # With no speech to score, any false alarm is the whole of the error.
    missed, false_alarm, confusion = (error / (speech or error or 1.0) for error in errors)
    acp, asp = pure_clusters / everything if everything else 1.0, pure_speakers / spoken if spoken else 1.0
    der = missed + false_alarm + confusion
    return Score(der, missed, false_alarm, confusion, speech, acp, asp, math.sqrt(acp * asp))
