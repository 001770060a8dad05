"""Who speaks when: one call for every route, and a result that writes itself."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..speech.evaluation import rttm
from ..speech.signal import audio
from ..speech.turns import Diarization, Request, Turn
from .files.atomic import atomic
from .reporting.progress import progress_bar

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Diarization):
    """Who speaks when in one recording.

    Attributes
    ----------
    turns : tuple of (start, end, speaker, confidence)
        In order of time, in seconds.
    evidence : tuple of (speakers, objective, probability)
        For each count that was tried: the best objective in nats, and q(m).
    name, route : str
        The recording's name in RTTM, and "default", "classic", "neural" or "embeddings".
    """

    name: str
    route: str
    _samples: audio.Samples | None = field(default=None, compare=False)

    @property
    def talk_time(self) -> dict[str, float]:
        """Each speaker's seconds."""
        seconds = dict.fromkeys(self.speakers, 0.0)
        for turn in self.turns:
            seconds[turn.speaker] += turn.end - turn.start
        return {speaker: round(float(total), 3) for speaker, total in seconds.items()}

    def to_rttm(self) -> str:
        """The text of an RTTM file."""
        return rttm.format_rttm(self.name, self.turns)

    def to_dict(self) -> dict[str, Any]:
        """Everything, in plain types that JSON holds."""
        return {
            "recording": self.name,
            "route": self.route,
            "duration": round(float(self.duration), 3),
            "n_speakers": len(self.speakers),
            "talk_time": self.talk_time,
            "evidence": [
                {"speakers": int(count), "objective": float(objective), "probability": float(probability)}
                for count, objective, probability in self.evidence
            ],
            "turns": [
                {
                    "start": round(float(start), 3),
                    "end": round(float(end), 3),
                    "speaker": speaker,
                    "confidence": round(float(confidence), 3),
                }
                for start, end, speaker, confidence in self.turns
            ],
        }

    def save(self, path: PathLike) -> None:
        """Write the turns (.rttm), everything (.json) or the report with its audio (.html)."""
        text = self._text(Path(path).suffix.lower())
        with atomic(path) as temporary:
            temporary.write_bytes(text.encode())

    def _text(self, suffix: str) -> str:
        if suffix == ".rttm":
            return self.to_rttm()
        if suffix == ".json":
            return json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n"
        if suffix == ".html":
            from .reporting.report import page

            return page(self.to_dict(), self._samples)
        raise ValueError(f"The file's name must end in .rttm, .json or .html, not {suffix!r}.")

    def __repr__(self) -> str:
        count = len(self.speakers)
        if not count:
            return f"{self.name}: no speech in {self.duration:.1f} s"
        q = "".join(f" (q = {each.probability:.2f})" for each in self.evidence if each.speakers == count)
        talk = f"{sum(self.talk_time.values()):.1f} s of talk in {self.duration:.1f} s"
        return f"{self.name}: {count} speaker{'s' * (count > 1)}{q}, {talk}"


