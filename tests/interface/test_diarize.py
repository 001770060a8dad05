import base64
import csv
import json
import re
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

import vbem
from vbem.interface.cli import main
from vbem.speech import Turn, read_audio, read_rttm, score
from vbem.speech.turns import Evidence

RECORDING = Path(__file__).parents[2] / "examples" / "conversation.opus"
REFERENCE = RECORDING.with_suffix(".rttm")


@pytest.fixture(scope="module")
def result():
    return vbem.diarize(RECORDING)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return main([str(each) for each in arguments]), *capsys.readouterr()

    return run


def silence(path):
    Path(path).parent.mkdir(exist_ok=True)
    soundfile.write(path, np.zeros(16_000), 16_000, format="WAV")
    return path


def test_a_path_and_its_samples_give_the_same_turns(result):
    assert len(result.speakers) == 3
    assert score(REFERENCE, {result.name: result.turns}, collar=0.25).der < 0.1
    assert vbem.diarize(read_audio(RECORDING) / 2**15, rate=16_000).turns == result.turns


def test_embeddings_from_an_array_or_a_file(tmp_path):
    rng = np.random.default_rng(0)
    embeddings = rng.normal(0, 3, (2, 8))[np.repeat([0, 1], 30)] + rng.normal(size=(60, 8))
    known = {"times": np.arange(60)[:, None] + [0.0, 1.0], "between_variance": np.full(8, 9.0)}
    np.savez(tmp_path / "a.npz", embeddings=embeddings, **known)
    for found in (vbem.diarize(embeddings, **known), vbem.diarize(tmp_path / "a.npz")):
        assert [turn[:2] for turn in found.turns] == [(0, 30), (30, 60)]


@pytest.mark.parametrize(
    ("recording", "options", "cause"),
    [
        (np.zeros(99), {}, "samples with rate="),
        (RECORDING, {"rate": 8000}, "a path alone"),
        (RECORDING, {"recipe": "best"}, "recipe must be"),
        (RECORDING, {"speakers": 2.5}, "whole number"),
        (RECORDING, {"speech": [[3, 1]]}, "end after it starts"),
        (RECORDING, {"speech": [1, 2, 3]}, "a row for each region"),
        ("a.npz", {"recipe": "classic"}, "needs audio"),
    ],
)
def test_a_wrong_call_names_its_cause(recording, options, cause):
    with pytest.raises(ValueError, match=cause):
        vbem.diarize(recording, **options)


