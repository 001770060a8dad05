"""A sound stays at its time in the file, whatever is missing or damaged before it."""

import io
import warnings
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile

from vbem.speech import read_audio

RATE = 48_000


def hiss(seconds, beep, rate=RATE):
    """Faint noise, with a loud tone from `beep` on for half a second."""
    time = np.arange(seconds * rate) / rate
    tone = 0.5 * np.sin(2 * np.pi * 440 * time) * ((beep <= time) & (time < beep + 0.5))
    return (tone + np.random.default_rng(0).normal(0, 0.01, len(time))).astype(np.float32)


def encoded(form, codec, sound, dropped=(0, 0), delay=0, video=False):
    """A file without the packets of the `dropped` seconds, whose sound starts after a `delay`."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", form) as container:
        stream = container.add_stream(codec, RATE, layout="mono")
        if video:
            pictures = container.add_stream(
                "mpeg2video" if form == "mpegts" else "mpeg4", 5, width=32, height=32
            )
            for index in range(5 * (delay + 1)):
                picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
                picture.pts = index
                container.mux(pictures.encode(picture))
            container.mux(pictures.encode(None))
        frame = av.AudioFrame.from_ndarray(sound[None], "fltp", "mono")
        frame.sample_rate, frame.pts, frame.time_base = RATE, delay * RATE, Fraction(1, RATE)
        packets = [*stream.encode(frame), *stream.encode(None)]
        container.mux([each for each in packets if not dropped[0] <= each.pts * each.time_base < dropped[1]])
    return buffer.getvalue()


def vorbis(sound, rate):
    buffer = io.BytesIO()
    soundfile.write(buffer, sound, rate, format="OGG")
    return buffer.getvalue()


def damaged(content):
    start, length = len(content) // 4, len(content) // 12
    return content[:start] + np.random.default_rng(1).bytes(length) + content[start + length :]


@pytest.fixture
def beeps(tmp_path):
    """When each tone of a file starts."""

    def beeps(content):
        (tmp_path / "sound").write_bytes(content)
        samples = read_audio(tmp_path / "sound").astype(float)
        windows = samples[: len(samples) // 400 * 400].reshape(-1, 400)
        is_tone = np.abs(np.fft.rfft(windows)[:, 11]) > 0.3 * 2**15 * 200
        return (np.flatnonzero(np.diff(is_tone.astype(int), prepend=0) > 0) / 40).tolist()

    return beeps


@pytest.mark.parametrize(("form", "codec"), [("mpegts", "mp2"), ("matroska", "aac"), ("webm", "libopus")])
def test_a_gap_in_a_stream_is_filled_and_reported(beeps, form, codec):
    with pytest.warns(UserWarning, match=r"lacks 5\.0 s of sound, first at 2\.0 s"):
        assert beeps(encoded(form, codec, hiss(9, 8), dropped=(2, 7))) == pytest.approx([8], abs=0.06)


@pytest.mark.parametrize("form", ["matroska", "mp4", "mpegts"])
def test_sound_that_starts_after_its_video_keeps_the_videos_time(beeps, form):
    with warnings.catch_warnings(action="error"):
        assert beeps(encoded(form, "aac", hiss(2, 1), delay=3, video=True)) == pytest.approx([4], abs=0.06)


@pytest.mark.parametrize(("form", "codec"), [("ogg", "libopus"), ("webm", "libopus"), ("mpegts", "aac")])
def test_damage_loses_no_time_where_there_are_time_stamps(beeps, form, codec):
    with pytest.warns(UserWarning, match="damaged"):
        assert beeps(damaged(encoded(form, codec, hiss(12, 11)))) == pytest.approx([11], abs=0.06)


@pytest.mark.parametrize(("form", "codec"), [("ac3", "ac3"), ("adts", "aac")])
def test_a_damaged_stream_without_time_stamps_is_read_with_a_warning(beeps, form, codec):
    with pytest.warns(UserWarning, match="later times may be early"):
        [beep] = beeps(damaged(encoded(form, codec, hiss(6, 5))))
    assert 4.3 < beep < 5.1


def test_a_file_that_was_cut_short_says_so(beeps):
    content = encoded("webm", "libopus", hiss(8, 1))
    with pytest.warns(UserWarning, match="cut short"):
        assert beeps(content[: len(content) // 2]) == pytest.approx([1], abs=0.06)


@pytest.mark.parametrize("second", ["the same", "another rate", "another codec"])
def test_each_link_of_a_chained_ogg_follows_the_last(beeps, second):
    first = vorbis(hiss(3, 1, 16_000), 16_000)
    middle = {
        "the same": lambda: first,
        "another rate": lambda: vorbis(hiss(3, 1, 44_100), 44_100),
        "another codec": lambda: encoded("ogg", "libopus", hiss(3, 1)),
    }[second]()
    with warnings.catch_warnings(action="error"):
        assert beeps(first + middle + vorbis(hiss(3, 1, 16_000), 16_000)) == pytest.approx(
            [1, 4, 7], abs=0.08
        )
