"""A speaker for each channel, with the example's voices seated at microphones of their own."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile

import vbem
from vbem.speech import read_audio, read_rttm, score

EXAMPLE = Path(__file__).parents[2] / "examples" / "conversation.opus"
RATE, SECONDS = 16_000, 36


@pytest.fixture(scope="module")
def studio():
    """Each voice's track, with the second moved so that it talks over the first, and the true turns."""
    samples, tracks, turns = read_audio(EXAMPLE) / 2**15, np.zeros((3, SECONDS * RATE)), []
    for turn in read_rttm(EXAMPLE.with_suffix(".rttm"))["conversation"]:
        who = ["ljspeech", "john", "cori"].index(turn.speaker)
        moved = turn._replace(start=turn.start - 3 * (who == 1), end=turn.end - 3 * (who == 1))
        if moved.end < SECONDS:
            said = samples[int(turn.start * RATE) : int(turn.end * RATE)]
            tracks[who, int(moved.start * RATE) :][: len(said)] = said
            turns.append(moved._replace(speaker=f"channel_{who + 1}"))
    return tracks, sorted(turns)


def microphones(tracks, bleed, gains=1.0):
    """Each also hears the others, 4 ms later, and has a noise of its own."""
    heard = tracks + bleed * np.roll(tracks.sum(0) - tracks, 64, axis=1)
    return (heard + np.random.default_rng(0).normal(0, 3e-4, heard.shape)) * np.reshape(gains, (-1, 1))


@pytest.mark.parametrize(("bleed", "gains"), [(0, 1), (0.25, 1), (0.15, [1, 0.05, 0.4])])
def test_bleed_is_rejected_and_overlap_is_kept(studio, bleed, gains):
    tracks, turns = studio
    result = vbem.diarize(microphones(tracks, bleed, gains), rate=RATE, channels=True)
    assert (result.route, result.speakers) == ("channels", ["channel_1", "channel_2", "channel_3"])
    assert score({"a": turns}, {"a": result.turns}, collar=0.25).der < 0.05


def test_a_silent_channel_and_a_copy_are_no_speakers(studio):
    voice = studio[0][0]
    with pytest.warns(UserWarning, match="Channel 1 holds the same sound"):
        assert vbem.diarize([voice / 3, 0 * voice, voice], rate=RATE, channels=True).speakers == ["channel_3"]
    assert vbem.diarize(np.zeros((2, RATE)), rate=RATE, channels=True).turns == ()


def test_channels_are_suggested_only_where_they_plainly_differ(studio, tmp_path):
    tracks = studio[0][:2]
    soundfile.write(tmp_path / "call.wav", microphones(tracks, 0.1).T, RATE)
    with pytest.warns(UserWarning, match=r"call\.wav has channels that plainly differ.*--channels"):
        vbem.diarize(tmp_path / "call.wav")
    with warnings.catch_warnings(action="error"):
        for stereo in (
            microphones(tracks, 0.6),
            microphones(tracks, 1, [1, 0.1]),
            microphones(tracks * [[1], [0]], 0),
        ):
            vbem.diarize(stereo, rate=RATE)


def test_one_channel_is_refused():
    with pytest.raises(ValueError, match="only one channel"):
        vbem.diarize(np.zeros(RATE), rate=RATE, channels=True)
