import json

import pytest

from vbem.speech import Turn, format_rttm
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
            [Line(1, 2, "a 5", "Zoë")],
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
        (SRT.replace("Café</i> at", "Café").encode("cp1252"), "line 3 is not UTF-8"),
        ("1\nsoon --> later\nHello", "line 2: times must look like"),
        *((f'{{"segments": [], "a": {"[" * depth}{"]" * depth}}}', "nested") for depth in (600, 5000)),
        ('{"segments": [\n{"start": }]}', "line 2 is not valid JSON"),
        ('{"text": "no times"}', "no list"),
        ('{"segments": [{"start": 0, "end": 1, "text": "a"}, {"start": 1}]}', "segment 2"),
        ('{"segments": [{"text": "a"}]}', "has no times"),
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


def timed(words, key="word"):
    """The first word is Zoë's, and the others are the next speaker's."""
    return [{key: word, "start": 3.3 + 0.7 * i, "end": 3.9 + 0.7 * i} for i, word in enumerate(words)]


def said(transcript):
    return [(line.text, line.speaker) for line in transcript.lines()]


@pytest.mark.parametrize("place", ["alone", "beside segments", "in segments"])
@pytest.mark.parametrize(
    ("first", "gap", "rest", "words"),
    [
        ("Hello,", " ", "world. It costs $5!", ["Hello", "world", "It", "costs", "5"]),
        ("你好，", "", "「世界」。好", ["你好", "世", "界", "好"]),
        ("« Oui ! »", " ", "« Non. »", ["oui", "non"]),
        ("Well-known.", " ", "¿Pay $5 now?", ["wellknown", "pay", "five", "dollars", "now"]),
    ],
)
def test_the_text_comes_back_as_it_went_in(labelled, place, first, gap, rest, words):
    document, segment = {"text": first + gap + rest}, {"start": 3, "end": 8, "text": first + gap + rest}
    document |= {
        "alone": {"words": timed(words)},
        "beside segments": {"words": timed(words), "segments": [segment]},
        "in segments": {"segments": [segment | {"words": timed(words)}]},
    }[place]
    assert said(labelled(json.dumps(document))) == [(first, "Zoë"), (rest, "<b>")]


def test_words_that_are_listed_apart_keep_to_their_segments(labelled):
    segments = [{"start": 3, "end": 4.6, "text": " A, b."}, {"start": 4.6, "end": 8, "text": ' "C" d'}]
    result = labelled(json.dumps({"segments": segments, "words": timed("abcd")}))
    assert said(result) == [("A,", "Zoë"), ("b.", "<b>"), ('"C" d', "<b>")]


def test_whisperxs_second_list_of_words_gets_the_same_speakers(labelled):
    words = [word | {"speaker": "SPEAKER_07"} for word in [*timed(["It", "costs"]), {"word": "$5"}]]
    segment = {"start": 3, "end": 6, "text": "It costs $5", "words": words}
    written = json.loads(labelled(json.dumps({"segments": [segment], "word_segments": words})).text())
    assert written["word_segments"] == written["segments"][0]["words"]
    assert [word["speaker"] for word in written["word_segments"]] == ["Zoë", "<b>", "<b>"]


def test_word_chunks_are_joined_into_lines_and_chinese_sentences_are_not(labelled):
    chunks = [{"text": f" {word}", "timestamp": [start, end]} for word, start, end in WORDS]
    assert labelled(json.dumps({"text": " Yes, no. No!", "chunks": chunks})).lines() == SPLIT
    chunks = [{"text": "你好。", "timestamp": [4, 6]}, {"text": "再见。", "timestamp": [6, 8]}]
    assert said(labelled(json.dumps({"chunks": chunks}))) == [("你好。", "<b>"), ("再见。", "<b>")]


def cpp(text, start, end, tokens=()):
    return {"text": text, "offsets": {"from": start, "to": end}, "tokens": [cpp(*each) for each in tokens]}


