"""Who speaks when: one call for every route, and a result that writes itself."""

import io
import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from ..speech.evaluation import rttm
from ..speech.evaluation.textgrid import format_textgrid
from ..speech.signal import audio
from ..speech.signal.crosstalk import Meter
from ..speech.transcripts.lines import Line, Speakers
from ..speech.transcripts.reading import Transcript, read_transcript
from ..speech.transcripts.subtitles import format_subtitles
from ..speech.turns import Diarization, Request, Turn
from .files.atomic import atomic
from .reporting.progress import progress_bar

if TYPE_CHECKING:
    from ..speech.speakers.prints import Print

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(Diarization):
    """Who speaks when in one recording: what `vbem.diarize` returns.

    Attributes
    ----------
    turns : tuple of (start, end, speaker, confidence)
        In order of time, in seconds. The confidence is NaN with `channels` and the classic recipe.
    duration : float
        The recording's seconds.
    evidence : tuple of (speakers, objective, probability)
        For each count that was tried: its score in nats, and its probability. Empty with `channels`.
    name : str
        The recording's name in RTTM.
    route : str
        "default", "classic", "neural", "channels" or "embeddings".
    """

    name: str
    route: str
    _samples: audio.Samples | None = field(default=None, compare=False)
    _transcript: Transcript | None = field(default=None, compare=False)
    _known: tuple[str, ...] = field(default=(), compare=False)
    _source: Literal["cepstra", "embedder", "user"] = field(default="cepstra", compare=False)
    _sound: str | None = field(default=None, compare=False)

    @property
    def speaker_range(self) -> tuple[int, int]:
        """The fewest and most speakers: the counts around the one found that hold 80% of q."""
        q = {each.speakers: each.probability for each in self.evidence}
        low = high = len(self.speakers)
        while q and sum(q.get(count, 0.0) for count in range(low, high + 1)) < 0.8:
            below = sum(share for count, share in q.items() if count < low)
            above = sum(share for count, share in q.items() if count > high)
            low, high = (low - 1, high) if below > above else (low, high + 1)
        return low, high

    @property
    def vectors(self) -> dict[str, np.ndarray]:
        """Each speaker's vector, of length 1. Those of one person have a large inner product.

        It is the mean embedding if there are embeddings, and else a voice print. It is zero for someone who
        is never heard alone.
        """
        return {
            name: each.vector / (np.linalg.norm(each.vector) or 1.0) for name, each in self._heard.items()
        }

    @cached_property
    def _heard(self) -> "Mapping[str, Print]":
        """The classic recipe and channels make no prints on their way."""
        if self._prints is not None or self._samples is None:
            return self._prints or {}
        heard = _speech("recipes.default").hear(self._samples, rttm.united(turn[:2] for turn in self.turns))
        return _speech("speakers.identity").prints_of(heard, self.turns) if heard else {}

    def _renamed(self, labels: Mapping[str, str]) -> Self:
        turns = tuple(turn._replace(speaker=labels.get(turn.speaker, turn.speaker)) for turn in self.turns)
        prints = {labels[name]: each for name, each in self._heard.items()}
        text = self._transcript and self._transcript.labelled(Speakers(turns))
        return replace(self, turns=turns, _prints=prints, _transcript=text)

    def _without_samples(self, is_played: bool) -> Self:
        """Small enough to keep for a whole run. If a report is to play it, the sound is kept compressed."""
        from .reporting.report import sound

        kept = sound(self._samples) if is_played else None
        return replace(self, _prints=self._heard, _samples=None, _sound=kept)

    @property
    def transcript(self) -> list[Line]:
        """The (start, end, text, speaker) of each line of the transcript, cut where the speaker changes."""
        return [line for line in self._transcript.lines() if line.text] if self._transcript else []

    @property
    def talk_time(self) -> dict[str, float]:
        """Each speaker's seconds."""
        seconds = dict.fromkeys(self.speakers, 0.0)
        for turn in self.turns:
            seconds[turn.speaker] += turn.end - turn.start
        return {speaker: round(float(total), 3) for speaker, total in seconds.items()}

    def to_rttm(self) -> str:
        """The text of an RTTM file."""
        return rttm.format_rttm(self.name, self.turns, self._known)

    def to_dict(self) -> dict[str, Any]:
        """Everything, in plain types that JSON holds."""
        return {
            "recording": self.name,
            "route": self.route,
            "duration": round(float(self.duration), 3),
            "n_speakers": len(self.speakers),
            "speaker_range": list(self.speaker_range),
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
                    "confidence": None if np.isnan(confidence) else round(float(confidence), 3),
                }
                for start, end, speaker, confidence in self.turns
            ],
            **({"transcript": [line._asdict() for line in self.transcript]} if self._transcript else {}),
        }

    def save(self, path: PathLike) -> None:
        """Write the file that the name's ending asks for.

        The turns are .rttm, .csv or .TextGrid, everything is .json, and the report with its audio is .html.
        The transcript is .srt or .vtt, or .transcript.json if it came as Whisper's JSON.
        """
        name = Path(path).name.lower()
        text = self._text(".transcript.json" if name.endswith(".transcript.json") else Path(name).suffix)
        with atomic(path) as temporary:
            temporary.write_bytes(text.encode())

    def _text(self, suffix: str) -> str:
        if self._transcript and suffix == self._transcript.suffix:
            return self._transcript.text()
        match suffix.lower():
            case ".rttm":
                return self.to_rttm()
            case ".json":
                return json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n"
            case ".textgrid":
                return format_textgrid(self.turns, self.duration)
            case ".csv":
                from .files import csv

                turns, stream = self.to_dict()["turns"], io.StringIO()
                csv.write(
                    [
                        (key, csv.text_column("" if turn[key] is None else turn[key] for turn in turns))
                        for key in Turn._fields
                    ],
                    stream,
                )
                return stream.getvalue()
            case ".html":
                from .reporting.report import page, sound

                return page(self.to_dict(), self._sound or sound(self._samples))
            case ".srt" | ".vtt" if self._transcript:
                return format_subtitles(self.transcript, suffix)
            case ".srt" | ".vtt":
                raise ValueError(f"A {suffix} file needs a transcript, and none was given.")
            case ".transcript.json":
                raise ValueError("A .transcript.json file needs a transcript that came as Whisper's JSON.")
        endings = ".rttm, .json, .html, .csv, .TextGrid, .srt or .vtt"
        raise ValueError(f"The file's name must end in {endings}, not {suffix!r}.")

    def __repr__(self) -> str:
        count = len(self.speakers)
        if not count:
            return f"{self.name}: no speech in {self.duration:.1f} s"
        low, high = self.speaker_range
        unsure = f", likely {low} to {high}" if low < high else ""
        q = "".join(
            f" (q = {each.probability:.2f}{unsure})" for each in self.evidence if each.speakers == count
        )
        talk = f"{sum(self.talk_time.values()):.1f} s of talk in {self.duration:.1f} s"
        return f"{self.name}: {count} speaker{'s' * (count > 1)}{q}, {talk}"


