"""The speaker model's parts, against the densities that they stand for."""

import numpy as np
import pytest
import scipy.sparse
from scipy.stats import multivariate_normal, norm

from helpers import hamming
from vbem.speech.speakers.constants import read_constants
from vbem.speech.speakers.counting import Terms, join, log_bayes_factors
from vbem.speech.speakers.space import Correction, Space


def space_of(vectors, between):
    ones = np.ones(len(vectors))
    return Space(
        vectors, ones, ones, ones, np.full(vectors.shape[1], between), 0.3 * np.eye(vectors.shape[1])
    )


def test_the_bayes_factor_is_that_of_two_offsets_against_a_shared_one():
    rng = np.random.default_rng(0)
    means, variances, between = rng.normal(size=(2, 3)), rng.uniform(0.1, 2, (2, 3)), rng.uniform(1, 4, 3)
    two = norm(0, np.sqrt(variances + between)).logpdf(means).sum()
    one = sum(
        multivariate_normal(cov=np.diag(variances[:, d]) + between[d]).logpdf(means[:, d]) for d in range(3)
    )
    assert log_bayes_factors(means, variances, between)[0, 1] == pytest.approx(two - one)


def test_voices_are_joined_into_their_speakers_and_the_odds_peak_there():
    rng, owner, voices = np.random.default_rng(0), np.array([0, 1, 2, 0, 1, 0]), np.repeat(np.arange(6), 20)
    centers = rng.normal(0, 1.5, (3, 32))[owner] + rng.normal(0, 0.4, (6, 32))
    constants = read_constants("cepstra", None)
    joins = join(space_of(centers[voices] + rng.normal(size=(120, 32)), 2.25), voices, None, constants)
    assert [group.max() + 1 for group in joins.groups] == [1, 2, 3, 4, 5, 6]
    assert joins.log_odds(np.array(constants.weights)).argmax() + 1 == 3
    assert hamming(owner, joins.groups[2]) == 0


@pytest.mark.parametrize("kind", ["cepstra", "embeddings"])
def test_local_voices_are_evidence_both_ways(kind):
    voices, constants = np.tile([0, 1], 20), read_constants(kind, None)
    space = space_of(np.random.default_rng(0).normal(size=(40, 32)) + voices[:, None], 1.0)

    def odds_of_two(columns):
        local = (
            None if columns is None else scipy.sparse.csr_array(np.eye(12)[np.arange(40) // 10 * 3 + columns])
        )
        joins = join(space, voices, local, constants)
        return joins.log_odds(np.array(constants.weights))[1], Terms(*joins.terms[0]).contrast

    (same, against), (unknown, nothing), (different, _) = map(odds_of_two, (0, None, voices))
    assert against < nothing == 0
    assert same < unknown < different


def test_a_recording_corrects_the_noise_that_the_prior_expects():
    rng, voices = np.random.default_rng(0), np.repeat(np.arange(30), 50)
    space = space_of(rng.normal(0, 3, (30, 4))[voices] + rng.normal(size=(1500, 4)) * [3, 2, 2, 2], 2.0)
    corrected = Correction.of(space, voices, 4)(space)
    np.testing.assert_allclose(np.cov(corrected.residuals(voices).T), np.eye(4), atol=0.15)


def test_a_file_that_holds_no_constants_is_named(tmp_path):
    (tmp_path / "a.json").write_text('{"cepstra": {"trust": 1}}')
    with pytest.raises(ValueError, match=r"a\.json is not a file of constants"):
        read_constants("cepstra", tmp_path / "a.json")
