import numpy as np
import pytest
from pyannote.database.util import load_rttm

from vbem.speech import Turn, format_rttm, read_rttm, read_uem, score

CLEAN = """\
SPEAKER café 1 0.50 2.00 <NA> <NA> Zoë <NA> <NA>
SPEAKER café 1 3.00 1.25 <NA> <NA> b <NA> <NA>
SPEAKER other 1 1.00 1.00 <NA> <NA> b <NA> <NA>
"""
TURNS = {"café": [Turn(0.5, 2.5, "Zoë"), Turn(3, 4.25, "b")], "other": [Turn(1, 2, "b")]}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace(" ", "\t").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("é", "e\u0301").encode(),
        CLEAN.replace(".", ",").replace("SPEAKER", "  speaker").encode(),
        CLEAN.replace(" <NA> <NA>\n", "\n\n").encode(),
        "\n".join(reversed(CLEAN.splitlines())).encode(),
        f";; a\n# b\nSPKR-INFO café 1 <NA> <NA> <NA> unknown b <NA>\n{CLEAN[:-1]} ;; c".encode(),
    ],
)
def test_rttm_as_people_save_it(tmp_path, content):
    (tmp_path / "a.rttm").write_bytes(content)
    assert read_rttm(tmp_path / "a.rttm") == read_rttm(tmp_path) == TURNS


@pytest.mark.parametrize("name", ["ÉÉÉ", "Å", "김", "Ωμέγα"])
def test_a_name_in_utf_8_is_never_taken_for_another_encoding(tmp_path, name):
    (tmp_path / "a.rttm").write_bytes(format_rttm("a", [Turn(0, 1, name)]).encode())
    assert read_rttm(tmp_path / "a.rttm") == {"a": [Turn(0, 1, name)]}


def test_another_encoding_is_refused_by_its_line(tmp_path):
    (tmp_path / "a.rttm").write_bytes(f";; a note\n{CLEAN}".encode("cp1252"))
    with pytest.raises(ValueError, match="line 2 is not UTF-8"):
        read_rttm(tmp_path / "a.rttm")


def test_a_stray_line_is_reported(tmp_path):
    (tmp_path / "a.rttm").write_bytes(f"My meeting\n{CLEAN}".encode())
    with pytest.warns(UserWarning, match="line 1"):
        assert read_rttm(tmp_path / "a.rttm") == TURNS


@pytest.mark.parametrize(
    ("read", "line", "cause"),
    [
        (read_rttm, "SPEAKER a 1 0 1", "8 to 10 fields"),
        (read_rttm, "SPEAKER a 1 0 -1 <NA> <NA> b", "'-1' is not a time"),
        (read_rttm, "SPEAKER a 1 nan 1 <NA> <NA> b", "'nan' is not a time"),
        (read_rttm, "SPEAKER my talk 1 0 1 <NA> <NA> b <NA>", "no spaces"),
        (read_rttm, "SPEAKER a 1 0 1 <NA> <NA> speaker one <NA> <NA>", "no spaces"),
        (read_rttm, "a 1 0 30", "not an RTTM record"),
        (read_uem, "a 1 5 2", "ends before"),
        (read_uem, "a 0 30", "4 fields"),
    ],
)
def test_a_bad_line_is_named(tmp_path, read, line, cause):
    (tmp_path / "a").write_text(f"\n{line}\n")
    with pytest.raises(ValueError, match=f"line 2.*{cause}"):
        read(tmp_path / "a")


def test_uem_regions_are_sorted_and_joined(tmp_path):
    (tmp_path / "a.uem").write_bytes(b";; note\r\na\t1\t8\t9\r\nb 1 0 1\r\na 1 0 3\r\na 1 2 5\r\n")
    regions = read_uem(tmp_path / "a.uem")
    assert {name: each.tolist() for name, each in regions.items()} == {"a": [[0, 5], [8, 9]], "b": [[0, 1]]}


def test_pyannote_loads_what_is_written(tmp_path):
    (tmp_path / "a.rttm").write_bytes(format_rttm("un café", [Turn(0.5, 2.0, "first voice", 0.75)]).encode())
    [(segment, _, speaker)] = load_rttm(tmp_path / "a.rttm")["un_café"].itertracks(yield_label=True)
    assert (*segment, speaker) == (0.5, 2.0, "first_voice")
    assert read_rttm(tmp_path / "a.rttm") == {"un_café": [Turn(0.5, 2.0, "first_voice", 0.75)]}


@pytest.mark.parametrize(
    ("collar", "skip_overlap", "published"), [(0.25, True, 2.10), (0.25, False, 12.53), (0, False, 18.99)]
)
def test_the_published_figures(shared, collar, skip_overlap, published):
    files = (shared / "scoring" / name for name in ("reference.rttm", "vbx.rttm", "all.uem"))
    assert round(100 * score(*files, collar, skip_overlap).der, 2) == published


def test_the_parts_of_the_error():
    reference = {"a": [Turn(0, 6, "x"), Turn(0, 6, "x"), Turn(6, 10, "y")]}
    result = score(reference, {"a": [Turn(1, 8, "1"), Turn(8, 13, "2")]})
    assert (result.missed, result.false_alarm, result.confusion) == pytest.approx((0.1, 0.3, 0.2))
    assert (result.der, result.speech) == pytest.approx((0.6, 10))


def test_purities_equal_the_papers_sums_over_frames():
    truth, guess = np.random.default_rng(0).integers(0, [[4], [6]], (2, 60))
    n = np.histogram2d(guess, truth, (range(7), range(5)))[0]
    acp = sum((row**2).sum() / row.sum() for row in n) / 60
    asp = sum((column**2).sum() / column.sum() for column in n.T[1:]) / (truth > 0).sum()
    turns = ({"a": [Turn(t, t + 1, str(who)) for t, who in enumerate(x) if who]} for x in (truth, guess))
    result = score(*turns, uem={"a": np.array([[0, 60]])})
    assert (result.acp, result.asp, result.k) == pytest.approx((acp, asp, np.sqrt(acp * asp)))


def test_a_missing_recording_counts_as_missed():
    with pytest.warns(UserWarning, match="counted as missed: other"):
        result = score(TURNS, {"café": TURNS["café"]})
    assert result.der == result.missed == pytest.approx(1 / 4.25)
    assert [each.der for each in result.recordings.values()] == [0, 1]


def test_nothing_to_score_is_an_error():
    with pytest.raises(ValueError, match="no turns"):
        score({}, TURNS)
    with pytest.raises(ValueError, match="UEM names none"):
        score(TURNS, TURNS, {"third": np.array([[0, 1]])})