def diarize(
    recording: PathLike | ArrayLike,
    *,
    rate: float | None = None,
    times: ArrayLike | None = None,
    between_variance: ArrayLike | None = None,
    recipe: Literal["default", "neural", "classic"] = "default",
    speakers: int | None = None,
    min_speakers: int | None = None,
    max_speakers: int | None = None,
    speech: PathLike | ArrayLike | None = None,
    segmenter: PathLike | None = None,
    embedder: PathLike | None = None,
    channels: bool = False,
    transcript: PathLike | None = None,
    voices: Mapping[str, PathLike | Sequence[PathLike]] | None = None,
    constants: PathLike | None = None,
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
        Of the samples, in hertz. They are floats with a full scale of 1, or integers that fill their
        type (64-bit ones count as 16-bit). Channels lie along the shorter axis.
    times : array of shape (n, 2)
        The start and end of each embedding's window, in seconds.
    between_variance : array of shape (d,), optional
        The variance between speakers, for embeddings in a PLDA space.
    recipe : "default", "neural" or "classic"
        "neural" takes a segmenter and an embedder from the Hugging Face hub, unless they are named.
        "classic" is the system of Valente and Wellekens.
    speakers, min_speakers, max_speakers : int, optional
        What is known of the count.
    speech : path or array of shape (regions, 2), optional
        Where the speech is, as RTTM or as starts and ends in seconds. It replaces speech detection.
    segmenter, embedder : hub id or path, optional
        ONNX models that find speech and overlap, and that embed voices. They need the extra `neural`.
    channels : bool
        Whether each channel is one speaker's microphone.
    transcript : path, optional
        SRT, VTT or Whisper's JSON, whose text is given to the speakers.
    voices : dict from name to path, or to several, optional
        Recordings of known people, each talking alone. A speaker who sounds like one takes the name.
    constants : path, optional
        A file from tools/fit_constants.py, in place of the shipped one. Cross-validation needs it.
    name : str, optional
        The recording's name in the output. By default, the file's stem.
    random_state : int
        The same seed gives the same result.
    verbose : bool
        Whether to show progress on a terminal.

    Returns
    -------
    vbem.interface.diarize.Result
        The turns, the talk times and any transcript, with methods that save them.
    """
    request = Request(speakers, min_speakers, max_speakers, seed=random_state, constants=constants)
    check_route(recipe, segmenter, embedder, channels, request)
    path = Path(recording) if isinstance(recording, str | os.PathLike) else None
    if (path is not None) + (rate is not None) + (times is not None) != 1:
        raise ValueError("Give a path alone, or samples with rate=, or embeddings with times=.")
    if between_variance is not None and times is None:
        raise ValueError("between_variance goes with an array of embeddings and their times.")
    name = rttm.field(name or (path.stem if path else "recording"))
    if isinstance(speech, str | os.PathLike):
        speech = speech_of(rttm.read_rttm(speech), name, is_alone=True)
    text = None if transcript is None else read_transcript(transcript)
    source: Literal["cepstra", "embedder", "user"] = "cepstra"
    known = None

    with progress_bar(verbose) as progress:
        request = replace(request, speech=None if speech is None else _regions(speech), progress=progress)
        progress(f"Reading {name}", 0.0)
        if times is not None or (path and path.suffix.lower() == ".npz"):
            if recipe != "default" or segmenter or embedder or channels or voices:
                raise ValueError(
                    "A recipe, a network, a channel or a voice needs audio, but these are embeddings."
                )
            route, source, samples, module = "embeddings", "user", None, _speech("recipes.embeddings")
            found = module.diarize(
                *(module.read(path) if path else (recording, times, between_variance)), request
            )
        else:
            route = "channels" if channels else "neural" if segmenter or embedder else recipe
            # Networks and voices come before the recording, so that a mistyped name fails at once.
            networks = load_networks(recipe, segmenter, embedder)
            hear = _speech("recipes.default").hear if voices else None
            if networks.get("embed"):
                source, hear = (
                    "embedder",
                    partial(_speech("recipes.neural").hear, embed=networks["embed"], request=request),
                )
            known = _speech("speakers.naming").Known.of(voices, hear) if voices else None
            chunks = audio.file_chunks(path) if path else audio.array_chunks(np.asarray(recording), rate or 0)
            samples, heard = _listen(chunks, path or "The recording", route)
            found = _speech(f"recipes.{route}").diarize(heard, request, **networks)
            if route in ("classic", "channels"):
                found = replace(found, turns=tuple(turn._replace(confidence=np.nan) for turn in found.turns))

    count, fewest = len(found.speakers), request.speakers or request.min_speakers or 0
    if 0 < count < fewest:
        warnings.warn(f"{name} gave only {count} of the {fewest} speakers asked for.", stacklevel=2)
    text = text and text.labelled(Speakers(found.turns))
    result = Result(
        found.turns,
        found.duration,
        found.evidence,
        name=name,
        route=route,
        _samples=samples,
        _transcript=text,
        _known=tuple(each.strip() for each in voices or ()),
        _source=source,
        _prints=found._prints,
    )
    result = result._renamed(known.labels(result._heard, source)) if known else result
    for note in text.notes if text else ():
        warnings.warn(note, stacklevel=2)
    if text and not result.transcript:
        warnings.warn(f"{transcript} holds no text.", stacklevel=2)
    if unheard := [line for line in result.transcript if line.speaker is None]:
        where = f"{len(unheard)} line(s) of {transcript}, first at {unheard[0].start:.1f} s"
        warnings.warn(f"Nobody is heard near {where}, so they have no speaker.", stacklevel=2)
    return result


def _speech(module: str) -> Any:
    """A route's code loads when it is used, since some of it is slow to import and some is optional."""
    return import_module(f"vbem.speech.{module}")


def _listen(chunks: Iterator[audio.Chunk], name: object, route: str) -> tuple[audio.Samples, np.ndarray]:
    """The mixed samples, and what the route's recipe reads."""
    if route == "channels":
        tracks = audio.separate(chunks, name)
        if len(tracks) == 1:
            raise ValueError(f"{name} has only one channel. Leave out --channels.")
        return tracks.mean(0, np.float32).astype(np.int16), tracks
    meter = Meter()
    samples = audio.mixed(meter.watch(chunks), name, levelled=route != "classic")
    if meter.channels_differ():
        warnings.warn(
            f"{name} has channels that plainly differ. If each is one speaker, use --channels.", stacklevel=3
        )
    return samples, samples


def load_networks(recipe: str, segmenter: PathLike | None, embedder: PathLike | None) -> dict[str, Any]:
    """The neural recipe's arguments, if that is the route."""
    if recipe != "neural" and not (segmenter or embedder):
        return {}
    return _speech("recipes.neural").load(segmenter, embedder, needs_both=recipe == "neural")


def check_route(
    recipe: str, segmenter: PathLike | None, embedder: PathLike | None, channels: bool, request: Request
) -> None:
    if recipe not in ("default", "neural", "classic"):
        raise ValueError(f'The recipe must be "default", "neural" or "classic", not {recipe!r}.')
    if recipe == "classic" and (segmenter or embedder):
        raise ValueError("The classic recipe takes no segmenter and no embedder.")
    counts = (request.speakers, request.min_speakers, request.max_speakers)
    if channels and (recipe != "default" or segmenter or embedder or any(counts)):
        raise ValueError("With --channels each channel is a speaker: it takes no recipe, network or count.")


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