def test_the_report_holds_its_audio_and_keeps_names_as_text(result, tmp_path):
    vbem.diarize(RECORDING, name="<b>&").save(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "<h1>&lt;b&gt;&amp;</h1>" in page
    assert "<b>" not in page
    assert not re.search(r"https?:|src=", re.sub(r'text/plain">[^<]*', "", page))
    starts = sorted(map(float, re.findall(r'data-start="(.*?)"', page)))
    assert starts == pytest.approx([turn.start for turn in result.turns], abs=1e-3)
    (tmp_path / "a.mp3").write_bytes(base64.b64decode(re.search(r'text/plain">([^<]*)', page)[1]))
    heard, original = read_audio(tmp_path / "a.mp3"), read_audio(RECORDING)
    # FFmpeg 9.1 writes an encoder delay into the header that is 529 samples too small.
    delay = 529 if av.ffmpeg_version_info.startswith("9.1") else 0
    assert np.corrcoef(heard[delay:], original)[0, 1] > 0.9


def test_the_command_writes_all_three_files(run, result):
    shutil.copy(RECORDING, "un café.opus")
    status, out, _ = run("diarize", "un café.opus", "-o", "new/out", "--json", "--report")
    assert status == 0
    assert {path.name for path in Path("new/out").iterdir()} == {
        f"un café.{x}" for x in ("rttm", "json", "html")
    }
    saved = json.loads(Path("new/out/un café.json").read_bytes())
    assert saved == result.to_dict() | {"recording": "un_café"}
    assert json.loads(out) == {"recordings": [{"path": "un café.opus", **saved}], "failed": []}
    assert len(read_rttm("new/out")["un_café"]) == len(result.turns)


def clip(path, speaker):
    """The first seconds in which one of the example's voices talks."""
    samples, turns = read_audio(RECORDING), read_rttm(REFERENCE)["conversation"]
    said = [samples[int(16_000 * t.start) : int(16_000 * t.end)] for t in turns if t.speaker == speaker]
    soundfile.write(path, np.concatenate(said)[: 8 * 16_000], 16_000)
    return path


def test_a_recording_ends_in_a_named_transcript(run):
    words = [{"word": " Hello", "start": 2, "end": 3}, {"word": " <script>=1", "start": 12, "end": 13}]
    segment = {"start": 2, "end": 13, "text": " Hello <script>=1", "words": words}
    Path("talk.json").write_text(json.dumps({"segments": [segment]}))
    name = '<i>"Zoë" K'
    options = ["--transcript", "talk.json", "--voice", f"{name}={clip('john.wav', 'john')}", "--report"]
    status, _, err = run(
        "diarize", RECORDING, "-o", "out", *options, "--format", "srt", "--format", "textgrid"
    )
    assert (status, err) == (0, "")
    files = {
        path.name.removeprefix("conversation"): path.read_text("utf-8") for path in Path("out").iterdir()
    }
    assert set(files) == {".rttm", ".html", ".transcript.json", ".srt", ".TextGrid"}
    [written] = json.loads(files[".transcript.json"])["segments"]
    assert [word["speaker"] for word in written["words"]] == ["speaker_01", name]
    assert f"2\n00:00:12,000 --> 00:00:13,000\n{name}: <script>=1\n" in files[".srt"]
    assert 'name = "<i>""Zoë"" K"' in files[".TextGrid"]
    assert "&lt;script&gt;=1" in files[".html"]
    assert "<i>" not in files[".html"]
    assert {turn.speaker for turn in read_rttm("out")["conversation"]} == {
        "speaker_01",
        "speaker_02",
        '<i>"Zoë"_K',
    }


def test_known_voices_are_named_in_another_recording_and_strangers_are_not(tmp_path):
    voices = {name: clip(tmp_path / f"{name}.wav", name) for name in ("john", "cori")}
    later = read_audio(RECORDING)[29 * 16_000 :] / 2**17
    assert vbem.diarize(later, rate=16_000, voices=voices).speakers == ["speaker_01", "john", "cori"]
    assert vbem.diarize(clip(tmp_path / "other.wav", "ljspeech"), voices=voices).speakers == ["speaker_01"]
    with pytest.raises(ValueError, match="too little to know nobody by"):
        vbem.diarize(RECORDING, voices={"nobody": silence(tmp_path / "silence.wav")})


def test_link_gives_a_voice_one_label_in_every_file(run):
    soundfile.write("later.wav", read_audio(RECORDING)[29 * 16_000 :], 16_000)
    Path("bad.wav").write_text("words")
    Path("texts").mkdir()
    inputs = [clip("cori.wav", "cori"), "bad.wav", silence("x.wav"), "later.wav"]
    for name in inputs:
        Path("texts", name).with_suffix(".srt").write_text("1\n00:00:02,000 --> 00:00:03,000\nHello\n")
    status, out, _ = run(
        "diarize", *inputs, "--link", "-o", "out", "--report", "--json", "--transcript", "texts"
    )
    assert status == 1
    assert [list(each["talk_time"]) for each in json.loads(out)["recordings"]] == [
        ["speaker_01"],
        [],
        ["speaker_02", "speaker_03", "speaker_01"],
    ]
    assert "speaker_02: Hello" in Path("out/later.srt").read_text()
    assert read_rttm("out")["later"][0].speaker == "speaker_02"
    assert "<audio" in Path("out/later.html").read_text("utf-8")


def test_an_unsure_count_comes_with_a_range(result):
    evidence = tuple(Evidence(count, 0, q) for count, q in enumerate([0.05, 0.25, 0.4, 0.2, 0.1], 1))
    unsure = replace(result, evidence=evidence)
    assert unsure.to_dict()["speaker_range"] == [2, 4]
    assert "3 speakers (q = 0.40, likely 2 to 4)" in repr(unsure)
    assert replace(result, evidence=(Evidence(3, 0, 0.9), Evidence(4, 0, 0.1))).speaker_range == (3, 3)


def test_channels_have_vectors_but_claim_no_confidence(tmp_path):
    samples = read_audio(RECORDING)[: 19 * 16_000]
    is_first = np.arange(len(samples)) < 10 * 16_000
    found = vbem.diarize(np.c_[samples * is_first, samples * ~is_first], rate=16_000, channels=True)
    assert {line.split()[8] for line in found.to_rttm().splitlines()} == {"<NA>"}
    assert {turn["confidence"] for turn in found.to_dict()["turns"]} == {None}
    assert found._text(".csv").splitlines()[1].endswith("channel_1,")
    assert "confidence" not in found._text(".html")
    assert [np.linalg.norm(vector) for vector in found.vectors.values()] == pytest.approx([1, 1])


def test_turns_save_as_csv_and_textgrid(result, tmp_path):
    turns = (Turn(0.5, 2, "=1+1", 0.75), Turn(1, 3, "b, c"))
    for name in ("a.csv", "a.TextGrid"):
        with warnings.catch_warnings(action="ignore"):
            replace(result, turns=turns, duration=3).save(tmp_path / name)
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines())) == [
        ["start", "end", "speaker", "confidence"],
        ["0.5", "2.0", "'=1+1", "0.75"],
        ["1.0", "3.0", "b, c", "1.0"],
    ]
    intervals = re.findall(
        r'xmin = (\S+)\s+xmax = (\S+)\s+text = "(.*)"', (tmp_path / "a.TextGrid").read_text()
    )
    assert intervals == [
        ("0", "0.5", ""),
        ("0.5", "2", "=1+1"),
        ("2", "3", ""),
        ("0", "1", ""),
        ("1", "3", "b, c"),
    ]
    with pytest.raises(ValueError, match="needs a transcript"):
        result.save(tmp_path / "a.srt")


