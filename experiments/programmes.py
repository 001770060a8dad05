"""Long programmes assembled from readers who were recorded in several sittings.

They follow the development data's shows: a host and guests in turns of 1.5 to 45 s, some guests on the
telephone, jingles between the items, and music under some turns. Nobody overlaps. The references come from
the assembly and an energy threshold.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_closing, binary_opening, uniform_filter1d
from scipy.signal import butter, sosfilt

from experiments.conversations import RATE, TICK, Recording, Wave
from vbem.speech import Turn, read_audio, read_rttm

READERS = (
    ("2830", "1580", "3570", "7176", "6829", "8555", "61", "5105", "2094", "5639"),
    ("1089", "121", "1284", "237", "4446", "4970", "7021", "8224", "3729", "8455"),
)
"""The readers of folds 0 and 1. The first six are those of show06."""

LONGEST = 1500.0
"""Seconds. A programme ends earlier if its readers have no more to say."""


def sittings(data: Path, reader: str) -> list[Wave]:
    paths = sorted((data / "sittings").glob(f"{reader}-*.opus"))
    return [read_audio(path) / np.float32(2**15) for path in paths]


def jingles(show: Path) -> Iterator[Wave]:
    """The stretches of over four seconds without speech, less half a second at each end."""
    samples, end = read_audio(show) / np.float32(2**15), 0.0
    for turn in sorted(read_rttm(show.with_suffix(".rttm"))[show.stem]):
        if turn.start - end > 4:
            yield samples[int((end + 0.5) * RATE) : int((turn.start - 0.5) * RATE)]
        end = turn.end


def joined(data: Path) -> Iterator[Recording]:
    """For each reader with several sittings, those sittings end to end."""
    for fold, readers in enumerate(READERS):
        for reader in readers:
            if len(parts := sittings(data, reader)) > 1:
                pieces = [(part, _turns(part, reader)) for part in parts]
                yield _recording(f"reader_{reader}", "one reader", fold, pieces)


def programmes(data: Path, count: int, seed: int = 0) -> Iterator[Recording]:
    """So many from the readers of each fold, with 4 to 10 speakers."""
    music = list(jingles(data / "sittings" / "show06.opus"))
    for fold, readers in enumerate(READERS):
        heard = {reader: sittings(data, reader) for reader in readers}
        for index, size in enumerate(np.linspace(4, 10, count).round().astype(int)):
            rng = np.random.default_rng([seed, fold, index])
            cast = {str(reader): heard[reader] for reader in rng.permutation(readers)[:size]}
            yield _recording(f"programme_{fold}_{index}", "programmes", fold, _pieces(cast, music, rng))


def _pieces(
    cast: dict[str, list[Wave]], music: list[Wave], rng: np.random.Generator
) -> Iterator[tuple[Wave, list[Turn]]]:
    """Jingles, pauses and turns, each with the speech that it holds."""
    names = list(cast)
    unsaid = {name: [phrase for each in cast[name] for phrase in _phrases(each)] for name in names}
    eagerness = np.r_[4.0, rng.gamma(2, 0.7, len(names) - 1) + 0.2]
    on_telephone = [name for name in names[1:] if rng.random() < 0.2]
    elapsed, who = 0.0, ""
    while elapsed < LONGEST and len(present := [name for name in names if unsaid[name]]) > 1:
        odds = eagerness * [name in present and name != who for name in names]
        who, wanted = str(rng.choice(names, p=odds / odds.sum())), RATE * np.exp(rng.uniform(0.2, 3.7))
        said = unsaid[who].pop(0)
        while unsaid[who] and len(said) < wanted:
            said = np.concatenate([said, unsaid[who].pop(0)])
        turns = _turns(said, who)
        if who in on_telephone:
            said = sosfilt(butter(4, (300, 3400), "bandpass", fs=RATE, output="sos"), said)
        said = _levelled(said, rng.normal(0, 2))
        if rng.random() < 0.15:
            said += _levelled(np.resize(music[rng.integers(len(music))], len(said)), rng.uniform(-20, -10))
        before = np.zeros(int(RATE * rng.uniform(0.05, 0.6)), np.float32)
        if rng.random() < 0.12:
            before = np.concatenate([before, _levelled(music[rng.integers(len(music))], -3), before])
        yield from ((before, []), (said, turns))
        elapsed += (len(before) + len(said)) / RATE


def _recording(name: str, group: str, fold: int, pieces: Iterator | list) -> Recording:
    waves, reference, elapsed = [], [], 0.0
    for wave, turns in pieces:
        reference += [Turn(elapsed + turn.start, elapsed + turn.end, turn.speaker) for turn in turns]
        waves.append(wave)
        elapsed += len(wave) / RATE
    return Recording(name, group, fold, np.concatenate(waves), reference, np.array([[0, elapsed]]))


def _levelled(wave: Wave, decibels: float) -> Wave:
    return (wave * (0.03 * 10 ** (decibels / 20) / (wave.std() + 1e-9))).astype(np.float32)


def _spoken(wave: Wave) -> np.ndarray:
    """The first tick and the last of each stretch of speech, with pauses up to 0.3 s bridged."""
    power = uniform_filter1d((wave[: len(wave) // TICK * TICK].reshape(-1, TICK) ** 2).mean(1), 3)
    quiet, loud = np.quantile(power, [0.05, 0.9])
    above = binary_opening(power > np.clip(4 * quiet, loud / 3000, loud / 100), np.ones(4))
    bridged = binary_closing(np.pad(above, 30), np.ones(30))[30:-30]
    return np.flatnonzero(np.diff(bridged, prepend=False, append=False)).reshape(-1, 2)


def _turns(wave: Wave, reader: str) -> list[Turn]:
    return [Turn(start, end, f"ls{reader}") for start, end in _spoken(wave) * TICK / RATE]


def _phrases(wave: Wave) -> list[Wave]:
    """Cut in the middle of each pause."""
    spoken = _spoken(wave)
    return np.split(wave, (spoken[:-1, 1] + spoken[1:, 0]) // 2 * TICK)
