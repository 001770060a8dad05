import numpy as np
import pytest

from helpers import hamming
from vbem.speech import score
from vbem.speech.recipes import embeddings
from vbem.speech.speakers.plda import measure
from vbem.speech.timeline import Timeline, own_seconds, seconds_within
from vbem.speech.turns import Request

D = 128  # that of the real meeting, so that the two share compiled code
BETWEEN = np.geomspace(5, 0.5, D)


def simulate(order, windows=12, width=1.5, hop=0.75, seed=0):
    """Turns of these speakers, drawn from the PLDA: embeddings, times and each window's speaker."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(order, windows)
    means = rng.normal(size=(max(order) + 1, D)) * np.sqrt(BETWEEN)
    starts = hop * np.arange(len(labels))
    return means[labels] + rng.normal(size=(len(labels), D)), np.c_[starts, starts + width], labels


def diarize(vectors, times, between=None, **known):
    return embeddings.diarize(vectors, times, between, Request(**known))


def speakers_at(result, times):
    return [next(turn.speaker for turn in result.turns if turn.start <= t < turn.end) for t in times.mean(1)]


either = pytest.mark.parametrize("between", [BETWEEN, None], ids=["plda", "plain"])


@either
@pytest.mark.parametrize(("width", "hop"), [(1.5, 0.25), (1.0, 1.0), (3.0, 5.0)])
def test_speakers_are_recovered_for_any_window_and_hop(between, width, hop):
    vectors, times, labels = simulate([0, 1, 2, 0, 2, 1], 20, width, hop)
    result = diarize(vectors, times, between)
    assert hamming(labels, speakers_at(result, times)) == 0
    assert sum(turn.end - turn.start for turn in result.turns) == pytest.approx(own_seconds(times).sum())
    assert all(0.5 < turn.confidence <= 1 for turn in result.turns)
    assert max(result.evidence, key=lambda each: each.probability).speakers == 3
    assert sum(each.probability for each in result.evidence) == pytest.approx(1)


@either
@pytest.mark.parametrize("windows", [1, 2, 5, 100])
def test_one_speaker_alone_is_one_speaker(between, windows):
    vectors, times, _ = simulate([0], windows)
    assert [turn[:3] for turn in diarize(vectors, times, between).turns] == [(0, times.max(), "speaker_01")]


def test_units_and_the_order_of_the_rows_do_not_matter():
    vectors, times, _ = simulate([0, 1, 0, 2])
    shuffled = np.random.default_rng(0).permutation(len(times))
    expected = [turn[:3] for turn in diarize(vectors, times).turns]
    assert len(expected) == 4
    for scale in (1e-200, 1e200):
        assert [turn[:3] for turn in diarize(scale * vectors[shuffled], times[shuffled]).turns] == expected


def test_embeddings_without_noise_or_without_content():
    _, times, labels = simulate([0, 1, 0])
    assert hamming(labels, speakers_at(diarize(np.eye(D)[labels], times), times)) == 0
    assert len(diarize(np.zeros((len(times), D)), times).speakers) == 1
    assert diarize(np.empty((0, D)), np.empty((0, 2))).turns == ()


@pytest.mark.parametrize("d", [2, 15])
def test_the_variance_within_speakers_is_found_though_they_change_at_every_window(d):
    rng = np.random.default_rng(d)
    vectors = 30 * rng.normal(size=(3, d))[rng.integers(3, size=2000)] + 0.7 * rng.normal(size=(2000, d))
    starts = 1.5 * np.arange(2000)
    space = measure(vectors, np.c_[starts, starts + 1.5], None).space
    assert vectors.std(0) / space.vectors.std(0) == pytest.approx(0.7, rel=0.2)


@pytest.mark.parametrize(
    ("known", "count"),
    [({"speakers": 1}, 1), ({"max_speakers": 2}, 2), ({"min_speakers": 2}, 3), ({"min_speakers": 6}, 6)],
)
def test_what_is_known_of_the_count_holds(known, count):
    vectors, times, labels = simulate([0, 1, 0, 2, 1])
    result = diarize(vectors, times, **known)
    assert len(result.speakers) == count
    fewest, most = Request(**known).bounds(99)
    assert all(fewest <= each.speakers <= most for each in result.evidence)
    if count == 2:
        assert hamming(labels[labels < 2], speakers_at(result, times[labels < 2])) == 0


def test_there_are_no_more_speakers_than_windows():
    vectors, times, _ = simulate([0], 3)
    assert len(diarize(vectors, times, speakers=5).speakers) == 3


def test_speech_regions_bound_the_turns_and_hide_other_windows():
    vectors, times, _ = simulate([0, 1, 2])
    result = diarize(vectors, times, speech=np.array([[1.0, 8.0], [20.0, 99.0]]))
    assert [turn[:3] for turn in result.turns] == [(1, 8, "speaker_01"), (20, times.max(), "speaker_02")]
    assert diarize(vectors, times, speech=np.empty((0, 2))).turns == ()


def test_time_is_shared_among_windows_that_overlap_nest_or_leave_gaps():
    times = np.array([[0.0, 2.0], [1.0, 3.0], [5.0, 6.0], [4.0, 10.0]])
    assert own_seconds(times) == pytest.approx([1.5, 1.5, 0.5, 5.5])
    assert seconds_within(times, np.array([[0.5, 1.5], [5.5, 7.0]])) == pytest.approx([1, 0.5, 0.5, 1.5])
    turns = Timeline.of(times).turns(np.array([7, 3, 7, 3]), np.array([0.2, 0.4, 0.6, 0.8]))
    assert [(start, end, name[-1]) for start, end, name, _ in turns] == [
        (0, 1.5, "1"),
        (1.5, 3, "2"),
        (4, 5, "2"),
        (5, 6, "1"),
        (6, 10, "2"),
    ]
    assert [turn.confidence for turn in turns] == pytest.approx([0.2, 0.4, 0.8, 0.6, 0.8])


GOOD = {"embeddings": np.ones((2, 3), np.float16), "times": [[0, 1], [1, 2]]}


def test_read_takes_any_letter_case_and_ignores_other_arrays(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", Embeddings=np.eye(2), TIMES=GOOD["times"], notes=np.array([{}]))
    vectors, times, between = embeddings.read(tmp_path / "a.npz")
    assert (vectors.tolist(), times.tolist(), between) == ([[1, 0], [0, 1]], GOOD["times"], None)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"xvectors": 1, "times": 1}, "no array named embeddings; it holds xvectors, times"),
        (GOOD | {"embeddings": np.array([{}, {}])}, "without pickle"),
        (GOOD | {"embeddings": [["a"], ["b"]]}, "real numbers"),
        (GOOD | {"embeddings": [[0], [np.nan]]}, r"embeddings\[1\] holds NaN"),
        (GOOD | {"embeddings": [1, 2]}, "a row for each window"),
        (GOOD | {"times": [0, 1]}, "a start and an end for each of 2"),
        (GOOD | {"times": [[0, 1], [2, 1.5]]}, r"times\[1\] is \[2.0, 1.5\]"),
        (GOOD | {"between_variance": np.eye(3)}, "each of 3 dimensions"),
        (GOOD | {"between_variance": [1, -1, 1]}, "negative"),
        (GOOD | {"between_variance": [1, 1e30, 1]}, "within-speaker variance of 1"),
    ],
)
def test_read_names_the_file_and_what_is_wrong_in_it(tmp_path, arrays, message):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(ValueError, match=rf"bad\.npz.*{message}"):
        embeddings.read(tmp_path / "bad.npz")


@pytest.mark.parametrize("kept", [0, 300])
def test_read_refuses_a_file_that_was_cut_short(tmp_path, kept):
    path = tmp_path / "cut.npz"
    np.savez(path, **GOOD)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"not an \.npz file"):
        embeddings.read(path)


@pytest.mark.parametrize("plda", [True, False])
def test_a_real_meeting_has_four_speakers(shared, plda):
    vectors, times, between = embeddings.read(shared / "embeddings/ES2005a.npz")
    result = diarize(vectors, times, between if plda else None)
    found = score(
        shared / "embeddings/ES2005a.rttm", {"ES2005a": result.turns}, None, 0.25, skip_overlap=True
    )
    assert len(result.speakers) == 4
    assert found.der <= 0.0706


def test_a_real_meeting_played_twice_has_four_speakers(shared):
    vectors, times, between = embeddings.read(shared / "embeddings/ES2005a.npz")
    # Less two windows, the length shares its compiled code with the meeting's own.
    result = diarize(np.r_[vectors, vectors][2:], np.r_[times, times + times.max()][2:], between)
    assert len(result.speakers) == 4