def test_a_transcript_is_printed_or_found_by_its_stem_and_lines_out_of_earshot_are_reported(run):
    Path("texts").mkdir()
    cues = "1\n00:00:02,000 --> 00:00:03,000\n{}Hello\n\n2\n00:05:00,000 --> 00:05:01,000\nLate\n\n"
    Path("texts/conversation.srt").write_text(cues.format(""))
    status, out, err = run("diarize", RECORDING, "--transcript", "texts", "--quiet")
    assert (status, out) == (0, cues.format("speaker_01: "))
    assert "Nobody is heard near 1 line(s)" in err
    assert "would be overwritten" in run("diarize", RECORDING, "--transcript", "texts", "-o", "texts")[2]
    assert Path("texts/conversation.srt").read_text() == cues.format("")
    Path("empty.srt").touch()
    assert "empty.srt holds no text" in run("diarize", silence("x.wav"), "--transcript", "empty.srt")[2]


def test_what_is_known_is_used_and_rttm_goes_to_standard_output(run):
    Path("speech.rttm").write_text("SPEAKER renamed 1 0.5 19 <NA> <NA> speech <NA> <NA>\n")
    status, out, err = run("diarize", RECORDING, "--speech", "speech.rttm", "--max-speakers", 1, "--quiet")
    assert (status, err) == (0, "")
    [fields] = (line.split() for line in out.splitlines())
    assert [float(x) for x in fields[3:5]] == pytest.approx([0.5, 19], abs=0.02)


def test_a_batch_goes_on_past_a_bad_file_and_keeps_like_names_apart(run):
    Path("bad.wav").write_text("words")
    good = [silence(name) for name in ("a/x.wav", "b/X.wav", "x-2.wav")]
    status, _, err = run("diarize", "bad.wav", *good, "gone.wav", "-o", "out", "--report")
    assert status == 1
    assert {path.name: path.read_text() for path in Path("out").glob("*.rttm")} == dict.fromkeys(
        ["x.rttm", "X-3.rttm", "x-2.rttm"], ""
    )
    assert all(words in err for words in ("bad.wav is not audio", "gone.wav: No such", "2 of 5"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--speech", "x.rttm", "-o", "."], "would be overwritten"),
        (["-o", "x.rttm"], "must be a folder"),
        (["--report"], "needs -o"),
        (["--min-speakers", 3, "--max-speakers", 2, "-o", "out"], "disagree"),
        (["--speakers", 10**6, "-o", "out"], "from 1 to 200"),
        (["--recipe", "classic", "--segmenter", "a.onnx", "-o", "out"], "takes no segmenter"),
        (["--channels", "--speakers", 2, "-o", "out"], "each channel is a speaker"),
        (["--voice", "x.wav", "-o", "out"], "NAME=FILE"),
        (["--voice", "a=gone.wav", "-o", "out"], "gone.wav: No such"),
        (["--transcript", "x.rttm", "-o", "out"], "is not SRT, VTT"),
        (["--format", "srt", "-o", "out"], "need --transcript"),
        (["--format", "csv", "--json"], "takes one format"),
    ],
)
def test_an_impossible_option_is_one_line_and_harms_nothing(run, options, cause):
    shutil.copy(REFERENCE, "x.rttm")
    status, out, err = run("diarize", silence("x.wav"), *options)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err
    assert {path.name for path in Path().iterdir()} == {"x.rttm", "x.wav"}
    assert Path("x.rttm").read_bytes() == REFERENCE.read_bytes()


def test_a_cluster_gives_the_same_files(run, result):
    from distributed import LocalCluster

    Path("bad.wav").write_text("words")
    inputs = [RECORDING, silence("x.wav"), "bad.wav"]
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        status, _, err = run("diarize", *inputs, "-o", "out", "--scheduler", cluster.scheduler_address)
    assert status == 1
    assert "bad.wav is not audio" in err
    assert "1 of 3" in err
    written = {path.name: path.read_text() for path in Path("out").iterdir()}
    assert written == {"conversation.rttm": result.to_rttm(), "x.rttm": ""}


def test_score_prints_a_table_or_json(run):
    Path("ref.rttm").write_text("SPEAKER a 1 0 10 <NA> <NA> x <NA> <NA>\n")
    Path("hyp.rttm").write_text("SPEAKER a 1 2 8 <NA> <NA> y <NA> <NA>\n")
    assert run("score", "ref.rttm", "hyp.rttm")[1].splitlines()[1].split()[:3] == ["a", "20.00%", "20.00%"]
    scored = json.loads(run("score", "ref.rttm", "hyp.rttm", "--collar", 1, "--json")[1])
    assert (scored["der"], scored["asp"]) == pytest.approx((1 / 8, 0.68))


def test_scoring_does_not_wait_for_jax():
    code = "import sys, vbem.cli; vbem.cli.main(sys.argv[1:]); print('jax' in sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", code, "score", REFERENCE, REFERENCE], text=True)
    assert "0.00%" in out
    assert out.endswith("False\n")
