"""Level codes give what dense indicators give."""

import numpy as np
import pytest

from vbem.inference.compiled import exact
from vbem.models.emissions.categorical import Categorical


@pytest.mark.parametrize(("width", "size"), [(5, 2), (2, 3), (3, 40)])
def test_against_dense_indicators(width, size):
    rng = np.random.default_rng(0)
    levels = np.sort(rng.normal(size=(width, size)))
    rows = np.where(
        rng.random((50, width)) < 0.2, np.nan, levels[np.arange(width), rng.integers(size, size=(50, width))]
    )
    indicators = (rows[..., None] == levels).reshape(50, -1)
    coefficients, shares, prior = (
        rng.normal(size=(4, width * size)),
        rng.random((4, 50)),
        Categorical.of(levels),
    )
    design = prior.design(rows, np.zeros(50, int))
    with exact():
        logs, collect = prior.kernel(coefficients, None)(design.T, None)
        counts = np.asarray(collect(shares))
        predicted = prior.update(counts).predictive(False)(design)
    assert design.shape == rows.shape
    np.testing.assert_allclose(logs, coefficients @ indicators.T, atol=1e-12)
    np.testing.assert_allclose(counts, shares @ indicators, atol=1e-12)
    means = (counts + 0.5).reshape(4, width, size)
    means /= means.sum(-1, keepdims=True)
    np.testing.assert_allclose(predicted, np.log(means).reshape(4, -1) @ indicators.T, atol=1e-10)
    points = prior.locate(design)
    distances = [((each[:, None] - each) ** 2).sum(-1).ravel() for each in (points, 1.0 * indicators)]
    assert np.corrcoef(distances)[0, 1] > 0.7
