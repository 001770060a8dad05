"""Programs as NumPyro's users write them, with synthetic data, for the study of programs and the tests."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import plate, sample
from numpyro.contrib.control_flow import scan

Array = Any
HALVES = np.ones(2)


class Case(NamedTuple):
    """`arguments` makes the program's from labels, which are 0 or 1, and a generator."""

    program: Callable[..., None]
    arguments: Callable[[Array, np.random.Generator], tuple]
    closed_form: set[str]


CASES: dict[str, Case] = {}


def case(closed_form: str, arguments: Callable[[Array, np.random.Generator], tuple]) -> Callable:
    return lambda program: CASES.setdefault(
        program.__name__, Case(program, arguments, set(closed_form.split()))
    )


def two_levels(z: Array, rng: np.random.Generator) -> tuple:
    return (rng.normal(3.0 * z - 1.5),)


def label() -> Array:
    return sample("z", dist.Categorical(HALVES / 2))


@case("weights means", two_levels)
def known_variance(x: Array) -> None:
    weights = sample("weights", dist.Dirichlet(2 * HALVES))
    with plate("component", 2):
        means = sample("means", dist.Normal(0.0, 2.0))
    with plate("row", len(x)):
        sample("x", dist.Normal(means[sample("z", dist.Categorical(weights))], 1.0), obs=x)


@case("means variance", two_levels)
def tied_variance(x: Array) -> None:
    variance = sample("variance", dist.InverseGamma(3.0, 3.0))
    with plate("component", 2):
        means = sample("means", dist.Normal(0.0, 2.0))
    with plate("row", len(x)):
        sample("x", dist.Normal(means[label()], jnp.sqrt(variance)), obs=x)


@case("means precisions", two_levels)
def independent_variances(x: Array) -> None:
    with plate("component", 2):
        means, precisions = sample("means", dist.Normal(0.0, 2.0)), sample("precisions", dist.Gamma(3.0, 3.0))
    with plate("row", len(x)):
        z = label()
        sample("x", dist.Normal(means[z], precisions[z] ** -0.5), obs=x)


@case("means precisions", lambda z, rng: (rng.normal(2.0 * z[:, None] - 1, 1, (len(z), 2)),))
def full_covariances(x: Array) -> None:
    with plate("component", 2):
        precisions = sample("precisions", dist.Wishart(8.0, rate_matrix=8 * jnp.eye(2)))
        means = sample("means", dist.MultivariateNormal(jnp.zeros(2), 2 * jnp.eye(2)))
    with plate("row", len(x)):
        z = label()
        sample("x", dist.MultivariateNormal(means[z], precision_matrix=precisions[z]), obs=x)


@case(
    "share yes hits",
    lambda z, rng: (rng.random((len(z), 3)) < 0.2 + 0.6 * z[:, None], rng.binomial(6, 0.3 + 0.4 * z)),
)
def bernoulli_and_binomial(answers: Array, counts: Array) -> None:
    share = sample("share", dist.Beta(2.0, 2.0))
    yes = sample("yes", dist.Beta(1.0, 1.0).expand([2, 3]).to_event())
    hits = sample("hits", dist.Uniform().expand([2]).to_event())
    with plate("row", len(counts)):
        z = sample("z", dist.Bernoulli(share))
        sample("answers", dist.Bernoulli(yes[z]).to_event(1), obs=answers)
        sample("counts", dist.Binomial(6, hits[z]), obs=counts)


TOPICS = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])


@case(
    "choices topics", lambda z, rng: (rng.multinomial(1, TOPICS[z]).argmax(1), rng.multinomial(5, TOPICS[z]))
)
def categorical_and_multinomial(choice: Array, words: Array) -> None:
    with plate("component", 2):
        choices, topics = (sample(name, dist.Dirichlet(jnp.ones(3))) for name in ("choices", "topics"))
    with plate("row", len(choice)):
        z = label()
        sample("choice", dist.Categorical(choices[z]), obs=choice)
        sample("words", dist.Multinomial(5, topics[z]), obs=words)


