"""Synthetic music and noises: what the speech detector learns to reject, and speakers learn to talk over."""

import numpy as np
from jaxtyping import Float
from scipy.signal import fftconvolve, iirpeak, lfilter

from vbem.speech.signal.audio import RATE

Wave = Float[np.ndarray, " samples"]

TABLE = 2048  # samples in one period of an instrument


def _time(seconds: float) -> Wave:
    return np.arange(max(int(seconds * RATE), 2)) / RATE


def _add(wave: Wave, start: float, sound: Wave) -> None:
    part = wave[int(start * RATE) :][: len(sound)]
    part += sound[: len(part)]


def _normalised(wave: Wave) -> Wave:
    return wave / (np.sqrt(np.mean(wave**2)) + 1e-12)


def _hiss(length: int, rng: np.random.Generator) -> Wave:
    return _resonated(rng.standard_normal(length), rng)


def _resonated(wave: Wave, rng: np.random.Generator) -> Wave:
    """Through up to three resonances."""
    for _ in range(rng.integers(4)):
        wave = lfilter(*iirpeak(np.exp(rng.uniform(4, 8.7)), rng.uniform(1, 6), RATE), wave) + 0.03 * wave
    return _normalised(wave)


def _melody(seconds: float, beat: float, rng: np.random.Generator) -> Wave:
    """One instrument, plucked or bowed, on a random walk over the semitones."""
    wave, pitch = np.zeros(int(seconds * RATE)), rng.uniform(30, 90)
    partials = np.arange(1, 60) ** -rng.uniform(0.4, 2.5) * np.exp(rng.normal(0, 0.8, 59))
    attack, decay = np.exp(rng.uniform(-6, -2)), np.exp(rng.uniform(-2.5, 1.5))
    vibrato, rate = rng.choice([0, rng.uniform(0, 0.03)]), rng.uniform(4, 7)
    slide = rng.choice(
        [0, 0, rng.uniform(0, 0.01)]
    )  # seconds of phase that a note gains or loses as it begins
    start, rests, step = 0.0, rng.uniform(0, 0.5), 0
    while start < seconds:
        length, step = beat * rng.choice([0.5, 0.5, 1, 1, 2, 4]), np.clip(step + rng.integers(-4, 5), -9, 9)
        hertz, time = 440 * 2 ** ((pitch + step - 69) / 12), _time(length * rng.uniform(0.6, 1.5))
        period = np.fft.irfft(np.r_[0, partials[: int(RATE / 2.1 / hertz)]], TABLE)
        phase = hertz * (time + vibrato * np.sin(2 * np.pi * rate * time) / (2 * np.pi * rate))
        phase += hertz * slide * rng.uniform(-1, 1) * np.exp(-time / 0.06)
        envelope = np.minimum(np.minimum(time / attack, (time[-1] - time) / 0.02), 1) * np.exp(-time / decay)
        if rng.random() > rests:
            _add(wave, start, period[(phase * TABLE).astype(int) % TABLE] * envelope * rng.uniform(0.5, 1))
        start += length
    return _resonated(wave, rng)


def _drum(seconds: float, beat: float, rng: np.random.Generator) -> Wave:
    wave, time = np.zeros(int(seconds * RATE)), _time(0.5)
    thud = np.sin(2 * np.pi * rng.uniform(50, 250) * time * (1 - time / 3)) * rng.choice([0, 5])
    hit = (_hiss(len(time), rng) + thud) * np.exp(-time / rng.uniform(0.01, 0.12))
    starts = np.arange(0, seconds, beat / 2)
    for start in starts[np.resize(rng.random(8) < 0.4, len(starts))]:
        _add(wave, start, hit * rng.uniform(0.6, 1))
    return _normalised(wave)


def music(seconds: float, rng: np.random.Generator) -> Wave:
    """A few instruments and drums in a room, at unit power."""
    beat = rng.uniform(0.15, 0.8)
    players = [_melody] * rng.integers(1, 6) + [_drum] * rng.integers(3)
    wave = sum(play(seconds, beat, rng) * np.exp(rng.normal(0, 0.6)) for play in players)
    time = _time(1.0)
    room = _normalised(rng.standard_normal(len(time)) * np.exp(-time / rng.uniform(0.03, 0.3)))
    room[0] += np.exp(rng.uniform(3, 7))
    return _normalised(fftconvolve(wave, room)[: len(wave)])


def solo(seconds: float, rng: np.random.Generator) -> Wave:
    """One instrument with no room, at unit power. Below 4 kHz it is the music that is most like a voice."""
    return _melody(seconds, rng.uniform(0.12, 0.5), rng)


def clatter(seconds: float, rng: np.random.Generator) -> Wave:
    """Knocks, rustles, breaths and beeps, sparse or dense, at unit power."""
    wave = np.zeros(int(seconds * RATE))
    for _ in range(int(seconds * np.exp(rng.uniform(-1, 1.5))) + 1):
        time = _time(np.exp(rng.uniform(-3.5, 0.7)))
        beep = np.sin(2 * np.pi * np.exp(rng.uniform(4, 8)) * time * (1 + rng.normal(0, 0.1) * time))
        ragged = np.interp(time, np.linspace(0, time[-1], 20), rng.exponential(size=20) ** 2)
        knock, breath = np.exp(-6 * time / time[-1]), np.hanning(len(time))
        envelope = [knock, breath, breath * ragged][rng.integers(3)] * np.exp(rng.normal(0, 1))
        _add(
            wave, rng.uniform(0, seconds), (beep if rng.random() < 0.1 else _hiss(len(time), rng)) * envelope
        )
    return _normalised(wave)


def noise(seconds: float, rng: np.random.Generator) -> Wave:
    """A steady hiss, sometimes with a hum or a swell, at unit power."""
    time = _time(seconds)
    wave = _hiss(len(time), rng)
    if rng.random() < 0.3:
        wave += np.sin(np.pi * np.exp(rng.uniform(3.8, 6.5)) * time) ** (2 * rng.integers(1, 20)) * 10
    if rng.random() < 0.3:
        wave *= 1 + rng.uniform(0, 0.9) * np.sin(2 * np.pi * np.exp(rng.uniform(-2, 2)) * time)
    return _normalised(wave)
