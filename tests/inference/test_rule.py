"""The rule for the size: its symmetry correction against enumeration, and its table."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp, xlogy

import vbem
from helpers import simulate
from vbem.inference.selection import moves
from vbem.inference.vbem import slots
from vbem.models.model import Statistics

pytestmark = pytest.mark.usefixtures("unoptimised")

PRIOR = vbem.GaussianPrior(0.0, 1e-4, 40.0, 40.0)
X = np.array([-60.3, -59.6, 0.4, -0.2, 59.8, 60.5])[:, None]


def log_labels(labels, size):
    return (
        gammaln(np.bincount(labels, minlength=size) + 1).sum() + gammaln(size) - gammaln(size + len(labels))
    )


def log_rows(x, labels):
    groups = (x[labels == k, 0] for k in np.unique(labels))
    return sum(
        stats.multivariate_t.logpdf(rows, np.zeros(len(rows)), np.eye(len(rows)) + 1e4, 40) for rows in groups
    )


@pytest.mark.parametrize(
    ("known", "modes"),
    [([-1] * 6, 6), ([0, -1, -1, -1, -1, -1], 2), ([0, -1, -1, -1, 2, -1], 1), ([2, -1, -1, -1, -1, -1], 2)],
)
def test_states_that_known_labels_pin_do_not_permute(known, modes):
    model = vbem.GMM(max_components=4, prior=PRIOR).fit(
        X,
        known_labels=known,
        initial_labels=[known[0] % 3] * 2 + [1, 1] + [2 - known[0] % 3] * 2 if known[0] >= 0 else None,
    )
    row, known = model.selection_.set_index("in_use").loc[3], np.array(known)
    allowed = (
        z for z in map(np.array, itertools.product(range(3), repeat=6)) if ((z == known) | (known < 0)).all()
    )
    evidence = logsumexp([log_labels(z, 3) + log_rows(X, z) for z in allowed])
    assert row["correction"] == pytest.approx(np.log(modes))
    assert row["elbo"] + row["correction"] == pytest.approx(evidence, abs=0.01)


@pytest.mark.parametrize(("n_mix", "modes"), [(2, 2), (4, 12)])
def test_the_components_of_a_state_permute_if_they_hold_rows(n_mix, modes):
    x = X[[0, 2]]
    row = vbem.HMM(1, n_mix=n_mix, blocks=True, prior=PRIOR).fit(x).selection_.iloc[0]
    evidence = logsumexp(
        [
            log_labels(z, n_mix) + log_rows(x, z)
            for z in map(np.array, itertools.product(range(n_mix), repeat=2))
        ]
    )
    assert row["correction"] == pytest.approx(np.log(modes))
    assert row["elbo"] + row["correction"] == pytest.approx(evidence, abs=0.05)


def test_components_with_priors_of_their_own_do_not_permute():
    prior = vbem.GaussianPrior([[-60.0], [0.0]], 1.0, 40.0, 40.0)
    assert vbem.HMM(1, n_mix=2, blocks=True, prior=prior).fit(X[:4]).selection_["correction"][0] == 0


def test_the_table_shows_the_twins_that_were_vetoed_and_the_lead_of_the_order():
    # Stays of exactly four rows are far from geometric, and twins would count them off.
    x = (np.tile(np.repeat([0, 8], 4), 30) + np.random.default_rng(0).normal(size=240))[:, None]
    start = np.tile(np.arange(8), 30)
    model = vbem.IHMM(10, ar_order=0, background=False).fit(x, initial_labels=start)
    table = model.selection_.set_index("in_use")
    assert model.n_states_ == 2 == table["q"].idxmax() and table.loc[2, "effort"] == "full"
    assert table.loc[table["elbo"].idxmax(), ["veto", "q"]].tolist() == ["twins", 0]
    assert model.set_params(distinct_states=False).fit(x, initial_labels=start).n_states_ > 2
    lagged = vbem.IHMM(10).fit(simulate(0)[0]).selection_
    assert (lagged["ar_order"] == 0).all() and (lagged["order_lead"] > 0).all()


def test_the_label_gain_of_each_merge_is_that_of_the_merged_counts():
    def fit(own):
        return sum(
            xlogy(t, t / t.sum(1, keepdims=True).clip(1e-300)).sum()
            for t in (own.weights[None], own.transitions)
        )

    rng = np.random.default_rng(0)
    own = Statistics(rng.gamma(2, size=4), rng.gamma(1, 9, size=(4, 4)), np.ones(4), np.ones((4, 1)))
    for keep, drop in [(0, 1), (3, 1), (2, 3)]:
        expected = fit(slots.merged(own, keep, drop)) - fit(own)
        assert moves._merging_labels(own)[keep, drop] == pytest.approx(expected, abs=1e-10)
