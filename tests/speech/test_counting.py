"""The speaker model's parts, against the densities that they stand for."""

import numpy as np
import pytest
import scipy.sparse
from scipy.stats import multivariate_normal, norm

from helpers import hamming
from vbem.speech.speakers.constants import read_constants
from vbem.speech.speakers.counting import join, log_bayes_factors, log_probabilities
from vbem.speech.speakers.prints import HALF_RELIABLE, Print, likeness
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


def prints_of(owner, seconds, sitting=1.0, seed=0):
    """A print for each voice, with as much of the words in it as so many seconds leave."""
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(max(owner) + 1, 2000))[owner] + sitting * rng.normal(size=(len(owner), 2000))
    words = np.sqrt((1 + sitting**2) * HALF_RELIABLE / seconds) * rng.normal(size=vectors.shape)
    return [Print(vector, seconds) for vector in vectors + words]


@pytest.mark.parametrize("seconds", [5, 20, 500])
def test_the_likeness_of_two_prints_does_not_depend_on_their_length(seconds):
    cosines, _ = likeness(prints_of([0, 0, 1], seconds))
    assert cosines[0, 1:] == pytest.approx([0.5, 0], abs=0.15 if seconds < 10 else 0.07)


@pytest.mark.parametrize("rows", [20, 200, 2000])
def test_sittings_are_joined_into_their_people_however_long_they_talk(rows):
    rng, owner, voices = np.random.default_rng(0), np.array([0, 1, 2, 0, 1, 0]), np.repeat(np.arange(6), rows)
    # By their sound alone, one person's sittings are nearly as far apart as two people.
    centers = rng.normal(0, 1, (3, 32))[owner] + rng.normal(0, 1, (6, 32))
    space, constants = (
        space_of(centers[voices] + rng.normal(size=(6 * rows, 32)), 2),
        read_constants("cepstra", None),
    )
    joins = join(space, voices, prints_of(owner, rows, sitting=0.8), None, constants)
    assert [group.max() + 1 for group in joins.groups] == [1, 2, 3, 4, 5, 6]
    assert joins.log_odds(constants.weights).argmax() + 1 == 3
    assert hamming(owner, joins.groups[2]) == 0


@pytest.mark.parametrize("kind", ["cepstra", "embeddings"])
def test_local_voices_are_evidence_both_ways(kind):
    voices, constants = np.tile([0, 1], 20), read_constants(kind, None)
    space = space_of(np.random.default_rng(0).normal(size=(40, 32)) + voices[:, None], 1.0)

    def odds_of_two(columns):
        local = (
            None if columns is None else scipy.sparse.csr_array(np.eye(12)[np.arange(40) // 10 * 3 + columns])
        )
        return join(space, voices, prints_of([0, 1], 20), local, constants).log_odds(constants.weights)[1]

    same, unknown, different = map(odds_of_two, (0, None, voices))
    assert same < unknown < different


def test_a_short_recording_is_likelier_to_hide_someone():
    constants = read_constants("cepstra", None)._replace(sharpness=0.5, brief=60)
    long, short = (np.exp(log_probabilities(2 * np.log([2, 6, 1, 1]), each, constants)) for each in (1e9, 60))
    assert long == pytest.approx([0.2, 0.6, 0.1, 0.1, 0])
    assert short == pytest.approx((np.array([2, 6, 1, 1, 0]) + np.array([0, 2, 6, 1, 1]) / 2) / 15)


def test_a_recording_corrects_the_noise_that_the_prior_expects():
    rng, voices = np.random.default_rng(0), np.repeat(np.arange(30), 50)
    space = space_of(rng.normal(0, 3, (30, 4))[voices] + rng.normal(size=(1500, 4)) * [3, 2, 2, 2], 2.0)
    corrected = Correction.of(space, voices, 4)(space)
    np.testing.assert_allclose(np.cov(corrected.residuals(voices).T), np.eye(4), atol=0.15)


def test_a_file_that_holds_no_constants_is_named(tmp_path):
    (tmp_path / "a.json").write_text('{"cepstra": {"trust": 1}}')
    with pytest.raises(ValueError, match=r"a\.json is not a file of constants"):
        read_constants("cepstra", tmp_path / "a.json")
