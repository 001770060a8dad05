"""Pictures and the notebook summary show what was fitted."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from scipy.stats import chi2

import vbem
from helpers import simulate
from vbem.interface.reporting import palette

FOLDER = Path(__file__).parent / "model_files" / "version-1"
X = simulate(0)[0]


@pytest.fixture(scope="module")
def mixture():
    return vbem.GMM(3).fit(pd.DataFrame(X, columns=["$a^$", "<b>b</b>"]))


def panel(figure, title):
    (axes,) = [axes for axes in figure.axes if title in axes.get_title()]
    return axes


def test_ellipses_hold_nine_tenths_of_their_gaussians(mixture):
    figure = mixture.plot()
    axes = panel(figure, "ellipses")
    for line, mean, covariance in zip(axes.lines, mixture.means_, mixture.covariances_, strict=True):
        offset = line.get_xydata() - mean
        np.testing.assert_allclose((offset @ np.linalg.inv(covariance) * offset).sum(1), chi2.ppf(0.9, 2))
    assert [len(points.get_offsets()) for points in axes.collections] == np.bincount(mixture.labels_).tolist()
    np.testing.assert_array_equal(panel(figure, "iteration").lines[0].get_ydata(), mixture.elbo_trace_)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_star_is_on_the_chosen_size():
    model = vbem.load(FOLDER / "ihmm.npz")
    curve, star = panel(model.plot(pd.read_csv(FOLDER / "ihmm.csv")[["a", "b"]]), "against size").lines
    assert curve.get_xdata()[curve.get_ydata().argmax()] == star.get_xdata()[0] == model.n_states_


@pytest.mark.parametrize("name", ["hmm", "ihmm"])
def test_a_series_shows_its_memberships_and_transitions(name):
    model, rows = vbem.load(FOLDER / f"{name}.npz"), pd.read_csv(FOLDER / f"{name}.csv")[["a", "b"]]
    figure, states = model.plot(rows, lengths=[40, 20]), np.unique(model.predict(rows, [40, 20]))
    (lanes,) = [axes for axes in figure.axes if axes.get_ylabel() == "P(state)"]
    steps = [patch.get_data() for patch in lanes.patches if hasattr(patch, "get_data")]
    heights = np.array([step.baseline - step.values for step in steps]).T
    np.testing.assert_allclose(
        heights / heights.max(), model.predict_proba(rows, [40, 20])[:, states], atol=1e-3
    )
    shown = panel(figure, "Transition").images[0].get_array()
    np.testing.assert_allclose(shown, model.transmat_[np.ix_(states, states)], atol=1e-3)
    assert lanes.collections[0].get_segments()[0][0, 0] == 39.5


def test_one_column_with_gaps_is_a_histogram():
    column = np.where(np.arange(len(X)) % 10, X[:, 0], np.nan)[:, None]
    figure = vbem.GMM(2, covariance_type="diag", moves=False).fit(column).plot()
    bars = panel(figure, "Values by label").patches
    assert sum(bar.get_data().values.sum() for bar in bars) == np.isfinite(column).sum()


def test_the_notebook_summary_escapes_names(mixture):
    page = copy.copy(mixture)._repr_mimebundle_()["text/html"]
    assert "3 clusters" in page and f"{mixture.means_[2, 1]:.4g}" in page
    assert "&lt;b&gt;b&lt;/b&gt;" in page and "<b>b</b>" not in page


def test_the_first_colours_stay_apart_without_red_and_green_vision():
    # Viénot, Brettel and Mollon's projections for protanopia and deuteranopia, in linear RGB.
    linear = np.array([to_rgb(palette.colour(k)) for k in range(8)]) ** 2.2
    for red, blue in [(0.11238, 0.00401), (0.29275, -0.02234)]:
        projection = np.array([[red, 1 - red, 0], [red, 1 - red, 0], [blue, -blue, 1]])
        seen = (linear @ projection.T).clip(0) ** (1 / 2.2)
        assert np.linalg.norm(seen[:, None] - seen, axis=-1)[np.triu_indices(8, 1)].min() > 0.1
    assert len({palette.colour(k) for k in range(20)}) == 20
