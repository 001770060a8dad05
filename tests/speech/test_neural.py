"""The neural route, with tiny networks that tell two synthetic "voices" apart: two pulsing tones."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import kaldi_native_fbank
import numpy as np
import onnx
import pytest
from huggingface_hub.utils import filter_repo_objects
from onnx.numpy_helper import from_array

import vbem
from vbem.speech import read_rttm, score
from vbem.speech.recipes import neural
from vbem.speech.signal import networks
from vbem.speech.signal.audio import RATE, read_audio
from vbem.speech.signal.detection import speech_regions
from vbem.speech.signal.embedder import Embedder, filterbanks, windows
from vbem.speech.signal.segmenter import Segmenter
from vbem.speech.turns import Diarization, Request, Turn, covered

EXAMPLE = Path(__file__).parents[2] / "examples" / "conversation.opus"
PITCH = {"low": 500, "high": 3000}
SCRIPT = [Turn(1, 8, "low"), Turn(6.5, 14, "high"), Turn(14, 19, "low"), Turn(21, 27, "high")]


def save(path, signature, body, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> tiny {signature} {{ {body} }}')
    model.graph.initializer.extend(from_array(np.float32(value), name) for name, value in constants.items())
    onnx.save(model, path)
    return path


def spread_embedder(path, frames="T"):
    """How much each band varies in time, in as many dimensions as the other tests have compiled for."""
    body = "a = Abs(x) m = ReduceMean<axes=[1], keepdims=0>(a) y = MatMul(m, mix)"
    mix = np.random.default_rng(0).normal(size=(80, 128))
    return save(path, f"(float[B, {frames}, 80] x) => (float[B, 128] y)", body, mix=mix)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return spread_embedder(tmp_path_factory.mktemp("embedder") / "model.onnx")


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    """Hears each tone by its energy, and scores a class by how many of its voices agree with that."""
    phase = 2 * np.pi * np.outer(list(PITCH.values()), np.arange(256)) / RATE
    members = np.array([[0, 1, 0, 0, 1, 1, 0], [0, 0, 1, 0, 1, 0, 1]])
    body = """c = Conv<strides=[256]>(x, tones) t = Transpose<perm=[0, 2, 1]>(c) s = Mul(t, t)
        e = MatMul(s, pair) d = Sub(e, floor) heard = Sign(d)
        agree = MatMul(heard, members) y = Add(agree, third)"""
    return save(
        tmp_path_factory.mktemp("segmenter") / "model.onnx",
        "(float[B, 1, N] x) => (float[B, T, 7] y)",
        body,
        tones=np.r_[np.cos(phase), np.sin(phase)][:, None],
        pair=np.r_[np.eye(2), np.eye(2)],
        floor=0.5,
        members=10 * (2 * members - 1),
        third=[0, 0, 0, -99, 0, -99, -99],
    )


def played(script, seconds=28):
    t = np.arange(seconds * RATE) / RATE
    sound = np.random.default_rng(0).normal(0, 30, len(t))
    for start, end, name, _ in script:
        pulse = 4000 * np.exp(np.sin(2 * np.pi * 4 * t) - 1)
        sound += (start <= t) * (t < end) * pulse * np.sin(2 * np.pi * PITCH[name] * t)
    return sound.astype(np.int16)


def diarize(samples, request, segmenter=None, embedder=None):
    return neural.diarize(samples, request, **neural.load(segmenter, embedder, needs_both=False))


def assert_follows_script(result):
    assert [turn.speaker for turn in result.turns] == ["speaker_01", "speaker_02"] * 2
    np.testing.assert_allclose([turn[:2] for turn in result.turns], [turn[:2] for turn in SCRIPT], atol=0.04)
    assert all(0.5 < turn.confidence <= 1 for turn in result.turns)


@pytest.mark.parametrize("wespeaker", [True, False])
def test_filterbanks_are_kaldis(wespeaker):
    samples = np.r_[np.zeros(800, np.int16), read_audio(EXAMPLE)[: 3 * RATE]]
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    options.frame_opts.window_type = "hamming" if wespeaker else "povey"
    oracle = kaldi_native_fbank.OnlineFbank(options)
    oracle.accept_waveform(RATE, (samples / (1 if wespeaker else 32768)).tolist())
    expected = [oracle.get_frame(frame) for frame in range(oracle.num_frames_ready)]
    np.testing.assert_allclose(filterbanks(samples, 80, wespeaker), expected, atol=2e-3)


def test_windows_span_each_region_that_is_long_enough():
    times = windows(np.array([[0, 0.2], [1, 2], [3, 6], [10, 11.7]]))
    np.testing.assert_allclose(times, [[1, 2], [3, 4.5], [3.75, 5.25], [4.5, 6], [10, 11.5], [10.2, 11.7]])


def test_both_networks_find_turns_and_their_overlap(segmenter, embedder):
    result = diarize(played(SCRIPT), Request(), segmenter, embedder)
    assert_follows_script(result)
    assert result.duration == 28
    assert max(result.evidence, key=lambda each: each.probability).speakers == 2


def test_a_segmenter_alone_leaves_the_voices_to_the_cepstra(segmenter):
    # Tones have no voice prints, and might be one source through two microphones, so the count is given.
    assert_follows_script(diarize(played(SCRIPT), Request(speakers=2), segmenter))


def test_someone_who_only_talks_over_another_is_a_second_speaker(segmenter, embedder):
    turns = diarize(
        played([Turn(1, 12, "low"), Turn(5, 7, "high")], 13), Request(), segmenter, embedder
    ).turns
    assert [turn.speaker for turn in turns] == ["speaker_01", "speaker_02"]
    np.testing.assert_allclose([turn[:2] for turn in turns], [(1, 12), (5, 7)], atol=0.04)


def test_the_neural_recipe_fills_in_the_networks_that_are_not_named(segmenter, embedder, monkeypatch):
    copies = {neural.SEGMENTER: segmenter, neural.EMBEDDER: embedder}
    monkeypatch.setattr(networks, "snapshot_download", lambda name, **_: str(copies[name].parent))
    result = vbem.diarize(played(SCRIPT), rate=RATE, recipe="neural")
    assert_follows_script(result)
    assert result.route == "neural"


def test_any_failure_of_the_hub_says_what_to_do(segmenter, monkeypatch):
    class ProxyError(Exception):
        """Like those of the hub's HTTP client, it is no OSError."""

    def download(repository, local_files_only=False, **patterns):
        raise FileNotFoundError() if local_files_only else ProxyError("407 Proxy Authentication Required")

    monkeypatch.setattr(networks, "snapshot_download", download)
    with pytest.raises(OSError, match=f"{neural.EMBEDDER} .* 407 Proxy .* Give --embedder a copy"):
        vbem.diarize(EXAMPLE, recipe="neural", segmenter=segmenter)


