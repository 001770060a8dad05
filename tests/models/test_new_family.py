"""A family that is written as docs/architecture.md says works with every method, and needs no more."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special

import vbem
from vbem.models.emissions import FAMILIES
from vbem.models.emissions.base import Emission, RowEmission
from vbem.models.emissions.columns import Scaling
from vbem.models.factors.frequencies import Frequencies
from vbem.models.factors.independent import IndependentNormals
from vbem.models.factors.rates import Rates
from vbem.models.tree import KINDS, pytree

pytestmark = pytest.mark.usefixtures("unoptimised")

RNG = np.random.default_rng(0)
WAITS = RNG.exponential(np.repeat([1.0, 100.0], [200, 100]))[:, None]


@pytree
class Exponential(Rates, RowEmission):
    @classmethod
    def default(cls, sample, options):
        return Scaling.identity(1), cls(np.ones(1), np.ones(1))

    def design(self, rows, steps):
        return np.column_stack([rows, np.ones(rows.shape), np.zeros(len(rows))])

    def sites(self, layout):
        return dist.Exponential(self.sample_rates()).to_event(1)

    def predictive(self, point):
        return lambda design: np.log(self.expected) - self.expected * design[:, 0]

    @property
    def mean(self):
        return 1 / self.expected

    def covariance(self):
        return self.mean**2

    def moments(self, sites, scaling):
        return 1 / sites["rates"], 1 / sites["rates"] ** 2

    def parameters(self, sites, scaling):
        return {"rates": (("feature",), sites["rates"])}


@pytest.fixture(autouse=True)
def in_the_place_of_the_gamma(monkeypatch):
    monkeypatch.setitem(FAMILIES, "gamma", Exponential.default)
    monkeypatch.setitem(KINDS, "exponential", Exponential)


def test_a_family_must_supply_few_members_and_leaves_the_rest_to_its_factor():
    def family_classes(base):
        return {base}.union(*map(family_classes, base.__subclasses__()))

    assert len([name for name in vars(Exponential) if not name.startswith("_")]) <= 10
    of_factor = {"update", "coefficients", "kl_divergence", "guide", "moment_matched", "scaled", "traits"}
    classes = family_classes(Emission)
    assert len(classes) > 30
    assert {
        each.__name__: of_factor & set(vars(each)) for each in classes if of_factor & set(vars(each))
    } == {}


def test_one_component_has_the_exact_evidence():
    n, total = len(WAITS), WAITS.sum()
    exact = special.gammaln(n + 1) - (n + 1) * np.log(1 + total)
    assert vbem.GMM(1, emission="gamma").fit(WAITS).elbo_ == pytest.approx(exact, abs=1e-6)


@pytest.mark.parametrize("method", ["vbem", "ml", "svi"])
def test_each_method_finds_the_means_and_a_file_keeps_them(method, tmp_path):
    model = vbem.HMM(2, emission="gamma", method=method).fit(WAITS)
    np.testing.assert_allclose(model.means_[:, 0], [WAITS[:200].mean(), WAITS[200:].mean()], rtol=0.05)
    lower, upper = model.summary().loc[(0, "mean[x0]"), ["lower", "upper"]]
    assert upper - lower == pytest.approx(2 * 1.645 * WAITS[:200].mean() / np.sqrt(200), rel=0.25)
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(vbem.load(tmp_path / "model.npz").means_, model.means_)


def test_the_factors_of_patterns_and_of_offsets_recover_themselves_from_draws():
    rng, counts = np.random.default_rng(0), np.array([[5.0, 20.0, 15.0]])
    frequencies = Frequencies(counts, np.ones(1), np.ones(1))
    found = frequencies.moment_matched({"frequencies": rng.dirichlet(counts[0], (20_000, 1))})
    np.testing.assert_allclose(found.concentration, counts, rtol=0.05)
    normals = IndependentNormals(np.ones((1, 2)), np.array([[1.0, 4.0]]))
    found = normals.moment_matched({"offsets": rng.normal(1, [1, 2], (20_000, 1, 2))})
    np.testing.assert_allclose([found.mean, found.variance], [normals.mean, normals.variance], rtol=0.05)
