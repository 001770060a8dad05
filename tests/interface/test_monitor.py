"""A row at a time gives what the whole history gives."""

import copy
import pickle
from dataclasses import replace
from pathlib import Path

import jax.monitoring
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import vbem
from vbem.models.structures.blocks import Blocks

FILES = Path(__file__).parent / "model_files" / "version-2"

pytestmark = pytest.mark.usefixtures("unoptimised")


def saved(name):
    """A model, and rows with the memberships and log densities that it gave when it was saved."""
    return vbem.load(FILES / f"{name}.npz"), pd.read_csv(FILES / f"{name}.csv")


def followed(monitor, rows):
    return tuple(map(np.array, zip(*map(monitor.update, rows), strict=True)))


def assert_follows(model, table):
    probabilities, logs = followed(model.monitor(), table.to_dict("records"))
    expected = getattr(model, "filter_proba", model.predict_proba)(table)
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(logs, model.score_samples(table), rtol=0, atol=1e-11)


def with_gaps(table):
    table = table[["a", "b"]].astype(float)
    table.loc[[0, 7, 20, 21], "a"] = table.loc[[7, 30], "b"] = np.nan
    return table


@pytest.mark.parametrize("name", ["gmm-nuts", "tied", "spherical", "positive", "kinds", "angles"])
def test_a_mixture_gives_the_recorded_results(name):
    model, table = saved(name)
    probabilities, logs = followed(model.monitor(), table[["a", "b"]].to_numpy())
    np.testing.assert_allclose(probabilities[:, 0], table["first_membership"], rtol=0, atol=1e-9)
    np.testing.assert_allclose(logs, table["log_density"], rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ["hmm", "ihmm", "stays", "driven"])
def test_a_chain_gives_the_filter_and_the_scores_of_the_history(name):
    model, table = saved(name)
    assert_follows(model, with_gaps(table).fillna({"b": 0.1} if name == "driven" else {}))


def test_blocks_against_sums_of_densities():
    model, table = saved("spherical")
    fit, rows = model._fitted, table[["a", "b"]].to_numpy()[10:21]
    model._fitted = replace(fit, model=replace(fit.model, structure=Blocks(4)))
    each = stats.norm.logpdf(rows[:, None], model.means_, np.sqrt(model.covariances_)).sum(-1)
    joint = np.log(model.weights_) + [each[t - t % 4 : t + 1].sum(0) for t in range(len(rows))]
    totals = special.logsumexp(joint, 1)
    _, logs = followed(model.monitor(), rows)
    np.testing.assert_allclose(logs, totals - np.roll(totals, 1) * (np.arange(len(rows)) % 4 > 0), atol=1e-9)


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    busy = np.arange(120) // 15 % 2
    plan = np.where(busy ^ (rng.random(120) < 0.1), "Pro plan", "free")
    table = pd.DataFrame({"calls": rng.poisson(2 + 15 * busy).astype(float), "plan": plan})
    table.loc[3, "calls"] = table.loc[5, "plan"] = None
    model = vbem.HMM(2, blocks=True, min_duration=3, emission={"calls": "poisson"}, moves=False)
    return model.fit(table, initial_labels=busy), table


def test_a_table_with_text(mixed):
    assert_follows(*mixed)


@pytest.mark.parametrize(
    ("row", "meant"),
    [
        ([9, " PRO  plan"], [9.0, "Pro plan"]),
        (np.array([["9", "Pro plan"]]), [9.0, "Pro plan"]),
        ({"plan": "free", "when": "now", "calls": np.int64(9)}, [9.0, "free"]),
        (pd.Series({"plan": "free", "calls": 9}), [9.0, "free"]),
        (pd.Series([9, "free"]), [9.0, "free"]),
        (pd.DataFrame({"plan": ["free"], "calls": [9]}), [9.0, "free"]),
        ((None, "free"), [np.nan, "free"]),
        ({"calls": pd.NA, "plan": "free"}, [np.nan, "free"]),
        ([9, ""], [9.0, None]),
        ([9, "gold"], [9.0, "gold"]),
        ([-1, "free"], [-1.0, "free"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*rules out")
def test_the_forms_of_a_row(mixed, row, meant):
    model, table = mixed
    expected = model.score_samples(pd.DataFrame([meant], columns=table.columns))
    assert model.monitor().update(row)[1] == pytest.approx(expected[0], abs=1e-12)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1], r"a cell for each of the columns \['calls', 'plan'\]"),
        ([[1, "free"], [2, "free"]], "takes one row"),
        (None, "takes one row"),
        ({"calls": 1}, r"lacks the model's columns \['plan'\]"),
        (["many", "free"], "'calls' holds 'many', which is not a number"),
        ([np.inf, "free"], "'calls' holds inf"),
    ],
)
def test_a_bad_row_is_refused_and_changes_nothing(mixed, row, message):
    model, table = mixed
    monitor, rows = model.monitor(), table.to_dict("records")
    monitor.update(rows[0])
    with pytest.raises(ValueError, match=message):
        monitor.update(row)
    np.testing.assert_allclose(followed(monitor, rows[1:])[1], model.score_samples(table)[1:], atol=1e-11)


def test_it_goes_on_after_pickling_and_does_not_grow():
    model, table = saved("ihmm")
    monitor, rows = model.monitor(), with_gaps(table).to_numpy()
    followed(monitor, rows[:5])
    size = len(pickle.dumps(monitor))
    followed(monitor, rows[5:40])
    with pytest.raises(ValueError, match="infinite"):
        monitor.update([np.inf, 0])
    assert len(pickle.dumps(monitor)) == size
    twins = pickle.loads(pickle.dumps(monitor)), copy.copy(monitor)
    expected = followed(monitor, rows[40:])
    for twin in twins:
        np.testing.assert_equal(followed(twin, rows[40:]), expected)


def test_no_row_compiles():
    model, table = saved("gmm-nuts")
    monitor, events = model.monitor(), []

    def listen(event, seconds, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        followed(monitor, with_gaps(table).to_numpy())
        assert events == []
        jax.jit(lambda x: x)(0)
        assert events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
