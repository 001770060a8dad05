"""`Regimes` and `vbem regimes`, on synthetic series of one length, so that they share compiled code."""

import copy
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import gammaln, logsumexp
from sklearn.utils.estimator_checks import check_estimator

import vbem
from experiments.regimes import read, untidy
from helpers import hamming
from vbem.inference.data.rows import Rows
from vbem.inference.data.shards import Data
from vbem.inference.regimes import episodes
from vbem.inference.regimes.courses import course_of
from vbem.inference.regimes.partition import Partitions
from vbem.inference.regimes.scales import dispersion_of
from vbem.inference.vbem.loop import Settings, iterate
from vbem.interface.cli import main
from vbem.interface.reporting.cycles import cycle_length
from vbem.interface.reporting.summaries import segments
from vbem.models.emissions.patterns import Patterns
from vbem.models.model import Model, Statistics
from vbem.models.structures.chain import Chain

TRUTH = np.repeat([0, 1, 0, 2], [530, 470, 490, 510])


def gait(labels, seed=0):
    """A sine, a sawtooth and a square wave of one period, level and variance."""
    phase = np.arange(len(labels)) / 23 % 1
    waves = [np.sqrt(2) * np.sin(2 * np.pi * phase), np.sqrt(12) * (phase - 0.5), np.sign(phase - 0.5)]
    return np.choose(labels, waves) + 0.1 * np.random.default_rng(seed).normal(size=len(labels))


@pytest.fixture(scope="module")
def fitted():
    return vbem.Regimes().fit(gait(TRUTH))


def evidence(prior, counts):
    """The mean over the codebooks of the Dirichlet-multinomial's, written out."""
    before = prior.concentration
    after = before + counts.reshape(before.shape) / prior.dispersion[:, None]
    return np.mean((gammaln(after) - gammaln(before)).sum(1) - gammaln(after.sum(1)) + gammaln(before.sum(1)))


def test_regimes_recur_under_one_label_and_changes_have_intervals(fitted):
    assert fitted.n_regimes_ == 3
    assert np.mean(fitted.labels_ != TRUTH) < 0.02
    assert fitted.selection_.set_index("in_use").q[3] > 0.9
    stays = fitted.segments()
    assert stays.regime.tolist() == [0, 1, 0, 2]
    assert ((stays.start_lower <= stays.start) & (stays.start <= stays.start_upper)).all()
    assert np.abs(stays[["start_lower", "start_upper"]].T - [0, 530, 1000, 1490]).max(axis=None) < 23


def test_new_sequences_with_missing_cells_get_the_same_regimes(fitted):
    truth = np.repeat([2, 0, 1, 2], 400)
    rows = gait(truth, 1)
    rows[np.random.default_rng(0).random(len(rows)) < 0.03] = rows[150:250] = np.nan
    labels, shares = fitted.predict(rows, [800, 800]), fitted.predict_proba([rows[:800], rows[800:]])
    assert np.mean(labels != truth) < 0.03
    np.testing.assert_allclose(shares.sum(1), 1)
    np.testing.assert_array_equal(shares.argmax(1), labels)
    stays = fitted.segments(rows, [800, 800])
    assert stays.sequence.tolist() == [0, 0, 1, 1] and abs(stays.start_upper[3] - 400) < 23


def test_units_and_idle_columns_change_nothing(fitted):
    table = np.column_stack([1e-9 * gait(TRUTH) + 1e-4, np.full(2000, 7.0), np.full(2000, np.nan)])
    assert np.mean(vbem.Regimes().fit_predict(table) != fitted.labels_) < 0.005


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_given_count_is_honoured(size):
    model = vbem.Regimes(size).fit(gait(TRUTH))
    assert model.n_regimes_ == len(set(model.labels_)) == size
    assert pd.crosstab(TRUTH, model.labels_).to_numpy().max(int(size < 3)).sum() > 0.95 * len(TRUTH)


@pytest.mark.parametrize("kind", ["white", "autoregressive", "sine"])
def test_a_stationary_series_has_one_regime(kind):
    noise = np.random.default_rng(1).normal(size=2000)
    rows = {"white": noise, "autoregressive": lfilter([1], [1, -0.9], noise), "sine": gait(0 * TRUTH)}
    assert vbem.Regimes().fit(rows[kind]).n_regimes_ == 1


def test_short_regimes_that_recur_get_shorter_blocks():
    rng = np.random.default_rng(0)
    truth = np.repeat(np.arange(30) % 2, rng.integers(50, 110, 30))[:2000]
    model = vbem.Regimes().fit(4 * truth + rng.normal(size=2000))
    assert model.block_length_ < 2000 / 96 and model.n_regimes_ == 2
    assert hamming(truth, model.labels_) < 0.03


