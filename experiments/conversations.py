"""Recordings with references: the real ones, and conversations simulated from the readers of the shows.

The shipped prior has heard none of those readers. A simulated conversation is read speech cut at random
places, so it tests turn lengths, overlap and channels, but not how people really take turns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Float32
from scipy.ndimage import binary_closing, binary_dilation, gaussian_filter1d
from scipy.optimize import linear_sum_assignment
from scipy.signal import butter, fftconvolve, firwin2, lfilter, resample_poly, sosfilt, welch

from vbem.speech import Turn, read_audio, read_rttm, read_uem

RATE = 16_000
TICK = 160

SHOWS = ("show07", "show13", "show15", "show21")

FOLDS = (
    ("show06", "ami_ES2004", "ami_mixture60", "harper"),
    ("ami_ES2002", "ami_dev", "vox_abjxc"),
    (*SHOWS, "vox_aepyx", "ami_trn00", "ami_trn03", "ami_trn04", "ami_IS1009"),
    ("aws", "ami_trn05", "ami_trn06", "ami_trn07"),
)
"""How the names of each fold's recordings begin. Recordings that share a speaker share a fold."""

MEETING_FOLD = 1
"""That of the x-vectors in embeddings/."""

Wave = Float32[np.ndarray, " samples"]


@dataclass(frozen=True, eq=False)
class Recording:
    """`channels` has a row for each speaker of an alternating pair, with the other's bleed in it."""

    name: str
    group: str
    fold: int
    samples: Wave
    reference: list[Turn]
    scored: Float[np.ndarray, "regions 2"]
    channels: Float32[np.ndarray, "2 samples"] | None = None

    @property
    def n_speakers(self) -> int:
        return len({turn.speaker for turn in self.reference})


@dataclass(frozen=True)
class Style:
    """The speakers of a conversation, its length, the range of its turns and the share that interrupt."""

    speakers: int
    seconds: float
    turns: tuple[float, float]
    interruptions: float = 0.0
    is_room: bool = False
    is_telephone: bool = False


def real(
    data: Path, groups: tuple[str, ...] = ("shows", "sittings", "conversations", "talks")
) -> Iterator[Recording]:
    """Of the group "sittings", only show06 has a reference."""
    for group in groups:
        paths = [*(data / group).glob("*.opus"), *(data / group).glob("*.flac")]
        for path in sorted(path for path in paths if path.with_suffix(".rttm").exists()):
            fold = next(i for i, names in enumerate(FOLDS) if path.stem.startswith(names))
            reference = read_rttm(path.with_suffix(".rttm"))[path.stem]
            scored = read_uem(path.with_suffix(".uem"))[path.stem]
            yield Recording(path.stem, group, fold, read_audio(path) / np.float32(2**15), reference, scored)


def shared_seconds(reference: Sequence[Turn], found: Sequence[Turn]) -> pd.DataFrame:
    """How long each true speaker (rows) talks in each turn that was found (columns, by its speaker)."""
    starts, ends = np.reshape([turn[:2] for turn in found], (-1, 2)).T
    seconds = [(np.minimum(ends, turn.end) - np.maximum(starts, turn.start)).clip(0) for turn in reference]
    table = pd.DataFrame(seconds, [turn.speaker for turn in reference], [turn.speaker for turn in found])
    return table.groupby(level=0).sum()


def right_shares(reference: Sequence[Turn], found: Sequence[Turn]) -> Float[np.ndarray, " turns"]:
    """The share of each turn in which its speaker truly talks, once speakers are matched as for the DER."""
    seconds = shared_seconds(reference, found)
    totals = seconds.T.groupby(level=0).sum()
    matched = {totals.index[i]: j for i, j in zip(*linear_sum_assignment(-totals), strict=True)}
    own = [seconds.iat[matched[t.speaker], i] if t.speaker in matched else 0 for i, t in enumerate(found)]
    return np.minimum(np.divide(own, [turn.end - turn.start for turn in found]), 1)


def narrowed(recording: Recording) -> Recording:
    """The same, resampled to 8 kHz and back."""
    samples = resample_poly(resample_poly(recording.samples, 1, 2), 2, 1)
    return replace(recording, name=f"{recording.name}_8k", group="8 kHz", samples=samples)


