"""One label for one voice over several recordings."""

import numpy as np
import pytest

import vbem
from vbem.speech import read_audio
from vbem.speech.speakers.identity import link
from vbem.speech.speakers.prints import Print

ANN, BOB, CY = (Print(vector, 30.0) for vector in np.eye(3))


def test_two_speakers_of_one_recording_stay_two_and_names_spread():
    recordings = [{"a": ANN, "b": BOB}, {"a": BOB, "b": BOB, "c": CY}, {"Ann": ANN}, {}, {"Ann": CY}]
    first, second, third, silent, _ = link(recordings, ["Ann", "speaker_01"], "embedder")
    assert (first, third, silent) == ({"a": "speaker_02", "b": "speaker_03"}, {"Ann": "Ann"}, {})
    assert len(set(second.values())) == 3
    assert link(recordings[:3], ["Ann"], "embedder")[0] == {"a": "Ann", "b": "speaker_01"}


@pytest.mark.parametrize("offset", [0, 8])
def test_embeddings_are_linked_wherever_their_origin_lies(offset):
    rng, times = np.random.default_rng(0), np.arange(60)[:, None] + [0.0, 1.0]
    people = rng.normal(0, 3, (3, 128)) + offset
    talks = [people[np.repeat(pair, 30)] + rng.normal(size=(60, 128)) for pair in ([0, 1], [2, 0])]
    first, second = vbem.link(vbem.diarize(each, times=times) for each in talks)
    assert (first.speakers, second.speakers) == (["speaker_01", "speaker_02"], ["speaker_03", "speaker_01"])
    assert first.vectors["speaker_02"] == pytest.approx(people[1] / np.linalg.norm(people[1]), abs=0.02)
    with pytest.raises(ValueError, match="from one extractor"):
        vbem.link([first, vbem.diarize(talks[0][:, :32], times=times)])


def test_readers_are_known_again_in_another_sitting(shared):
    paths = [
        path
        for reader in (1089, 3570, 6829, 7176)
        for path in sorted(shared.glob(f"sittings/{reader}-*"))[:2]
    ]
    results = vbem.link(
        vbem.diarize(read_audio(path)[: 60 * 16_000], rate=16_000, speakers=1) for path in paths
    )
    assert [each.speakers for each in results] == [
        [f"speaker_0{number}"] for number in (1, 1, 2, 2, 3, 3, 4, 4)
    ]
