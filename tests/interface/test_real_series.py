"""Labels on the development tables: a mixture with its defaults, and chains without lags."""

import pandas as pd
import pytest

import vbem
from helpers import hamming
from vbem import cli


def segmented(table, **options):
    rows, lengths = table.drop(columns=["sequence", "label"]), table.groupby("sequence", sort=False).size()
    return vbem.IHMM(**options).fit(rows, lengths=lengths)


def test_old_faithful_has_two_kinds_of_eruption(shared):
    assert vbem.GMM().fit(pd.read_csv(shared / "series" / "faithful.csv")).n_components_ == 2


def test_the_command_says_why_a_likelier_count_was_not_chosen(shared, tmp_path, capsys):
    assert (
        cli.main(["cluster", str(shared / "series" / "faithful.csv"), "-o", str(tmp_path / "out.csv")]) == 0
    )
    out = capsys.readouterr().out
    assert "2 clusters" in out and "clusters: 3: " in out and "only at odds of 20 to 1" in out


def test_penguins_are_three_species(shared):
    table = pd.read_csv(shared / "series" / "penguins.csv")
    model = vbem.GMM().fit(table.filter(regex="_mm|_g"))
    assert model.n_components_ == 3
    assert hamming(table.species, model.labels_) < 0.04


@pytest.mark.parametrize("seed", [0, 1])
def test_the_ring_has_eight_states_without_lags(shared, seed):
    table = pd.read_csv(shared / "series" / "ring.csv").head(8000)
    model = segmented(table, random_state=seed, ar_order=0)
    assert model.n_states_ == 8
    assert hamming(table.label, model.labels_) < 0.01


def test_ion_channel_levels_are_not_doubled(shared):
    table = pd.read_csv(shared / "series" / "ion_5ch.csv")
    assert hamming(table.label, segmented(table, ar_order=0, n_init=1).labels_) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_running_and_walking_are_two_levels_over_a_wandering_pace(shared, seed):
    table = pd.read_csv(shared / "series" / "run_log.csv")
    model = segmented(table, random_state=seed)
    assert model.n_states_ == 2 and hamming(table.label, model.labels_) < 0.06


def test_a_size_that_the_sweep_passed_is_the_published_fit_of_the_election(shared):
    answers = pd.read_csv(shared / "panels" / "election.csv").iloc[:, :12].dropna()
    model = vbem.GMM(method="ml", emission="categorical", max_components=8).fit(answers)
    assert model.at_size(2, answers).log_likelihood_ == pytest.approx(-17344.92, abs=0.05)
