import av
import numpy as np
import pytest
import soundfile
from scipy.linalg import solve_toeplitz

from vbem.speech import lpcc, read_audio
from vbem.speech.signal import audio
from vbem.speech.signal.frames import map_frames


def tone(rate, seconds=1.0):
    return 0.25 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def error_from_tone(samples):
    """The largest error away from the ends, in steps of 16 bits."""
    return np.abs(samples - 2**15 * tone(16_000, len(samples) / 16_000))[200:-200].max()


def mp3(path, rate):
    with av.open(path, "w", "mp3", options={"write_xing": "0", "id3v2_version": "0"}) as container:
        stream = container.add_stream("libmp3lame", rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone(rate, 2)[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    path = tmp_path / "tagged.wav"
    with soundfile.SoundFile(path, "w", 16_000, 1) as file:
        file.title = "cafe"
        file.write(tone(16_000))
    assert b"cafe" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert error_from_tone(read_audio(path)) < 2


def test_every_format_gives_the_same_utterance(shared):
    expected = soundfile.read(shared / "formats" / "s16.wav", dtype="int16")[0]
    files = sorted((shared / "formats").iterdir())
    assert len(files) == 18
    for file in files:
        samples = read_audio(file)
        assert 0 <= len(samples) - len(expected) < 1024, file.name
        assert np.corrcoef(samples[: len(expected)], expected)[0, 1] > 0.97, file.name
    np.testing.assert_array_equal(read_audio(shared / "formats" / "s16.flac"), expected)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2), (96_000, 6), (48_000, 11)])
def test_any_rate_and_channels(tmp_path, rate, channels):
    values = np.tile(tone(rate)[:, None], channels)
    soundfile.write(tmp_path / "a.wav", values, rate)
    for samples in (
        read_audio(tmp_path / "a.wav"),
        *(audio.from_samples(x, rate) for x in (values, values.T)),
    ):
        assert len(samples) == 16_000
        assert error_from_tone(samples) < 10


@pytest.mark.parametrize(
    ("dtype", "unit", "zero"),
    [("int16", 2**15, 0), ("int32", 2**31, 0), (int, 2**15, 0), ("uint8", 128, 128)],
)
def test_integers_have_their_own_full_scale(dtype, unit, zero):
    samples = audio.from_samples(np.rint(tone(16_000) * unit + zero).astype(dtype), 16_000)
    assert error_from_tone(samples) <= max(2**14 / unit, 1)


def test_channels_in_opposite_phase_do_not_cancel(tmp_path):
    values = tone(16_000)[:, None] * [1, -1]
    soundfile.write(tmp_path / "a.wav", values, 16_000)
    assert error_from_tone(read_audio(tmp_path / "a.wav")) < 2
    assert error_from_tone(audio.from_samples(values, 16_000)) < 2


def test_loud_floats_are_turned_down_as_a_whole(tmp_path):
    values = tone(16_000, 40) * np.repeat([4000.0, 40_000.0], 16_000 * 20)
    soundfile.write(tmp_path / "a.wav", values, 16_000, "FLOAT")
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav"), values * 2**15 / 2**14, atol=1.5)


def test_a_stream_may_change_its_rate(tmp_path):
    (tmp_path / "both.mp3").write_bytes(mp3(tmp_path / "a.mp3", 22_050) + mp3(tmp_path / "b.mp3", 44_100))
    assert len(read_audio(tmp_path / "both.mp3")) / 16_000 == pytest.approx(4.1, abs=0.1)


def test_a_damaged_packet_is_skipped_with_a_warning(tmp_path):
    soundfile.write(tmp_path / "a.flac", tone(16_000, 10), 16_000)
    whole = (tmp_path / "a.flac").read_bytes()
    (tmp_path / "a.flac").write_bytes(whole[: len(whole) * 4 // 5])
    with pytest.warns(UserWarning, match="damaged packet"):
        assert len(read_audio(tmp_path / "a.flac")) / 16_000 == pytest.approx(8, abs=0.5)


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"some words\n" * 9, "is not audio")])
def test_what_is_not_audio_is_named(tmp_path, content, cause):
    (tmp_path / "a.wav").write_bytes(content)
    with pytest.raises(ValueError, match=f"a.wav {cause}"):
        read_audio(tmp_path / "a.wav")


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (np.full(99, np.nan), 8000, "not finite"),
        (np.zeros((2, 2, 2)), 8000, "one axis"),
        (np.zeros(99), 16, "in hertz"),
        (np.broadcast_to(0.0, 25 * 3600 * 8000), 8000, "limit of 24 hours"),
    ],
)
def test_bad_samples_are_refused(samples, rate, cause):
    with pytest.raises(ValueError, match=cause):
        audio.from_samples(samples, rate)


@pytest.mark.parametrize("length", [0, 6, 7, 20_000])
def test_chunks_of_frames_join_up(length):
    samples = np.arange(length, dtype=np.int16)
    ends = map_frames(lambda frames: frames[:, [0, -1]], samples, width=7, hop=3)
    np.testing.assert_array_equal(ends, np.arange(0, length - 6, 3)[:, None] + [0, 6])


def test_lpcc_is_the_cepstrum_of_the_predictor():
    samples = np.convolve(np.random.default_rng(0).normal(0, 900, 800), [1, 0.9, 0.5], "same").astype(
        np.int16
    )
    frame = samples[160:640].astype(float)
    frame = (frame - 0.97 * np.r_[frame[0], frame[:-1]]) * np.hamming(480)
    lags = np.correlate(frame, frame, "full")[479:492]
    spectrum = 1 / np.fft.rfft(np.r_[1, -solve_toeplitz(lags[:-1], lags[1:])], 4096)
    np.testing.assert_allclose(lpcc(samples)[1], 2 * np.fft.irfft(np.log(abs(spectrum)))[1:13], atol=1e-4)
    assert not lpcc(np.zeros(800, np.int16)).any()
