"""The default recipe from samples to turns, and its parts."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter, resample_poly

import vbem
from experiments.conversations import FOLDS, Recording, real, simulated
from experiments.programmes import sittings
from vbem.inference.vbem import estep
from vbem.speech import read_rttm, score
from vbem.speech.recipes.default import diarize
from vbem.speech.signal.audio import RATE, read_audio
from vbem.speech.signal.bands import band_energies
from vbem.speech.signal.denoising import denoised
from vbem.speech.signal.detection import detect, speech_probability, speech_regions
from vbem.speech.signal.spectra import mel_filters, power_spectra
from vbem.speech.turns import Request

EXAMPLE = Path(__file__).parents[2] / "examples" / "conversation"
FOLD_CONSTANTS = str(Path(__file__).parents[2] / "experiments" / "folds" / "{}.json")


@pytest.fixture(scope="module")
def conversation():
    return read_audio(EXAMPLE.with_suffix(".opus"))


@pytest.fixture(scope="module")
def show(shared):
    path = shared / "shows" / "show13.opus"
    return read_audio(path), read_rttm(path.with_suffix(".rttm"))["show13"]


def error_rate(reference, result):
    return score({"it": list(reference)}, {"it": list(result.turns)}, collar=0.25).der


def between(samples, start, end):
    return samples[int(start * RATE) : int(end * RATE)]


@pytest.mark.parametrize("gain", [1, 0.03])
def test_the_example_has_three_speakers_at_any_level(conversation, gain):
    result = diarize((conversation * gain).astype(np.int16), Request())
    assert len(result.speakers) == 3
    assert error_rate(read_rttm(EXAMPLE.with_suffix(".rttm"))["conversation"], result) < 0.05
    assert all(0 < turn.confidence <= 1 for turn in result.turns)
    assert sum(each.probability for each in result.evidence) == pytest.approx(1)
    assert max(result.evidence, key=lambda each: each.probability).speakers == 3


def test_a_recording_of_a_like_length_needs_no_new_trace(conversation, monkeypatch, code_folder):
    traces, plain = [], estep._Chunks.__init__
    monkeypatch.setattr(estep._Chunks, "__init__", lambda *args: traces.append(1) or plain(*args))
    diarize(conversation, Request())
    first = len(traces)
    diarize(between(conversation, 0, 60), Request())
    assert 1 <= first == len(traces) <= 4


@pytest.mark.parametrize(
    ("given", "count"),
    [
        ({"speakers": 1}, 1),
        ({"speakers": 2}, 2),
        ({"speakers": 7}, 7),
        ({"min_speakers": 5}, 5),
        ({"max_speakers": 2}, 2),
        ({"min_speakers": 2, "max_speakers": 9}, 3),
    ],
)
def test_a_requested_count_is_kept(conversation, given, count):
    assert len(diarize(conversation, Request(**given)).speakers) == count


def test_given_regions_are_the_speech(conversation):
    result = diarize(conversation, Request(speech=np.array([[2.0, 9.5], [20.0, 20.05], [60.0, 999.0]])))
    spoken = sum(turn.end - turn.start for turn in result.turns)
    assert spoken == pytest.approx(7.5 + 0.05 + result.duration - 60, abs=0.03)
    assert diarize(conversation, Request(speech=np.zeros((0, 2)))).turns == ()


@pytest.mark.parametrize("seconds", [0.03, 0.5, 4])
def test_regions_of_digital_silence_get_no_more_speakers_than_blocks(seconds):
    request = Request(speech=np.array([[0.0, 9.0]]), speakers=3)
    result = diarize(np.zeros(int(seconds * RATE), np.int16), request)
    assert len(result.speakers) == (3 if seconds > 3 else 1)
    assert np.isfinite([turn.confidence for turn in result.turns]).all()


def _without_speech():
    time, hiss = np.arange(20 * RATE) / RATE, np.random.default_rng(0).standard_normal(20 * RATE)
    pitch = 220 * 2 ** (np.array([0, 4, 7, 12, 7, 4])[(3 * time).astype(int) % 6] / 12)
    tune = sum(np.sin(2 * np.pi * k * np.cumsum(pitch) / RATE) / k for k in range(1, 9))
    return {
        "nothing": time[:0],
        "less than a frame": 3000 * hiss[:100],
        "one frame": 3000 * hiss[:400],
        "silence": 0 * time,
        "dither": hiss,
        "white noise": 3000 * hiss,
        "rumble": 300 * lfilter([1], [1, -0.99], hiss),
        "a tone": 8000 * np.sin(2 * np.pi * 440 * time),
        "a tune": 5000 * tune * np.exp(-2 * (3 * time % 1)),
    }


@pytest.mark.parametrize("name", _without_speech())
def test_no_speech_gives_no_turns(name):
    assert diarize(_without_speech()[name].astype(np.int16), Request()).turns == ()


def test_a_show_meets_its_target_and_keeps_its_count_when_played_twice(show):
    samples, reference = show
    result = diarize(samples, Request())
    assert error_rate(reference, result) < 0.08
    assert abs(len(result.speakers) - 13) <= 2
    assert abs(len(diarize(np.tile(samples, 2), Request()).speakers) - len(result.speakers)) <= 1


@pytest.mark.parametrize(("who", "seconds"), [(0, 20), (0, 1800), (1, 1800)])
def test_one_speaker_alone_is_one_speaker(show, who, seconds):
    samples, reference = show
    name = list(dict.fromkeys(turn.speaker for turn in reference))[who]
    alone = np.concatenate([between(samples, t.start, t.end) for t in reference if t.speaker == name])
    assert len(diarize(between(alone, 0, seconds), Request()).speakers) == 1


def test_a_readers_sittings_are_one_speaker(shared):
    samples = np.concatenate([each[: 60 * RATE] for each in sittings(shared, "5105")])
    assert len(vbem.diarize(samples, rate=RATE, constants=FOLD_CONSTANTS.format(0)).speakers) == 1


def strummed(seconds):
    """Synthetic guitar chords, by Karplus and Strong's delay line. No training sound was made this way."""
    rng, wave = np.random.default_rng(0), np.zeros((int(seconds) + 3) * RATE)
    for beat in range(int(2 * seconds)):
        root = [0, 5, 7, 2][beat // 4 % 4]
        for string, step in enumerate([0, 7, 12, 16, 19]):
            delay = round(RATE / (110 * 2 ** ((root + step) / 12)))
            periods = [rng.uniform(-1, 1, delay)]
            while len(periods) * delay < 1.5 * RATE:
                periods.append(0.498 * (periods[-1] + np.roll(periods[-1], 1)))
            wave[beat * RATE // 2 + 200 * string :][: len(periods) * delay] += np.concatenate(periods)
    return 3000 * wave[: round(seconds * RATE)] / wave.std()


def test_the_denoiser_takes_out_unfamiliar_music_and_leaves_clean_speech(conversation):
    music = strummed(len(conversation) / RATE)
    clean, mixed = (
        band_energies(x) for x in (conversation, conversation + music * conversation.std() / music.std() / 3)
    )
    floor = 1e-3 * clean.mean()
    before, after = (
        np.mean(np.log((each + floor) / (clean + floor)) ** 2) for each in (mixed, denoised(mixed))
    )
    assert after < 0.75 * before
    assert denoised(clean).sum() == pytest.approx(clean.sum(), rel=0.2)


def test_music_that_was_not_in_the_training_is_rejected_and_speech_over_it_is_kept(conversation):
    music = strummed(len(conversation) / RATE)
    assert len(speech_regions(music.astype(np.int16))) == 0
    bed = music * conversation.std() / music.std() / 4
    clean, mixed = (np.diff(speech_regions(x)).sum() for x in (conversation, (conversation + bed) / 2))
    assert mixed == pytest.approx(clean, rel=0.1)


@pytest.mark.parametrize(
    ("group", "target"), [("conversations", 0.167), ("talks", 0.147), ("sittings", 0.07)]
)
def test_real_recordings_meet_their_target_with_constants_from_other_recordings(shared, group, target):
    reference, regions, found = {}, {}, {}
    for each in real(shared, (group,)):
        reference[each.name], regions[each.name] = each.reference, each.scored
        found[each.name] = vbem.diarize(
            each.samples, rate=RATE, constants=FOLD_CONSTANTS.format(each.fold)
        ).turns
    assert score(reference, found, regions, collar=0.25).der <= target


def test_voices_that_alternate_quickly_are_told_apart(show):
    samples, reference = show
    fold = next(index for index, names in enumerate(FOLDS) if "show13" in names)
    talks = simulated(Recording("show13", "shows", fold, samples / np.float32(2**15), reference, None), 18)
    pairs = {each.name: each for each in talks if each.group == "alternating"}
    truth = {name: each.reference for name, each in pairs.items()}
    mixed = {name: vbem.diarize(each.samples, rate=RATE).turns for name, each in pairs.items()}
    apart = {
        name: vbem.diarize(each.channels, rate=RATE, channels=True).turns for name, each in pairs.items()
    }
    assert score(truth, mixed, collar=0.25).der < 0.25
    assert score(truth, apart, collar=0.25).der < 0.15


LOST = pytest.mark.xfail(reason="its voices differ too little below 4 kHz", strict=True)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("talks/harper_0002f70f.opus", 2),
        ("talks/ami_ES2004c_2100.opus", 4),
        ("conversations/ami_mixture60.flac", 3),
        pytest.param("conversations/ami_dev00.flac", 2, marks=LOST),
    ],
)
def test_the_telephone_rate_keeps_the_count(shared, name, count):
    samples = read_audio(shared / name) / 2**15
    wide, narrow = vbem.diarize(samples, rate=RATE), vbem.diarize(resample_poly(samples, 1, 2), rate=8000)
    assert len(narrow.speakers) == len(wide.speakers) == count