@pytest.mark.parametrize("weights", ["model.onnx.data", "model.onnx_data"])
@pytest.mark.parametrize("source", ["owner/name", "owner/name/model.onnx"])
def test_weights_in_a_file_of_their_own_are_fetched(embedder, tmp_path, monkeypatch, weights, source):
    hub, cache = tmp_path / "hub", tmp_path / "cache"
    hub.mkdir(), cache.mkdir()
    onnx.save(onnx.load(embedder), hub / "model.onnx", save_as_external_data=True, location=weights)
    (hub / "model_fp16.onnx_data").touch()

    def download(repository, local_files_only=False, **patterns):
        for name in [] if local_files_only else filter_repo_objects(os.listdir(hub), **patterns):
            shutil.copy(hub / name, cache)
        return str(cache)

    monkeypatch.setattr(networks, "snapshot_download", download)
    call = (played(SCRIPT), np.array([[2.0, 3.5]]), float)
    np.testing.assert_array_equal(Embedder(source)(*call), Embedder(embedder)(*call))
    assert sorted(os.listdir(cache)) == ["model.onnx", weights]


@pytest.mark.parametrize(("name", "wespeaker"), [("feats", True), ("input_features", True), ("x", False)])
def test_the_name_of_an_embedders_input_picks_its_filterbank(tmp_path, name, wespeaker):
    body = f"a = Abs({name}) y = ReduceMean<axes=[1], keepdims=0>(a)"
    embed = Embedder(save(tmp_path / "a.onnx", f"(float[B, T, 80] {name}) => (float[B, 80] y)", body))
    samples = read_audio(EXAMPLE)[RATE : 2 * RATE]
    features = filterbanks(samples, 80, wespeaker)
    expected = np.abs(features - features.mean(0)).mean(0)
    np.testing.assert_allclose(embed(samples, np.array([[0.0, 1.0]]), float)[0], expected, rtol=1e-4)


@pytest.mark.parametrize("onset", [0.2, 5.0, 9.8])
def test_frames_lie_where_pyannotes_convolutions_centre_them(tmp_path, onset):
    """The mean of 991 samples every 270 passes half way when the step is at a frame's centre."""
    body = (
        "c = Conv<strides=[270]>(x, mean) t = Transpose<perm=[0, 2, 1]>(c) s = Mul(t, slope) y = Add(s, base)"
    )
    weights = {
        "mean": np.full((1, 1, 991), 1 / 991),
        "slope": 400 * np.eye(7)[1],
        "base": [100, 0, *[-99] * 5],
    }
    segment = Segmenter(
        save(tmp_path / "a.onnx", "(float[B, 1, N] x) => (float[B, T, 7] y)", body, **weights)
    )
    counts = segment(np.where(np.arange(10 * RATE) < onset * RATE, 0, 2**14).astype(np.int16), float).counts
    assert counts.argmax() == pytest.approx(round(100 * onset), abs=1)