def diarize(
    recording: PathLike | ArrayLike,
    *,
    rate: float | None = None,
    times: ArrayLike | None = None,
    between_variance: ArrayLike | None = None,
    recipe: Literal["default", "classic"] = "default",
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    speech: PathLike | ArrayLike | None = None,
    segmenter: PathLike | None = None,
    embedder: PathLike | None = None,
    name: str | None = None,
    random_state: int = 0,
    verbose: bool = False,
) -> Result:
    """Find who speaks when, and how many speak.

    Parameters
    ----------
    recording : path or array
        An audio or video file, an .npz file of embeddings, samples with their `rate`, or speaker
        embeddings with their `times`.
    rate : float
        Of the samples, in hertz. They are integers, or floats with a full scale of 1, mono or not.
    times : array of shape (n, 2)
        The start and end of each embedding's window, in seconds.
    between_variance : array of shape (d,), optional
        The variance between speakers, for embeddings in a PLDA space.
    recipe : "default" or "classic"
        "classic" is the system of Valente and Wellekens.
    speakers, min_speakers, max_speakers : int, optional
        What is known of the count.
    speech : path or array of shape (regions, 2), optional
        Where the speech is, as RTTM or as starts and ends in seconds. It replaces speech detection.
    segmenter, embedder : hub id or path, optional
        ONNX models that find speech and overlap, and that embed voices. They need the extra `neural`.
    name : str, optional
        The recording's name in the output. By default, the file's stem.
    random_state : int
        The same seed gives the same result.
    verbose : bool
        Whether to show progress on a terminal.
    """
    check_route(recipe, segmenter, embedder)
    request = Request(speakers, min_speakers, max_speakers, seed=random_state)
    path = Path(recording) if isinstance(recording, str | os.PathLike) else None
    if (path is not None) + (rate is not None) + (times is not None) != 1:
        raise ValueError("Give a path alone, or samples with rate=, or embeddings with times=.")
    if between_variance is not None and times is None:
        raise ValueError("between_variance goes with an array of embeddings and their times.")
    name = rttm.field(name or (path.stem if path else "recording"))
    if isinstance(speech, str | os.PathLike):
        speech = speech_of(rttm.read_rttm(speech), name, is_alone=True)

    with progress_bar(verbose) as progress:
        request = replace(request, speech=None if speech is None else _regions(speech), progress=progress)
        progress(f"Reading {name}", 0.0)
        samples, networks = None, {"segmenter": segmenter, "embedder": embedder}
        if times is not None or (path and path.suffix.lower() == ".npz"):
            if recipe != "default" or segmenter or embedder:
                raise ValueError(
                    "A recipe, a segmenter or an embedder needs audio, but these are embeddings."
                )
            route, module = "embeddings", import_module("vbem.speech.recipes.embeddings")
            found = module.diarize(
                *(module.read(path) if path else (recording, times, between_variance)), request
            )
        else:
            samples = audio.read_audio(path) if path else audio.from_samples(np.asarray(recording), rate or 0)
            route, options = ("neural", networks) if segmenter or embedder else (recipe, {})
            found = import_module(f"vbem.speech.recipes.{route}").diarize(samples, request, **options)

    count, fewest = len(found.speakers), request.speakers or request.min_speakers or 0
    if 0 < count < fewest:
        warnings.warn(f"{name} gave only {count} of the {fewest} speakers asked for.", stacklevel=2)
    return Result(found.turns, found.duration, found.evidence, name=name, route=route, _samples=samples)


def check_route(recipe: str, segmenter: PathLike | None, embedder: PathLike | None) -> None:
    if recipe not in ("default", "classic"):
        raise ValueError(f'The recipe must be "default" or "classic", not {recipe!r}.')
    if recipe == "classic" and (segmenter or embedder):
        raise ValueError("The classic recipe takes no segmenter and no embedder.")


def speech_of(recordings: Mapping[str, Sequence[Turn]], name: str, is_alone: bool) -> rttm.Regions:
    """Where anyone speaks in a recording. One recording and one set of turns need not share a name."""
    if name not in recordings and not (is_alone and len(recordings) < 2):
        raise ValueError(f"The speech regions name no recording {name}.")
    turns = recordings.get(name) or next(iter(recordings.values()), ())
    return rttm.united((turn.start, turn.end) for turn in turns)


def _regions(speech: ArrayLike) -> rttm.Regions:
    regions = np.asarray(speech, float)
    if regions.size and (regions.shape[1:] != (2,) or not np.isfinite(regions).all()):
        raise ValueError("speech must have a row for each region, with its start and end in seconds.")
    regions = regions.reshape(-1, 2)
    if (regions < 0).any() or (np.diff(regions) < 0).any():
        raise ValueError("A region of speech must start at 0 or later, and end after it starts.")
    return rttm.united(map(tuple, regions))