def excerpts(recording: Recording, count: int, seed: int = 0) -> Iterator[Recording]:
    """Stretches of a recording. Every second one has some speakers cut out, and every third is narrowed."""
    is_show, names = recording.group == "shows", sorted({turn.speaker for turn in recording.reference})
    ticks = np.arange(len(recording.samples) // TICK) * TICK / RATE
    talks = np.zeros((len(names), len(ticks)), bool)
    for start, end, name, _ in recording.reference:
        talks[names.index(name), slice(*np.searchsorted(ticks, [start, end]))] = True
    for index in range(count):
        rng = np.random.default_rng([seed, len(ticks), index])
        length = rng.uniform(240, 1500) if is_show else np.exp(rng.uniform(np.log(30), np.log(300)))
        start = rng.uniform(0, max(ticks[-1] - length, 0))
        is_gone = rng.random(len(names)) < 0.4 * (index % 2)
        gone = binary_closing(binary_dilation(talks[is_gone].any(0), np.ones(31)), np.ones(100))
        kept = (start <= ticks) & (ticks < start + length) & ~gone & ~talks[is_gone].any(0)
        if talks[:, kept].any(0).sum() * TICK < 10 * RATE:
            continue
        edges = (np.flatnonzero(np.diff(row, prepend=False, append=False)) for row in talks[:, kept])
        turns = [
            Turn(*(span * TICK / RATE), name)
            for name, each in zip(names, edges, strict=True)
            for span in each.reshape(-1, 2)
        ]
        samples = recording.samples[: len(ticks) * TICK].reshape(-1, TICK)[kept].ravel()
        part = replace(
            recording, samples=samples, reference=turns, scored=np.array([[0, len(samples) / RATE]])
        )
        part = narrowed(part) if index % 3 == 2 and not is_show else part
        yield replace(part, name=f"{recording.name}_part_{index}", group="show parts" if is_show else "parts")


def simulated(show: Recording, count: int, seed: int = 0) -> Iterator[Recording]:
    """Conversations between a show's readers: half are mixed, a third calls, a sixth alternating pairs."""
    readers = _readers(show)
    for index in range(count):
        rng = np.random.default_rng([seed, SHOWS.index(show.name), index])
        group = ("mixed", "calls", "mixed", "calls", "mixed", "alternating")[index % 6]
        seconds, longest = np.exp(rng.uniform(np.log([30, 4]), np.log([240, 20])))
        style = {
            "mixed": Style(
                rng.integers(1, 7), seconds, (0.5, longest), rng.uniform(0, 0.5), rng.random() < 0.7
            ),
            "calls": Style(2, max(seconds, 45), (0.5, longest), rng.uniform(0, 0.2), is_telephone=True),
            "alternating": Style(2, 80, (1, 3)),
        }[group]
        enough = [
            each for each in readers if len(each) > 0.5 * RATE * min(style.seconds / style.speakers, 60)
        ]
        voices = [enough[i] for i in rng.permutation(len(enough))[: style.speakers]]
        tracks, turns = _converse(voices, style, rng)
        channels = (tracks + tracks[::-1] / 8) / np.abs(tracks).max() / 2 if group == "alternating" else None
        samples = _transmit(tracks.sum(0), style, rng)
        scored = np.array([[0, len(samples) / RATE]])
        yield Recording(f"{show.name}_{group}_{index}", group, show.fold, samples, turns, scored, channels)


def long_talks(show: Recording, count: int, seed: int = 0) -> Iterator[Recording]:
    """Calls, and meetings of four in one room, that go on until one of a show's main readers runs out."""
    readers = sorted(_readers(show), key=len)[-6:]
    for index in range(count):
        rng = np.random.default_rng([seed, show.n_speakers, index])
        style = Style(4, 900, (1, 20), 0.2, True) if index % 2 else Style(2, 900, (1, 20), 0.1, False, True)
        tracks, turns = _converse([readers[i] for i in rng.permutation(6)[: style.speakers]], style, rng)
        samples = _transmit(tracks.sum(0), style, rng)
        scored = np.array([[0, len(samples) / RATE]])
        yield Recording(f"{show.name}_long_{index}", "long", show.fold, samples, turns, scored)


def _readers(show: Recording) -> list[Wave]:
    return [
        np.concatenate([show.samples[int(t.start * RATE) : int(t.end * RATE)] for t in turns])
        for name in sorted({turn.speaker for turn in show.reference})
        if (turns := [turn for turn in show.reference if turn.speaker == name])
    ]


def _converse(
    voices: list[Wave], style: Style, rng: np.random.Generator
) -> tuple[Float32[np.ndarray, "speakers samples"], list[Turn]]:
    """Each speaker's track. Nobody says anything twice, so the talk ends when a speaker runs out."""
    voices = [np.roll(voice, rng.integers(len(voice)))[: int(style.seconds * RATE)] for voice in voices]
    voices = _seated(voices, rng) if style.is_room else voices
    voices = [voice / voice.std() * 10 ** rng.normal(0, 0.12) for voice in voices]
    tracks = np.zeros((len(voices), int((style.seconds + 25) * RATE)), np.float32)
    eagerness, free = rng.dirichlet(np.full(len(voices), 3.0)), np.zeros(len(voices))
    turns, who, now = [], 0, 0.5
    while now < style.seconds:
        odds = eagerness * (np.arange(len(voices)) != who) + 1e-9
        who = rng.choice(len(voices), p=odds / odds.sum())
        length = int(RATE * np.exp(rng.uniform(*np.log(style.turns))))
        if len(voices[who]) < length:
            break
        said, voices[who] = np.split(voices[who], [length])
        # People change their pitch and their effort from turn to turn more than readers do.
        said = lfilter([1, rng.uniform(-0.2, 0.2)], 1, resample_poly(said, 100 + rng.integers(-2, 3), 100))
        is_early = rng.random() < style.interruptions
        start = max(now + (-rng.uniform(0.2, 2) if is_early else rng.exponential(0.3)), free[who], 0)
        tracks[who, int(start * RATE) :][: len(said)] += said * 10 ** rng.normal(0, 0.08)
        free[who] = start + len(said) / RATE
        turns.append(Turn(start, free[who], f"reader_{who}"))
        now = max(now, free[who])
    return tracks[:, : int((now + 0.5) * RATE)], sorted(turns)


def _seated(voices: list[Wave], rng: np.random.Generator) -> list[Wave]:
    """Around one microphone: most of each reader's own colouring goes, and a place in one room comes."""
    spectra = np.array(
        [gaussian_filter1d(np.log(welch(voice, nperseg=256)[1] + 1e-12), 4) for voice in voices]
    )
    corrections = np.exp(np.clip(0.35 * (spectra.mean(0) - spectra), -2, 2))
    time, reverberation = np.arange(RATE // 2) / RATE, rng.uniform(0.2, 0.7)
    seated = []
    for voice, correction in zip(voices, corrections, strict=True):
        room = rng.standard_normal(len(time)) * 10 ** (-3 * time / reverberation)
        room *= 10 ** rng.uniform(-0.6, 0.1) / np.linalg.norm(room)
        room[0] = 1
        response = np.convolve(room, firwin2(65, np.linspace(0, 1, len(correction)), correction))
        seated.append(fftconvolve(voice, response.astype(np.float32))[: len(voice)])
    return seated


def _transmit(mix: Wave, style: Style, rng: np.random.Generator) -> Wave:
    """With noise, through a telephone line if it is a call, at any gain."""
    noise = lfilter([1], [1, -rng.uniform(0.5, 0.98)], rng.standard_normal(len(mix)))
    mix = mix + noise * mix.std() / noise.std() * 10 ** (-rng.uniform(15, 40) / 20)
    if style.is_telephone:
        mix = sosfilt(butter(4, (300, 3400), "bandpass", fs=RATE, output="sos"), mix)
        mix = resample_poly(resample_poly(mix, 1, 2), 2, 1)
    return (mix / np.abs(mix).max() * 10 ** rng.uniform(-1.5, -0.05)).astype(np.float32)
