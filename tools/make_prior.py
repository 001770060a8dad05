"""Make speech/prior.npz: python -m tools.make_prior ../shared/data

The speech is readings/, from LibriSpeech (Panayotov, Chen, Povey and Khudanpur, CC BY 4.0). Most of the
music and all the noises are synthetic. The rest is the jingles of shows/, by Kevin MacLeod (CC BY 3.0) and
the US Army Strings (public domain). No speech of the shows, and nothing of conversations/, is used.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

from tools import sounds
from tools.detector import Material, train_detector
from tools.speakers import learn_speakers
from tools.variation import learn_variation
from vbem.speech import read_rttm, shipped
from vbem.speech.signal.audio import RATE, Samples, read_audio
from vbem.speech.signal.bands import Energies, band_energies

STRETCHES = (17, 18, 20, 22, 24)
"""Twentieths of its length at which a recording is played. Each makes a new speaker of a reader."""


def _stretched(samples: Samples) -> list[Energies]:
    return [band_energies(resample_poly(samples.astype(np.float32), up, 20)) for up in STRETCHES]


def _jingles(show: Path) -> Iterator[Samples]:
    """The stretches of over four seconds without speech, less half a second at each end."""
    samples, end = read_audio(show), 0.0
    for turn in sorted(read_rttm(show.with_suffix(".rttm"))[show.stem]):
        if turn.start - end > 4:
            yield samples[int((end + 0.5) * RATE) : int((turn.start - 0.5) * RATE)]
        end = turn.end


def gather(data: Path, rng: np.random.Generator) -> Material:
    voices = [each for path in sorted(data.glob("readings/*.opus")) for each in _stretched(read_audio(path))]
    shows = sorted(data.glob("shows/*.opus"))
    jingles = [each for show in shows for jingle in _jingles(show) for each in _stretched(jingle)]
    music, clatter, noise = (
        [band_energies(1000 * make(12, rng)) for _ in range(count)]
        for make, count in ((sounds.music, 300), (sounds.clatter, 150), (sounds.noise, 100))
    )
    return Material(voices, music + jingles, clatter, noise)


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the file that the default diarization recipe ships.")
    parser.add_argument("data", type=Path, help="the root of the development data")
    parser.add_argument("--out", type=Path, default=shipped.PATH)
    parser.add_argument("--variation", action="store_true", help="keep the shipped file's other arrays")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    if not (options.data / "readings").is_dir():
        parser.error(f"{options.data} has no readings/ folder")
    if options.variation:
        arrays = dict(shipped.shipped())
    else:
        material = gather(options.data, rng)
        arrays = learn_speakers(material, rng) | train_detector(material, scenes=6000, steps=4500, rng=rng)
    readings, rng = (
        list(map(read_audio, sorted(options.data.glob("readings/*.opus")))),
        np.random.default_rng(1),
    )
    noises = [band_energies(1000 * sounds.noise(12, rng)) for _ in range(100)]
    arrays |= learn_variation(readings, noises, arrays, rng)
    np.savez_compressed(options.out, **{name: array.astype(np.float16) for name, array in arrays.items()})


if __name__ == "__main__":
    main()
