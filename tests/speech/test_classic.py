from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp

from helpers import hamming
from vbem.inference.data.rows import Rows
from vbem.inference.data.shards import Data
from vbem.inference.vbem.estep import expect
from vbem.models.model import Potentials
from vbem.speech import read_audio, score, ward_start
from vbem.speech.recipes import classic
from vbem.speech.turns import Request

RECORDING = Path(__file__).parents[2] / "examples" / "conversation.opus"


@pytest.fixture(scope="module")
def samples():
    return read_audio(RECORDING)


def test_the_free_energy_finds_the_three_voices(samples):
    found = classic.diarize(samples, Request())
    assert len(found.speakers) == max(found.evidence, key=lambda each: each.probability).speakers == 3
    assert all(turn.start % 2 == 0 for turn in found.turns)
    assert score(RECORDING.with_suffix(".rttm"), {"conversation": found.turns}, collar=0.25).confusion < 0.1


def test_a_given_count_and_given_speech_are_kept(samples):
    found = classic.diarize(samples, Request(speakers=2, speech=np.array([[1.0, 30.0], [31.0, 99.0]])))
    assert len(found.speakers) == 2
    assert found.turns[0].start == 1
    assert not any(turn.start < 30.5 < turn.end for turn in found.turns)


@pytest.mark.parametrize("length", [0, 100, 16_000])
def test_digital_silence_has_no_turns(length):
    assert classic.diarize(np.zeros(length, np.int16), Request()).turns == ()


def test_the_start_tells_voices_apart_by_their_covariance():
    truth = np.repeat([0, 1, 0, 2, 1, 2], 2000)[:-70]
    rng = np.random.default_rng(0)
    features = np.matvec(rng.normal(size=(3, 4, 4))[truth], rng.normal(size=(len(truth), 4)))
    assert hamming(truth, ward_start(features, 3)) == 0


def test_long_blocks_that_states_share_get_the_papers_statistics():
    """Equations 50 to 52 in NumPy, on states so alike that no block is certain."""
    rng, model = np.random.default_rng(0), classic._flat_model(3)
    x = rng.normal(size=(530, 12))
    coefficients = rng.normal(0, 0.1, (15, 36)) + rng.normal(0, 0.001, (3, 15, 36))
    log_mixing = np.log(rng.dirichlet([99] * 15, 3))[..., None]
    potentials = Potentials(np.log([0.2, 0.3, 0.5]), None, np.append(log_mixing, coefficients, -1))
    [found] = Data(Rows.single(x), model).map(expect, model, potentials, None, dtype="float64")

    terms = np.hstack([np.ones_like(x), x, x**2])
    joint = coefficients @ terms.T + log_mixing
    by_state = logsumexp(joint, 1)
    by_block = np.add.reduceat(by_state, [0, 200, 400], 1) + potentials.log_weights[:, None]
    states = np.exp(by_block - logsumexp(by_block, 0))
    shares = np.exp(joint - by_state[:, None]) * np.repeat(states, [200, 200, 130], 1)[:, None]
    assert (states > 0.01).sum() > 3
    assert found.log_normalizer == pytest.approx(logsumexp(by_block, 0).sum(), rel=1e-12)
    np.testing.assert_allclose(found.statistics.weights, states.sum(1))
    np.testing.assert_allclose(found.statistics.emission[..., 0], shares.sum(2))
    np.testing.assert_allclose(found.statistics.emission[..., 1:], shares @ terms, atol=1e-10)