def test_whisper_cpps_tokens_change_the_speaker_between_words_only(labelled):
    tokens = [("[_BEG_]", 0, 0), (" Abs", 3000, 3900), ("urd", 4000, 4200), (".", 4200, 4300)]
    tokens += [(" No", 4400, 5000), ("[_TT_250]", 5000, 5000)]
    result = labelled(json.dumps({"transcription": [cpp(" Absurd. No", 3000, 5000, tokens)]}))
    assert result.lines() == [Line(3, 4.3, "Absurd.", "Zoë"), Line(4.4, 5, "No", "<b>")]
    [segment] = json.loads(result.text())["transcription"]
    assert [token.get("speaker") for token in segment["tokens"]] == [None, "Zoë", "Zoë", "Zoë", "<b>", None]
    untimed = cpp(" No", 5000, 6000, [(" No", 0, 0)])
    assert labelled(json.dumps({"transcription": [untimed]})).lines() == [Line(5, 6, "No", "<b>")]


def test_a_character_that_is_split_is_put_together(labelled):
    first, second = "你\udce5\udca5", "\udcbd吗"
    segments = [cpp(first, 0, 3000, [(first, 0, 3000)]), cpp(second, 5000, 8000, [(second, 5000, 8000)])]
    subtitles = f"1\n00:00:00,000 --> 00:00:03,000\n{first}\n\n2\n00:00:05,000 --> 00:00:08,000\n{second}\n"
    for text in (json.dumps({"transcription": segments}, ensure_ascii=False), subtitles):
        result = labelled(text.encode(errors="surrogateescape"))
        assert (said(result), result.notes) == ([("你好", "Zoë"), ("吗", "<b>")], ())
        assert "你好" in result.text()
        result = labelled(text.replace("\udcbd", "").encode(errors="surrogateescape"))
        assert said(result) == [("你\ufffd", "Zoë"), ("吗", "<b>")]
        assert "part of a character" in result.notes[0]


@pytest.mark.parametrize("times", [(7, 5), (None, None), (None, 7), (5, None), (float("nan"), 7)])
def test_one_cue_with_bad_times_costs_nothing_else(labelled, times):
    cues = [(1, 3.9, "a a"), (*times, "b b"), (8, 9, "c c")]
    clock = {each: f"00:00:0{each:.3f}" for each in (1, 3.9, 5, 7, 8, 9)}
    subtitles = "".join(f"1\n{clock.get(a, a)} --> {clock.get(b, b)}\n{text}\n\n" for a, b, text in cues)
    for text in (json.dumps([{"start": a, "end": b, "text": text} for a, b, text in cues]), subtitles):
        result = labelled(text)
        assert said(result) == [("a a", "Zoë"), ("b b", "<b>"), ("c c", "<b>")]
        assert "first number 2" in result.notes[0]


@pytest.mark.parametrize("text", ["10:30 -> lunch", "10:30 -> 11:00", "10:30 --> 11:00", "a --> 5:00"])
def test_text_with_an_arrow_is_text(labelled, text):
    assert labelled(SRT.replace("a < b", text)).lines() == [SAID[0], SAID[1]._replace(text=text)]
    assert labelled(SRT.replace("05,000 -->", "05,000 ->")).lines() == SAID


def test_tags_stay_nested_where_the_speaker_changes(labelled):
    head = "WEBVTT\n\n00:03.000 --> 00:06.000\n"
    voiced = "<v Zoë><c.red><i>Yes </i></c></v><v &lt;b&gt;><c.red><i><00:04.200>no</i>.</c></v>"
    assert labelled(f"{head}<c.red><i>Yes <00:04.200>no</i>.</c>\n").text() == f"{head}{voiced}\n\n"


def test_names_that_differ_stay_different_in_rttm():
    turns = [Turn(0, 1, "Ann Lee"), Turn(1, 2, "Ann_Lee")]
    assert [line.split()[7] for line in format_rttm("a", turns).splitlines()] == ["Ann_Lee-2", "Ann_Lee"]
    assert format_rttm("a", turns[:1], absent=["Ann_Lee"]).split()[7] == "Ann_Lee-2"
