"""Make the files in speech/learnt/: python -m tools.make_prior ../shared/data

The speech is readings/, from LibriSpeech (Panayotov, Chen, Povey and Khudanpur, CC BY 4.0). Most of the
music and all the noises are synthetic. The rest, which the denoiser and the prints never hear, is the jingles
of shows/, by Kevin MacLeod (CC BY 3.0) and the US Army Strings (public domain). No other speech is used.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

from experiments.programmes import jingles
from tools import sounds
from tools.denoiser import train_denoiser
from tools.detector import Material, train_detector
from tools.prints import learn_prints
from tools.speakers import learn_speakers
from tools.variation import learn_drift
from vbem.speech import shipped
from vbem.speech.signal.audio import Samples, read_audio
from vbem.speech.signal.bands import Energies, band_energies

STRETCHES = (17, 18, 20, 22, 24)
"""Twentieths of its length at which a recording is played. Each makes a new speaker of a reader."""


def _stretched(samples: Samples) -> list[Energies]:
    return [band_energies(resample_poly(samples.astype(np.float32), up, 20)) for up in STRETCHES]


def gather(data: Path, with_jingles: bool, rng: np.random.Generator) -> Material:
    voices = [each for path in sorted(data.glob("readings/*.opus")) for each in _stretched(read_audio(path))]
    shows = sorted(data.glob("shows/*.opus")) if with_jingles else []
    real = [each for show in shows for jingle in jingles(show) for each in _stretched(2**15 * jingle)]
    music, clatter, noise = (
        [band_energies(1000 * make(12, rng)) for _ in range(count)]
        for make, count in ((sounds.music, 300), (sounds.clatter, 150), (sounds.noise, 100))
    )
    return Material(voices, music + real, clatter, noise)


def voices(data: Path) -> dict:
    rng = np.random.default_rng(0)
    learnt = learn_speakers(gather(data, True, rng), rng)
    readings = list(map(read_audio, sorted(data.glob("readings/*.opus"))))
    return learnt | {"drift": learn_drift(readings, learnt, np.random.default_rng(1))}


def detector(data: Path) -> dict:
    material, rng = gather(data, True, np.random.default_rng(0)), np.random.default_rng(1)
    solos = [band_energies(1000 * sounds.solo(12, rng)) for _ in range(200)]
    return train_detector(material._replace(music=material.music + solos), 12_000, 9000, rng)


def denoiser(data: Path) -> dict:
    rng = np.random.default_rng(0)
    return train_denoiser(gather(data, False, rng), scenes=5000, steps=3000, rng=rng)


def prints(data: Path) -> dict:
    """They are learnt through the denoiser that is shipped, so that is written first."""
    rng = np.random.default_rng(0)
    return learn_prints(gather(data, False, rng), rng)


def main() -> None:
    stages = {"voices": voices, "detector": detector, "denoiser": denoiser, "prints": prints}
    parser = argparse.ArgumentParser(description="Make the files that the default diarization recipe ships.")
    parser.add_argument("data", type=Path, help="the root of the development data")
    parser.add_argument("--only", choices=stages, help="keep the other files")
    options = parser.parse_args()
    if not (options.data / "readings").is_dir():
        parser.error(f"{options.data} has no readings/ folder")
    for stage in [options.only] if options.only else stages:
        halved = {name: array.astype(np.float16) for name, array in stages[stage](options.data).items()}
        np.savez_compressed(shipped.FOLDER / f"{stage}.npz", **halved)


if __name__ == "__main__":
    main()