def test_the_telephone_rate_keeps_the_speech_of_a_far_microphone(shared):
    samples = read_audio(shared / "talks" / "ami_ES2004c_2100.opus")
    narrow = resample_poly(resample_poly(samples.astype(float), 1, 2), 2, 1).round().astype(np.int16)
    wide, narrow = (detect(speech_probability(band_energies(each))) for each in (samples, narrow))
    assert wide.mean() > 0.8 and (wide != narrow).mean() < 0.005


def test_gain_changes_nothing(shared):
    samples = read_audio(shared / "conversations" / "vox_aepyx.flac") / 2**15
    loud, *others = (vbem.diarize(gain * samples, rate=RATE).turns for gain in (1, 0.1, 1e-4, 300))
    for turns in others:
        assert [turn[:3] for turn in turns] == [turn[:3] for turn in loud]


def test_a_tone_falls_into_the_mel_filter_around_it():
    filters = mel_filters(40, 20, 8000)
    np.testing.assert_allclose(filters[3:230].sum(1), 1, atol=1e-5)
    tone = np.sin(2 * np.pi * 1000 * np.arange(400) / RATE, dtype=np.float32)[None]
    band = (power_spectra(tone, np.hamming(400).astype(np.float32)) @ filters).argmax()
    # 1000 Hz is 1000 mel, 20 Hz is 31.7 and 8000 Hz is 2840.
    assert band == round((1000 - 31.7) / ((2840 - 31.7) / 41)) - 1
