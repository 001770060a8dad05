"""States as levels over a background, and subjects with levels of their own. All synthetic."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter
from sklearn.metrics import adjusted_rand_score

import vbem
from experiments import subjects
from helpers import markov_labels
from vbem.inference.data.rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

N = 2000
RNG = np.random.default_rng(0)
LABELS, TIME, WHITE = markov_labels(RNG, 2, N, 0.985), np.arange(N), RNG.normal(0, 0.2, N)
BENEATH = {
    "noise": lfilter([1], [1, -0.98], WHITE),
    "drift": TIME / 400 + WHITE,
    "cycle": 1.5 * np.sin(TIME / 7) + WHITE,
}


def series(part):
    return (2 * LABELS + BENEATH[part])[:, None]


@pytest.fixture(scope="module")
def wandering():
    return vbem.HMM(2, background="noise").fit(series("noise"))


@pytest.mark.parametrize("part", BENEATH)
def test_levels_are_found_over_a_background(part):
    model = vbem.HMM(max_states=8).fit(series(part))
    assert model.n_states_ == 2 and part in model.selection_["terms"][0]
    assert adjusted_rand_score(LABELS, model.labels_) > 0.97
    assert np.ptp(model.means_) == pytest.approx(2, abs=0.1)
    np.testing.assert_allclose(np.sqrt(model.covariances_.ravel()), 0.2, rtol=0.2)


def test_levels_are_found_where_the_noise_restarts_with_each_stay():
    stays = np.split(WHITE, np.flatnonzero(np.diff(LABELS)) + 1)
    noise = [lfilter([1], [1, -0.99], np.append(stay[0] * 3.5, stay[1:] / 2)) for stay in stays]
    model = vbem.HMM(max_states=8).fit((5 * LABELS + np.concatenate(noise))[:, None])
    assert model.n_states_ == 2 and adjusted_rand_score(LABELS, model.labels_) > 0.97
    np.testing.assert_allclose(np.sqrt(model.covariances_.ravel()), 0.1, rtol=0.1)


def wild_spells():
    """Levels under wandering noise that restarts with each stay, and whose steps swell and fade."""
    steps = WHITE / 4 * np.exp(np.sin(TIME / 15))
    stays = np.split(np.c_[WHITE * 3.5, steps], np.flatnonzero(np.diff(LABELS)) + 1)
    noise = [lfilter([1], [1, -0.99], np.append(stay[0, 0], stay[1:, 1])) for stay in stays]
    return (5 * LABELS + np.concatenate(noise))[:, None]


def test_calm_and_wild_spells_of_the_noise_are_no_states():
    model = vbem.IHMM(8).fit(wild_spells())
    assert model.n_states_ == 2 and adjusted_rand_score(LABELS, model.labels_) > 0.97


def test_rescaled_rows_have_a_density_even_where_levels_coincide():
    model = vbem.HMM(2, background="noise").fit(wild_spells())
    background, x = model._fitted.baseline, wild_spells()[:20]
    assert background.volatility[1] > 0 and background.restart.all()
    together = replace(background, levels=background.levels.mean() + background.levels / 100)
    grid = np.linspace(-12, 15, 4000)
    rows = Rows(np.concatenate([np.vstack([x, [value]]) for value in grid]), np.full(len(grid), 21))
    left = together.residuals(rows)
    density = stats.norm.pdf(left.values[20::21, 0], together.levels[0], together.scale)
    assert 0.1 < density @ np.exp(left.log_rest[20::21]) * np.diff(grid)[0] < 1.01


def test_many_levels_are_found_over_a_trend_among_idle_columns():
    rng = np.random.default_rng(1)
    labels, x = markov_labels(rng, 5, N, 0.9), rng.normal(size=(N, 4))
    x[:, 0] += 7 * labels + np.linspace(-3, 3, N)
    model = vbem.HMM().fit(x)
    assert model.n_states_ == 5 and adjusted_rand_score(labels, model.labels_) > 0.97
    np.testing.assert_allclose(np.sort(model.means_[:, 0]), 7 * np.arange(5), atol=0.3)


@pytest.mark.parametrize(("size", "n_rows"), [(1, 170), (3, 1500), (5, 1500)])
def test_close_levels_under_a_trend_keep_their_count_and_their_places(size, n_rows):
    rng = np.random.default_rng(size)
    labels = markov_labels(rng, size, n_rows, 0.9) if size > 1 else np.zeros(n_rows, int)
    trend, noise = np.linspace(-2.5, 2.5, n_rows), rng.normal(size=n_rows)
    model = vbem.HMM().fit(3 * labels + trend + noise)
    assert model.n_states_ == size and "drift" in model._sizes["terms"][0]
    errors = np.sort(model.means_.ravel()) - 3 * np.arange(size)
    assert (np.abs(errors) < 3.5 / np.sqrt(np.bincount(labels))).all()
    monitor, first = model.monitor(), (3 * labels + trend + noise)[:40, None]
    np.testing.assert_allclose(
        [monitor.update(row)[1] for row in first], model.score_samples(first), atol=1e-8
    )
    assert model.baseline().mean() == pytest.approx(0, abs=0.02)
    assert np.polyfit(trend, model.baseline().ravel(), 1)[0] == pytest.approx(1, abs=3 / np.sqrt(n_rows))


def test_white_noise_and_a_named_size_get_no_background():
    assert "terms" not in vbem.HMM().fit((2 * LABELS + WHITE)[:, None]).selection_
    assert not vbem.HMM(2).fit(series("drift")).baseline().any()


def test_correlated_noise_is_hamiltons_switching_mean(wandering):
    stays = np.diff(LABELS) == 0
    exact = stats.norm.logpdf(WHITE[1:], 0, 0.2) + np.log(np.where(stays, 0.985, 0.015))
    assert wandering.score_samples(series("noise"))[1:].mean() == pytest.approx(exact.mean(), abs=0.01)
    table = wandering.summary(0.99).xs("mean[x0]", level=1).sort_values("estimate")
    assert (table["lower"] < [0, 2]).all() and (table["upper"] > [0, 2]).all()


def test_scores_are_a_density_that_never_looks_ahead(wandering):
    x, grid = series("noise")[:40], np.linspace(-8, 10, 900)
    ends = wandering.score_samples([np.vstack([x, [value]]) for value in grid]).reshape(len(grid), -1)
    assert np.exp(ends[:, -1]).sum() * np.diff(grid)[0] == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(ends[:, :-1] - ends[0, :-1], 0, atol=1e-9)


def test_a_background_is_saved_followed_and_forecast(wandering, tmp_path):
    x = series("noise")[:300]
    wandering.save(tmp_path / "model")
    loaded = vbem.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(series("noise")), wandering.labels_)
    monitor = loaded.monitor()
    np.testing.assert_allclose([monitor.update(row)[1] for row in x], wandering.score_samples(x), atol=1e-8)
    future, states = loaded.forecast(x, 1, 1000)
    likely = future[states == loaded.labels_[299]]
    assert likely.mean() == pytest.approx(x[-1, 0], abs=0.08) and likely.std() == pytest.approx(0.2, rel=0.15)
    assert "noise" in wandering.plot().axes[0].get_title()


def panel(seed, n_subjects=20):
    rng = np.random.default_rng(seed)
    labels = np.concatenate([markov_labels(rng, 2, 100, 0.93) for _ in range(n_subjects)])
    return rng, labels, rng.normal(size=n_subjects), np.repeat(np.arange(n_subjects), 100)


def covered(table, truth):
    return ((table["lower"] < truth) & (truth < table["upper"])).mean()


def test_subjects_with_their_own_levels_have_two_states():
    rng, labels, effects, who = panel(0, 30)
    table = pd.DataFrame({"who": who, "x": 4 * labels + 1.5 * effects[who] + rng.normal(size=len(who))})
    seen, new = table[who < 20], table[who >= 20]
    model = vbem.HMM(sequence="who").fit(seen)
    assert model.n_states_ == 2 and adjusted_rand_score(labels, model.predict(table)) > 0.95
    assert np.corrcoef(model.effects(new)["estimate"], effects[20:])[0, 1] > 0.99
    assert covered(model.effects(level=0.99), 1.5 * effects[:20]) > 0.9
    assert model.effects().attrs["spread"]["x"] == pytest.approx(1.5 * effects[:20].std(), rel=0.1)
    means = model.summary().xs("mean[x]", level=1)
    np.testing.assert_allclose(
        (means["upper"] - means["lower"]) / 3.29, 1.5 * effects[:20].std() / 20**0.5, rtol=0.2
    )
    assert model.score(new) == pytest.approx(-1.42 - 0.25, abs=0.1)


def test_subjects_with_their_own_rates_have_two_states():
    rng, labels, effects, who = panel(1)
    counts = rng.poisson((4 + 12 * labels) * np.exp(effects[who] / 2))[:, None]
    model = vbem.HMM(emission="poisson").fit(counts, lengths=[100] * 20)
    assert model.n_states_ == 2 and adjusted_rand_score(labels, model.labels_) > 0.93
    assert model.means_.max() / model.means_.min() == pytest.approx(4, rel=0.08)
    assert covered(model.effects(level=0.99), np.exp(effects / 2)) > 0.9
    monitor = model.monitor()
    np.testing.assert_allclose(
        [monitor.update(row)[1] for row in counts[:30]], model.score_samples(counts[:30]), atol=1e-8
    )
    assert model.forecast(counts[:100], 3)[0].shape == (200, 3, 1) and len(model.summary()) > 4


@pytest.mark.parametrize("stays", [False, True])
def test_subjects_who_do_not_differ_keep_their_states(stays):
    rng, labels, _, who = panel(2)
    labels = who % 2 if stays else labels
    model = vbem.HMM().fit((4 * labels + rng.normal(size=len(who)))[:, None], lengths=[100] * 20)
    assert model.n_states_ == 2 and "terms" not in model.selection_
    with pytest.raises(ValueError, match="no random effects"):
        model.effects()


@pytest.fixture(scope="module")
def movers():
    truth = subjects.simulated("moves", 1, 24, 80)
    return truth, subjects.estimator("moves").fit(truth.table[truth.table["id"] < 20])


def test_subjects_with_their_own_moves_have_two_states_and_intervals_that_allow_for_it(movers):
    (truth, model), low = movers, movers[1].means_[:, 0].argmin()
    assert model.n_states_ == 2 and adjusted_rand_score(truth.states, model.predict(truth.table)) > 0.93
    own = model.effects(truth.table).xs(f"move[{low} to {1 - low}]", level=1)
    assert np.corrcoef(own["estimate"], truth.moves[:, 0, 1])[0, 1] > 0.8
    assert covered(own, truth.moves[:, 0, 1]) > 0.7
    usual, spread = model.summary().loc[(low, f"to[{1 - low}]")], np.sqrt(0.1 * 0.9 / 11)
    assert (usual["upper"] - usual["lower"]) / 3.29 == pytest.approx(spread / 20**0.5, rel=0.4)


def test_subjects_who_are_alike_have_the_doubt_of_their_population():
    table = subjects.simulated("categories", 777, 12, 120).table
    model = vbem.HMM(2, sequence="id", emission={"answer": "categorical"}, random_effects=True).fit(table)
    own, usual = model.effects().loc[0], model.summary().loc[0]
    assert model.effects().attrs["spread"]["move[0 to 1]"] < 0.005
    ends = ["lower", "upper"]
    assert list(own.loc["move[0 to 1]", ends]) == pytest.approx(list(usual.loc["to[1]", ends]), abs=0.004)


def test_a_subjects_own_moves_are_saved_followed_and_forecast(movers, tmp_path):
    truth, model = movers
    model.save(tmp_path / "model.npz")
    model, who = vbem.load(tmp_path / "model.npz"), truth.moves[:, 0, 1].argmax()
    rows, monitor = truth.table[truth.table["id"] == who], model.monitor()
    shares, scores = zip(*(monitor.update(row) for _, row in rows.iterrows()), strict=True)
    np.testing.assert_allclose(scores, model.score_samples(rows), atol=1e-9)
    np.testing.assert_allclose(shares, model.filter_proba(rows), atol=1e-9)
    own, states = model.effects(rows)["estimate"][who], model.forecast(rows, 50, 400)[1]
    assert (states[:, 1:][states[:, :-1] == 0] == 1).mean() == pytest.approx(own["move[0 to 1]"], rel=0.2)


def test_subjects_with_their_own_shares_of_a_category_have_two_states():
    truth = subjects.simulated("categories", 0, 20, 100)
    model = subjects.estimator("categories").fit(truth.table)
    low, spread = model.means_[:, 0].argmin(), model.effects().attrs["spread"]
    assert model.n_states_ == 2 and spread["move[0 to 1]"] < 0.04
    assert spread[f"share[answer=0 in {low}]"] == pytest.approx(np.sqrt(0.7 * 0.3 / 11), rel=0.3)
    assert model.elbo(truth.table).value == pytest.approx(model.elbo_, abs=4)