def exposures(z: Array) -> Array:
    return np.linspace(0.5, 2, len(z))


@case(
    "hazards rates",
    lambda z, rng: (rng.exponential(2 - 1.6 * z), rng.poisson(exposures(z) * (1 + 5 * z)), exposures(z)),
)
def exponential_and_poisson(waits: Array, counts: Array, exposure: Array) -> None:
    with plate("component", 2):
        hazards, rates = sample("hazards", dist.Exponential(0.7)), sample("rates", dist.Gamma(2.0, 0.5))
    with plate("row", len(waits)):
        z = label()
        sample("waits", dist.Exponential(hazards[z]), obs=waits)
        sample("counts", dist.Poisson(rates[z] * exposure), obs=counts)


@case(
    "coefficients precision",
    lambda z, rng: (rng.normal((3 * z - 1.5) * exposures(z), 0.7), np.vander(exposures(z), 2)),
)
def switching_regression(y: Array, design: Array) -> None:
    coefficients = sample("coefficients", dist.Normal(0.0, 1.5).expand([2, 2]).to_event())
    precision = sample("precision", dist.Gamma(4.0, 3.0))
    with plate("row", len(y)):
        sample("y", dist.Normal((coefficients[label()] * design).sum(-1), precision**-0.5), obs=y)


@case("mean spread effects", lambda z, rng: (rng.normal(np.arange(len(z)) % 4 / 2), np.arange(len(z)) % 4))
def normal_hierarchy(y: Array, group: Array) -> None:
    mean, spread = sample("mean", dist.Normal(0.0, 2.0)), sample("spread", dist.InverseGamma(3.0, 2.0))
    with plate("group", 4):
        effects = sample("effects", dist.Normal(mean, jnp.sqrt(spread)))
    with plate("row", len(y)):
        sample("y", dist.Normal(effects[group], 1.0), obs=y)


def chain(start: Array, moves: Array, rows: Any, emit: Callable[[Array, Any], Any]) -> None:
    def step(probabilities: Array, row: Any) -> tuple[Array, None]:
        z = sample("z", dist.Categorical(probabilities))
        emit(z, row)
        return moves[z], None

    scan(step, jnp.asarray(start), rows)


@case("moves means", two_levels)
def markov_chain(x: Array) -> None:
    with plate("state", 2):
        moves, means = (
            sample("moves", dist.Dirichlet(1 + 2 * jnp.eye(2))),
            sample("means", dist.Normal(0.0, 2.0)),
        )
    chain(HALVES / 2, moves, x, lambda z, row: sample("x", dist.Normal(means[z], 1.0), obs=row))


@case("stay means", lambda z, rng: two_levels(np.sort(z)[::-1], rng))
def left_to_right(x: Array) -> None:
    stay, means = sample("stay", dist.Beta(4.0, 1.0)), sample("means", dist.Normal(0.0, 2.0).expand([2]))
    moves = jnp.array([[stay, 1 - stay], [0.0, 1.0]])
    chain(np.eye(2)[0], moves, x, lambda z, row: sample("x", dist.Normal(means[z], 1.0), obs=row))


@case("means", two_levels)
def free_scales(x: Array) -> None:
    overall = sample("overall", dist.HalfNormal(1.5))
    with plate("component", 2):
        means, own = sample("means", dist.Normal(0.0, 2.0)), sample("own", dist.LogNormal(0.0, 0.3))
    with plate("row", len(x)):
        z = label()
        sample("x", dist.Normal(means[z], 0.3 + overall * own[z]), obs=x)


@case("weights means", two_levels)
def free_concentration(x: Array) -> None:
    weights = sample("weights", dist.Dirichlet(sample("concentration", dist.Gamma(6.0, 2.0)) * HALVES))
    means = sample("means", dist.Normal(0.0, 2.0).expand([2]))
    with plate("row", len(x)):
        sample("x", dist.Normal(means[sample("z", dist.Categorical(weights))], 1.0), obs=x)


