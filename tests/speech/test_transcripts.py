import json

import pytest

from vbem.speech import Turn
from vbem.speech.transcripts.lines import Line, Speakers
from vbem.speech.transcripts.reading import read_transcript
from vbem.speech.transcripts.subtitles import format_subtitles

SPEAKERS = Speakers([Turn(0, 4, "Zoë"), Turn(4, 9, "<b>")])

SRT = """\
1
00:00:00,500 --> 00:00:04,500
<i>Café</i> at
10

2
00:00:05,000 --> 00:00:08,000 X1:5
a < b
"""
SAID = [Line(0.5, 4.5, "Café at 10", "Zoë"), Line(5, 8, "a < b", "<b>")]
WORDS = [("Yes,", 3.0, 3.5), ("no.", 4.2, 4.6), ("No!", 4.7, 6.0)]
SPLIT = [Line(3, 3.5, "Yes,", "Zoë"), Line(4.2, 6, "no. No!", "<b>")]


@pytest.fixture
def labelled(tmp_path):
    def labelled(content):
        (tmp_path / "a").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_transcript(tmp_path / "a").labelled(SPEAKERS)

    return labelled


@pytest.mark.parametrize(
    "content",
    [
        SRT,
        SRT.replace("\n", "\r\n").encode("utf-8-sig"),
        SRT.replace("\n", "\r").encode("utf-16"),
        SRT.replace(",", ".").replace("00:00:0", "0:00:0").replace(" --> ", "-->"),
        SRT.replace("\n\n", "\n").rstrip(),
        "\n\n" + SRT.replace("\n", " \n\n"),
    ],
)
def test_srt_as_people_save_it(labelled, content):
    assert labelled(content).lines() == SAID


def test_srt_is_written_back_with_its_numbers_markup_and_places(labelled):
    assert labelled(SRT).text() == SRT.replace("<i>", "Zoë: <i>").replace("a <", "<b>: a <") + "\n"


def test_vtt_keeps_all_else_and_changes_voice_at_its_inner_times(labelled):
    head = "WEBVTT - a title\n\nNOTE 1 --> 2\n\nintro\n00:03.000 --> 00:06.000 align:start\n"
    result = labelled(f"{head}<v Old>Yes &amp; <00:04.200>no. <00:04.700>No!</v>\n\nNOTE the end\n")
    voiced = "<v Zoë>Yes &amp; </v><v &lt;b&gt;><00:04.200>no. <00:04.700>No!</v>"
    assert result.text() == f"{head}{voiced}\n\nNOTE the end\n\n"
    assert result.lines() == [Line(3, 4.2, "Yes &", "Zoë"), Line(4.2, 6, "no. No!", "<b>")]


def test_vtt_made_from_plain_text_reads_back_the_same(labelled):
    lines = [Line(0.5, 1, "<script> & <v x> -->", "Zoë"), Line(3661.25, 3662, "late")]
    assert labelled(format_subtitles(lines, ".vtt")).lines() == lines


def test_whispers_json_gains_a_speaker_for_each_segment_and_word(labelled):
    words = [{"word": f" {word}", "start": start, "end": end} for word, start, end in WORDS]
    segment = {"id": 0, "start": 3, "end": 6, "text": " Yes, no. No!", "words": words}
    result = labelled(json.dumps({"language": "en", "segments": [segment]}))
    named = [word | {"speaker": who} for word, who in zip(words, ["Zoë", "<b>", "<b>"], strict=True)]
    expected = {"language": "en", "segments": [segment | {"words": named, "speaker": "<b>"}]}
    assert json.loads(result.text()) == expected
    assert result.lines() == SPLIT


@pytest.mark.parametrize(
    ("document", "lines"),
    [
        ({"words": [{"word": w, "start": a, "end": b} for w, a, b in WORDS], "segments": []}, SPLIT),
        (
            {"transcription": [{"offsets": {"from": 500, "to": 900}, "text": " a"}]},
            [Line(0.5, 0.9, "a", "Zoë")],
        ),
        ({"chunks": [{"timestamp": [5, None], "text": "a"}]}, [Line(5, 5, "a", "<b>")]),
        (
            [{"start": 1, "end": 2, "text": "a 5", "words": [{"word": "a"}, {"word": "5"}]}],
            [Line(1, 1, "a 5", "Zoë")],
        ),
        ({"segments": []}, []),
    ],
)
def test_the_json_of_whispers_ports(labelled, document, lines):
    assert labelled(json.dumps(document)).lines() == lines


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SRT.encode("cp1252"), "line 3 is not UTF-8"),
        ("Some words\nand more", "is not SRT, VTT or Whisper's JSON"),
        (SRT.replace("05,000 -->", "05,000 ->"), "line 7: times must look like"),
        (SRT.replace("08,000", "01,000"), "line 7: the cue ends before it starts"),
        ('{"segments": [\n{"start": }]}', "line 2 is not valid JSON"),
        ('{"text": "no times"}', "no list"),
        ('{"segments": [{"start": 0, "end": 1, "text": "a"}, {"text": "b"}]}', "segment 2"),
        ('{"segments": [{"start": NaN, "end": 1, "text": "a"}]}', "segment 1"),
        ("[1, 2]", "segment 1"),
    ],
)
def test_a_bad_transcript_is_named_with_its_cause(labelled, content, cause):
    with pytest.raises(ValueError, match=cause):
        labelled(content)


def test_a_word_goes_to_who_talks_longest_or_nearest_and_stays_with_its_sentence_in_overlap():
    speakers = Speakers([Turn(0, 3, "a"), Turn(2, 6, "b")])
    assert [speakers.of(*span) for span in [(1, 2.5), (2.5, 4), (7, 7.5), (9, 10)]] == ["a", "b", "b", None]
    assert [speakers.of(2.2, 2.6, favourite) for favourite in "ab"] == ["a", "b"]