@pytest.mark.parametrize("kind", untidy(0))
def test_coupling_idle_columns_drift_resonance_and_short_faults(kind, tmp_path):
    values, truth = untidy(0)[kind]
    model = vbem.Regimes().fit(values)
    assert model.n_regimes_ == truth.max() + 1 == model.selection_.set_index("in_use").q.idxmax()
    model.save(tmp_path / "model")
    for labels in (model.labels_, vbem.load(tmp_path / "model").predict(values)):
        assert np.diag(pd.crosstab(truth, labels, normalize="index")).min() > 0.85


def test_a_step_on_a_drift_is_one_change():
    truth = np.repeat([0, 1], [800, 1200])
    model = vbem.Regimes().fit(gait(0 * truth) + 3 * truth + np.linspace(0, 3, 2000))
    assert model.n_regimes_ == 2 and np.mean(model.labels_ != truth) < 0.01


def test_a_course_tells_steps_from_a_walk():
    noise, moves = np.random.default_rng(0).normal(size=(2, 96))
    steps = 12.0 * (np.arange(96) // 40 % 2)
    for values, places, drifts in [
        (noise, [], False),
        (noise + steps, [40, 80], False),
        (noise + moves.cumsum(), [], True),
        (noise + moves.cumsum() + 2 * steps, [40, 80], True),
    ]:
        course = course_of(values, 9.2)
        assert (course.steps.tolist(), course.drifts) == (places, drifts)


def test_a_monitor_follows_the_regimes_and_is_surprised_by_what_fits_none(fitted):
    truth, monitor = np.repeat([2, 0, 1], 300), fitted.monitor()
    rows = gait(truth, 1)
    rows[::37] = np.nan
    shares, logs = map(np.array, zip(*map(monitor.update, rows[:, None]), strict=True))
    is_settled = np.arange(900) % 300 > 80
    np.testing.assert_allclose(shares.sum(1), 1)
    np.testing.assert_array_equal(shares.argmax(1)[is_settled], truth[is_settled])
    with pytest.raises(ValueError, match="infinite"):
        monitor.update([np.inf])
    twins = copy.copy(monitor), pickle.loads(pickle.dumps(monitor)), monitor
    assert len({twin.update([0.3])[1] for twin in twins}) == 1
    strange = [monitor.update([value])[1] for value in np.random.default_rng(0).normal(size=100)]
    assert np.mean(strange) < logs.reshape(3, 3, 100)[:, 1:].mean(2).min()


def test_segments_keep_the_dates_and_lengths_are_never_ignored():
    series = pd.Series(gait(TRUTH), pd.date_range("2024-03-01", periods=2000, freq="min", tz="Asia/Tokyo"))
    model = vbem.Regimes().fit(series, lengths=[1000, 1000])
    for stays in (model.segments(), model.segments(series, [1000, 1000])):
        assert stays.sequence.tolist() == [0, 0, 1, 1]
        assert stays.start_time.tolist() == series.index[1000 * stays.sequence + stays.start].tolist()
        assert stays.duration.sum() == pd.Timedelta(minutes=2000)
    for method in (model.fit, model.fit_predict):
        with pytest.raises(ValueError, match="Did you mean lengths"):
            method(series, [1000, 1000])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("unoptimised")
def test_scikit_learns_checks():
    excused = {
        "check_methods_sample_order_invariance": "the rows of a series are in order",
        "check_methods_subset_invariance": "the rows of a series are in order",
        "check_fit1d": "an array with one axis is a series",
        "check_fit2d_predict1d": "an array with one axis is a series",
    }
    results = check_estimator(vbem.Regimes(), expected_failed_checks=excused, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_a_runner_runs_and_walks(shared):
    table = pd.read_csv(shared / "series" / "run_log.csv")
    model = vbem.Regimes().fit(table[["pace"]])
    assert model.n_regimes_ in (2, 3) and hamming(table.label, model.labels_) <= 0.1


def test_bad_input_is_refused():
    for model, rows, message in [
        (vbem.Regimes(0), TRUTH, "n_regimes"),
        (vbem.Regimes(stickiness="auto"), TRUTH, "stickiness"),
        (vbem.Regimes(), np.full(50, np.nan), "every cell is missing"),
        (vbem.Regimes(), np.array([1.0, np.inf]), "infinit"),
        (vbem.Regimes(40), gait(TRUTH), "room for 32 regimes"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(rows)


def test_dispersion_counts_the_copies_of_each_window_and_ignores_a_change():
    rng = np.random.default_rng(0)
    counts = np.vstack([rng.multinomial(60, rng.dirichlet(np.full(12, 20)), 300) for _ in range(2)])
    np.testing.assert_allclose(dispersion_of(np.stack([counts, 5 * counts], 1)), [1, 5], rtol=0.12)


def test_the_partition_is_the_best_of_all_and_the_bound_is_the_mean_evidence(unoptimised):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 0], [3, 4, 2])
    counts = np.array([[rng.multinomial(400, p) for p in np.eye(3)[[k, k + 1]] * 0.7 + 0.1] for k in labels])
    prior, flat = Patterns.around(counts, [1.0, 2.5], 0.1), counts.reshape(9, 6).astype(float)
    cuts = [(0, *inner) for n in range(4) for inner in itertools.combinations(range(2, 8), n)]
    scores = {
        starts: sum(evidence(prior, stay) - 1 for stay in np.add.reduceat(flat, starts))
        for starts in cuts
        if np.diff([*starts, 9]).min() >= 2
    }
    assert tuple(Partitions(prior, flat, np.array([9]), 2).best(1.0)) == max(scores, key=scores.get)

    def joint(path):
        moves = np.bincount(2 * path[:-1] + path[1:], minlength=4).reshape(2, 2)
        chain = np.log(0.5) + gammaln(1 + moves).sum() - gammaln(2 + moves.sum(1)).sum()
        return chain + sum(evidence(prior, flat[path == k].sum(0)) for k in (0, 1))

    exact = logsumexp([joint(np.array(path)) for path in itertools.product((0, 1), repeat=9)])
    model, members = Model.of_size(2, prior, structure=Chain()), np.eye(2)[labels].T
    start = Statistics(np.ones(2), np.ones((2, 2)), members.sum(1), members @ flat)
    bound = iterate(Data(Rows.single(flat), model), model, start, Settings()).bound
    assert bound + np.log(2) == pytest.approx(exact, abs=1e-6)

    program = vbem.fit_program(vbem.programs.regimes, 2, counts[:, 0], min_duration=2, method="vbem")
    assert hamming(labels, program.predict()) == 0


def test_the_command_writes_saves_plots_and_predicts(fitted, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"force": gait(TRUTH)}).to_csv("gait.csv", index=False)
    options = "-o out.csv --save model.npz --plot plot.png --segments stays.csv --proba"
    assert main(f"regimes gait.csv {options}".split()) == 0
    assert "3 regimes in 2,000 rows (1 sequence, 4 segments)" in capsys.readouterr().out
    written = pd.read_csv("out.csv")
    assert list(written) == ["force", "regime", "p_regime_0", "p_regime_1", "p_regime_2"]
    np.testing.assert_array_equal(written.regime, fitted.labels_)
    pd.testing.assert_frame_equal(pd.read_csv("stays.csv"), fitted.segments())
    pd.testing.assert_frame_equal(vbem.load("model.npz").segments(), fitted.segments())
    assert (tmp_path / "plot.png").stat().st_size > 20_000
    assert main(["predict", "model.npz", "gait.csv", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["n_regimes"] == 3 and facts["labels"] == fitted.labels_.tolist()


def test_states_in_a_cycle_are_told_from_states_at_random():
    rng = np.random.default_rng(0)
    for lengths, expected in [
        (rng.integers(9, 12, 90), pytest.approx(30, abs=1)),
        (rng.geometric(0.1, 90), None),
    ]:
        labels = np.repeat(np.arange(90) % 3, lengths)
        assert cycle_length(segments(labels, np.array([len(labels)]))) == expected
    assert cycle_length(segments(TRUTH, np.array([2000]))) is None


def test_a_shuffled_panel_gives_what_its_sequences_give():
    series = [gait(TRUTH[:1000]), gait(TRUTH[1000:], 1)]
    listed = vbem.Regimes().fit(series)
    table = pd.DataFrame({"who": np.repeat(["a", "b"], 1000), "at": np.tile(np.arange(1000), 2)})
    table = table.assign(x=np.concatenate(series)).sort_values(["at", "who"])
    model = vbem.Regimes(sequence="who", time="at").fit(table)
    np.testing.assert_array_equal(model.labels_, listed.labels_[table.index])
    np.testing.assert_array_equal(model.predict(table), listed.predict(series)[table.index])
    np.testing.assert_array_equal(model.segments()["start"], listed.segments()["start"])
    assert set(model.segments()["sequence"]) == {"a", "b"}


def test_a_quiet_spell_does_not_part_the_rows_before_it_from_those_after():
    values, truth = untidy(108)["quiet spell"]
    labels = vbem.Regimes().fit_predict(values)
    assert labels.max() == 1 and hamming(truth, labels) < 0.01


def test_a_short_stay_does_not_turn_two_cycles_into_their_phases(shared, monkeypatch):
    """With a lower bar, the seam between this series' regimes passes for a short stay."""
    monkeypatch.setattr(episodes, "STANDS_OUT", 2.0)
    values, truth = read(next((shared / "regimes" / "utsa").glob("SimpleSynthetic.*")))
    assert hamming(truth, vbem.Regimes().fit_predict(values)) < 0.03
