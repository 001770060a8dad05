"""`--report` of the table commands, as a browser shows it."""

import io
import os
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest

import vbem
from helpers import simulate
from vbem.interface import cli
from vbem.interface.reporting import profiles

X = simulate(0)[0].round(4)
MARKUP = "<img src=x onerror=alert(1)> $&amp;$"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def report(browser, tmp_path, monkeypatch):
    """Runs a command on a table, and returns the open page and the labelled table."""
    monkeypatch.chdir(tmp_path)
    page, requests, faults = browser.new_page(viewport={"width": 420, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", faults.append)

    def report(table, command, *options):
        table.to_csv("t.csv", index=False)
        with warnings.catch_warnings(action="always", category=UserWarning):
            assert cli.main([command, "t.csv", "-o", "out.csv", "--report", "r.html", "-q", *options]) == 0
        page.goto(url := (tmp_path / "r.html").as_uri())
        assert (requests, faults) == ([url], [])
        overview, *residuals = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert overview > 800 and all(width > 300 for width in residuals)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page, pd.read_csv("out.csv")

    yield report
    page.close()


def shown(page, name):
    rows = page.eval_on_selector_all(
        f"#{name} tr", "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )
    return pd.read_csv(io.StringIO(pd.DataFrame(rows).to_csv(index=False, header=False)))


def test_a_table_and_its_users_text(report):
    table = pd.DataFrame(X, columns=["a", MARKUP]).assign(cluster="</li><script>alert(1)</script>")
    page, result = report(table, "cluster")
    model, groups = vbem.GMM().fit(table[["a", MARKUP]]), result.groupby("cluster_2")
    assert page.inner_text("h1") == "t.csv: 3 clusters in 240 rows"
    assert f"3 has a probability of {model.selection_['q'].max():.0%}" in page.inner_text("#sure")
    assert shown(page, "groups")["rows"].tolist() == groups.size().tolist()
    profile = shown(page, "profile").set_index("Unnamed: 0")
    np.testing.assert_allclose(profile.loc[f"mean {MARKUP}"], groups[MARKUP].mean(), rtol=1e-3)
    np.testing.assert_allclose(profile.loc["sd a"], groups["a"].std(), rtol=5e-3)
    assert (
        shown(page, "surprises")["row"].tolist()
        == np.argsort(model.score_samples(table[["a", MARKUP]]))[:5].tolist()
    )
    assert "Warning: The table has a column 'cluster'" in page.inner_text("#read")
    assert page.locator("script").count() == 0 and page.locator("#checks .no").count() == 0
    assert not page.is_visible("#parameters")
    page.click("summary")
    assert f"mean[{MARKUP}]" in page.inner_text("#parameters")


def test_a_series_with_times_and_a_failed_check(report):
    days = pd.date_range("2024-01-01", periods=len(X))
    table = pd.DataFrame(X, columns=["a", "b"]).assign(day=days)
    page, result = report(table, "segment", "--states", "3", "--time", "day", "--max-iter", "1")
    starts = result[result["state"].diff() != 0]
    stays = shown(page, "stays")
    assert stays["start"].tolist() == starts.index.tolist()
    assert stays["start_time"].tolist() == starts["day"].tolist()
    assert "You asked for 3" in page.inner_text("#sure")
    assert "Did the fit settle?\tno" in page.inner_text("#checks")


def test_clusters_of_any_shape(report):
    page, result = report(pd.DataFrame(X, columns=["a", "b"]), "cluster", "--any-shape")
    assert "It is not a close call" in page.inner_text("#sure")
    assert shown(page, "groups")["rows"].tolist() == result.groupby("cluster").size().tolist()


def test_regimes(report):
    phase = np.arange(2000) / 23 % 1
    force = np.where(np.repeat([0, 1, 0], [700, 600, 700]), 2 * phase - 1, np.sin(2 * np.pi * phase))
    force += 0.1 * np.random.default_rng(0).normal(size=2000)
    page, _ = report(
        pd.DataFrame({"force": force}), "regimes", "--stickiness", "5000", "--concentration", "15"
    )
    stays = shown(page, "stays")
    assert stays["regime"].tolist() == [0, 1, 0]
    np.testing.assert_allclose(stays["start"], [0, 700, 1300], atol=23)
    assert "The data settle it: 2 has" in page.inner_text("#sure")
    assert "Regimes(concentration=15.0, stickiness=5000.0)" in page.inner_text("#read")


def test_counts_that_scatter_too_little(report):
    rng = np.random.default_rng(0)
    page, _ = report(
        pd.DataFrame({"n": rng.binomial(50, 0.9, 200)}), "cluster", "--components=1", "--emission=poisson"
    )
    assert "as the model says?\tno\tThe worst is n in cluster 0, whose sd is 0.3" in page.inner_text(
        "#checks"
    )


def test_labels_in_words():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], 100)
    table = pd.DataFrame(
        {
            "size": rng.normal(np.array([-5, 0, 5])[labels]),
            "noise": rng.normal(0, np.array([1, 1, 4])[labels]),
            "plan": np.where(labels == 0, "v1.0 pro", rng.choice(["a", "b", "c"], 300)),
        }
    )
    assert profiles.in_words(
        table, labels, {"size": "gaussian", "noise": "gaussian", "plan": "categorical"}
    ) == {
        0: "plan mostly v1.0 pro; low size",
        1: "",
        2: "high size; noise varies more",
    }