def test_telemetry_is_off_before_onnxruntime_starts():
    code = """if True:
        import os, sys
        def note(event, arguments):
            if event == "import" and arguments[0] == "onnxruntime":
                print(os.environ.get("ORT_DISABLE_TELEMETRY"))
        sys.addaudithook(note)
        import vbem.speech.signal.networks"""
    bare = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=bare, text=True).split() == ["1"]


def test_an_embedder_alone_labels_the_speech_that_the_default_recipe_detects(embedder):
    samples = read_audio(EXAMPLE)[: 20 * RATE]
    turns = diarize(samples, Request(), embedder=embedder).turns
    assert (
        score({"a": [Turn(*region, "x") for region in speech_regions(samples)]}, {"a": turns}).missed < 0.02
    )
    assert not covered(np.array([turn[:2] for turn in turns]), 2000, 0.01).all()


@pytest.mark.parametrize("segmented", [True, False])
def test_given_speech_and_a_given_count_hold(segmenter, embedder, segmented):
    request = Request(speakers=1, speech=np.array([[2.0, 20.0], [20.2, 99.0]]))
    result = diarize(played(SCRIPT), request, segmenter if segmented else None, embedder)
    assert [turn[:3] for turn in result.turns] == [(2, 20, "speaker_01"), (20.2, 28, "speaker_01")]


@pytest.mark.parametrize("length", [0, 100, 3 * RATE, 12 * RATE])
@pytest.mark.parametrize("which", ["segmenter", "embedder", "both"])
def test_silence_has_no_turns(segmenter, embedder, length, which):
    given = (None if which == "embedder" else segmenter, None if which == "segmenter" else embedder)
    assert diarize(np.zeros(length, np.int16), Request(), *given) == Diarization((), length / RATE)


def test_an_embedder_for_a_fixed_number_of_frames_gets_the_window_repeated(embedder, tmp_path):
    samples, times = played(SCRIPT), np.array([[2.0, 3.5]])
    fixed = Embedder(spread_embedder(tmp_path / "fixed.onnx", 2 * 148))
    np.testing.assert_allclose(
        fixed(samples, times, float), Embedder(embedder)(samples, times, float), atol=1e-4
    )


def test_a_network_of_the_wrong_kind_is_named(segmenter, embedder, tmp_path):
    (tmp_path / "weights.pt").write_text("not a model")
    same = save(tmp_path / "same.onnx", "(float[B, C, N] x) => (float[B, C, N] y)", "y = Identity(x)")
    flat = save(tmp_path / "flat.onnx", "(float[B, N] x) => (float[B, N] y)", "y = Identity(x)")
    log = save(tmp_path / "log.onnx", "(float[B, C, N] x) => (float[B, C, N] y)", "y = Log(x)")
    for kind, source, message in [
        (Embedder, segmenter, "the embedder .* fails on an input"),
        (Segmenter, embedder, "the segmenter .* fails on an input"),
        (Embedder, same, "one vector"),
        (Segmenter, same, "7 classes"),
        (Segmenter, log, "not finite"),
        (Embedder, flat, "one input of three axes"),
        (Embedder, tmp_path / "weights.pt", "not an ONNX model"),
        (Embedder, tmp_path, "holds flat.onnx, log.onnx, same.onnx"),
    ]:
        with pytest.raises(ValueError, match=message):
            kind(source)


def test_a_source_is_a_path_or_else_a_hub_id(tmp_path, monkeypatch):
    def download(repository, local_files_only=False, **patterns):
        if repository != ("owner/cached" if local_files_only else "owner/name"):
            raise OSError("404: not found\nand much else")
        return str(tmp_path)

    monkeypatch.setattr(networks, "snapshot_download", download)
    for name in ("model.onnx", "model_quantized.onnx"):
        (tmp_path / name).touch()
    assert networks.locate(tmp_path) == networks.locate("owner/name") == tmp_path / "model.onnx"
    assert networks.locate("owner/cached") == tmp_path / "model.onnx"
    assert networks.locate("owner/name/model_quantized.onnx") == tmp_path / "model_quantized.onnx"
    with pytest.raises(OSError, match=r"owner/other is not a path, and the hub .*: 404: not found$"):
        networks.locate("owner/other")
    with pytest.raises(FileNotFoundError, match="no such model file"):
        networks.locate("networks/typo.onnx")


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, networks.__name__)
    with pytest.raises(ImportError, match=r"pip install .*\[neural\]"):
        importlib.import_module(networks.__name__)


def test_the_published_segmenter_finds_the_speech_of_the_example():
    try:
        segment = Segmenter("onnx-community/pyannote-segmentation-3.0")
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    counts = segment(read_audio(EXAMPLE), float).counts
    turns = read_rttm(EXAMPLE.with_suffix(".rttm"))["conversation"]
    assert np.mean(counts == covered(np.array([turn[:2] for turn in turns]), len(counts), 0.01)) > 0.9