@case("weights", two_levels)
def ordered_means(x: Array) -> None:
    weights = sample("weights", dist.Dirichlet(2 * HALVES))
    rising = dist.TransformedDistribution(
        dist.Normal(0.0, 1.0).expand([2]), dist.transforms.OrderedTransform()
    )
    means = sample("means", rising)
    with plate("row", len(x)):
        sample("x", dist.Normal(means[sample("z", dist.Categorical(weights))], 1.0), obs=x)


def along_lines(z: Array, rng: np.random.Generator) -> tuple:
    lines = np.array([[1.0, 1.0, 0.5], [1.0, -1.0, 0.5]])[z] * rng.normal(size=(len(z), 1))
    return (rng.normal(lines + np.outer(2 * z - 1, [0, 0, 1.5]), 0.7),)


@case("means", along_lines)
def factor_analysers(x: Array) -> None:
    noise = sample("noise", dist.LogNormal(-0.5, 0.3))
    with plate("component", 2):
        means = sample("means", dist.Normal(0.0, 1.0).expand([3]).to_event())
        # The first loading is positive, which fixes the factor's sign.
        first = sample("first", dist.LogNormal(0.0, 0.3))
        rest = sample("rest", dist.Normal(0.0, 1.0).expand([2]).to_event())
    loadings = jnp.concatenate([first[:, None], rest], axis=1)[..., None]
    with plate("row", len(x)):
        z = label()
        sample("x", dist.LowRankMultivariateNormal(means[z], loadings[z], jnp.full(3, noise)), obs=x)


def _ordered(name: str, first: dist.Distribution, second: dist.Distribution, constraint: Any) -> Array:
    """As Stan declares it: a constraint, and a density for each entry."""
    values = sample(name, dist.ImproperUniform(constraint, (), (2,)))
    sample(f"{name}_first", first, obs=values[0])
    sample(f"{name}_second", second, obs=values[1])
    return values


def low_dim_gauss_mix(y: Array) -> None:
    mu = _ordered("mu", dist.Normal(0, 2), dist.Normal(0, 2), dist.constraints.ordered_vector)
    sigma, theta = sample("sigma", dist.HalfNormal(2.0).expand([2])), sample("theta", dist.Beta(5.0, 5.0))
    with plate("row", len(y)):
        z = sample("z", dist.Categorical(jnp.array([theta, 1 - theta])))
        sample("y", dist.Normal(mu[z], sigma[z]), obs=y)


def hmm_example(y: Array) -> None:
    moves = jnp.stack([sample(name, dist.Dirichlet(HALVES)) for name in ("theta1", "theta2")])
    mu = _ordered("mu", dist.Normal(3, 1), dist.Normal(10, 1), dist.constraints.positive_ordered_vector)
    chain(HALVES / 2, moves, y, lambda z, row: sample("y", dist.Normal(mu[z], 1.0), obs=row))


def hmm_drive_0(u: Array, v: Array, alpha: Array) -> None:
    moves = jnp.stack([sample(f"theta{k + 1}", dist.Dirichlet(alpha[k])) for k in range(2)])
    rates = [
        _ordered(name, dist.Normal(0, 1), dist.Normal(3, 1), dist.constraints.positive_ordered_vector)
        for name in ("phi", "lambda")
    ]

    def emit(z: Array, row: tuple[Array, Array]) -> None:
        for name, rate, value in zip("uv", rates, row, strict=True):
            sample(name, dist.Exponential(rate[z]), obs=value)

    chain(HALVES / 2, moves, (u, v), emit)


STAN: dict[str, Callable[..., None]] = {f.__name__: f for f in (low_dim_gauss_mix, hmm_example, hmm_drive_0)}
"""Three models of posteriordb, under its names for them, their data and their parameters."""
