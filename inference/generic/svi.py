"""Stochastic variational inference for any NumPyro program: Adam on the bound, and a rule for stopping.

One compiled function both trains and, at a rate of zero, evaluates, since compiling is most of the cost.
NumPyro's own `SVI` runs a set number of steps and compiles again for each fit, and its `Trace_ELBO` keeps
the score term, whose noise does not vanish at the optimum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Float
from numpyro import handlers
from numpyro.distributions import Delta, biject_to, constraints
from numpyro.infer.util import compute_log_probs, log_density

from ...models.tree import Array, pytree, static
from ..compiled import compiled
from ..posterior.fit import Outcome
from .bounds import mean_of

STEPS = 25
"""Steps in one compiled call, and the draws on which successive iterations are compared."""

CALLS = 2
"""Calls in an iteration, over whose steps the parameters are averaged."""

LEAST_GAIN = 0.02
"""Nats in an iteration. Less is lost in the Monte Carlo error of the final bound."""

DECAY = 3.0
STALLS = 3
"""The rate falls by `DECAY` at each stall, and this many end the run."""

FALLS = 6
"""A fall of the bound also lowers the rate. After this many, no rate near the one asked for will do."""

# A short memory, so that the large gradients of the first steps do not damp the later ones.
_ADAM = optax.scale_by_adam(b2=0.99)


class DivergenceError(ValueError):
    """An SVI run could not keep its bound finite and rising."""


@pytree
class Problem:
    """`program(*args)`, and the NumPyro guide that `guide(program, start)` makes for it."""

    args: tuple
    start: Any
    program: Callable[..., Any] = static(None)
    guide: Callable[..., Callable[[], Any]] = static(None)

    def seeded(self, key: Array) -> Callable[[], Any]:
        return lambda: handlers.seed(self.program, key)(*self.args)


class Draws(NamedTuple):
    """Draws from q of the program's sites. The log weight of one is its `log_ratio` + `log_likelihood`."""

    sites: dict[str, Array]
    log_ratio: Float[Array, " S"]
    log_likelihood: Float[Array, " S"]

    @property
    def log_weights(self) -> Float[Array, " S"]:
        return self.log_ratio + self.log_likelihood


class _State(NamedTuple):
    position: Float[Array, " P"]
    moments: optax.OptState


def _setup(problem: Problem, key: Array) -> tuple[Callable[[], Any], Float[Array, " P"], Callable]:
    """The guide, its first parameters as one unconstrained vector, and the way back from such a vector."""
    guide = problem.guide(problem.seeded(key), problem.start)
    sites = handlers.trace(handlers.seed(guide, key)).get_trace()
    transforms = {
        name: biject_to(site["kwargs"].get("constraint", constraints.real))
        for name, site in sites.items()
        if site["type"] == "param"
    }
    position, unravel = ravel_pytree({name: to.inv(sites[name]["value"]) for name, to in transforms.items()})
    return guide, position, lambda at: {name: transforms[name](free) for name, free in unravel(at).items()}


@compiled()
def _initial(problem: Problem, seed: int) -> _State:
    position = _setup(problem, jax.random.key(seed))[1]
    return _State(position, _ADAM.init(position))


def _draw(problem: Problem, guide: Callable[[], Any], parameters: dict, key: Array) -> tuple[Array, Draws]:
    """One draw and its log weight. The score term, whose mean is zero, is left out of the gradient."""
    guide_key, program_key = jax.random.split(key)
    trace = handlers.trace(handlers.seed(handlers.substitute(guide, parameters), guide_key)).get_trace()
    drawn = {name: site for name, site in trace.items() if site["type"] == "sample"}
    free = {name: site["value"] for name, site in drawn.items() if not isinstance(site["fn"], Delta)}
    log_q, _ = log_density(guide, (), {}, jax.lax.stop_gradient(parameters) | free)
    values = {name: site["value"] for name, site in drawn.items()}
    log_p, sites = compute_log_probs(problem.seeded(program_key), (), {}, values)
    kept = [name for name in sites if name in values or sites[name]["type"] == "deterministic"]
    draw = Draws(
        {name: sites[name]["value"] for name in kept},
        sum(value for name, value in log_p.items() if name in values) - log_q,
        jnp.asarray(sum(value for name, value in log_p.items() if name not in values), float),
    )
    return draw.log_weights, draw


@compiled()
def _advance(problem: Problem, state: _State, rate: float, seed: int) -> tuple[_State, Array, Draws]:
    """Take `STEPS` steps. Also returns their mean position, and their draws."""
    key = jax.random.key(seed)
    guide, _, constrain = _setup(problem, key)
    slope_at = jax.grad(lambda at, key: _draw(problem, guide, constrain(at), key), has_aux=True)

    def step(state: _State, key: Array) -> tuple[_State, Any]:
        slope, draw = slope_at(state.position, key)
        # One draw far in a tail must not poison Adam's averages.
        direction, moments = _ADAM.update(jnp.where(jnp.abs(slope) < 1e100, slope, 0.0), state.moments)
        position = state.position + rate * direction
        return _State(position, moments), (position, draw)

    state, (positions, draws) = jax.lax.scan(step, state, jax.random.split(key, STEPS))
    return state, positions.mean(0), draws


@compiled()
def draws_from(problem: Problem, seed: int, *, n_draws: int, weighed: bool) -> Any:
    """The sites, or the log weights, of draws from a guide that has no parameters."""
    key = jax.random.key(seed)
    guide = problem.guide(problem.seeded(key), problem.start)
    draws = jax.lax.map(lambda each: _draw(problem, guide, {}, each)[1], jax.random.split(key, n_draws))
    return draws.log_weights if weighed else draws.sites


@compiled()
def _parameters(problem: Problem, position: Float[Array, " P"]) -> dict[str, Array]:
    return _setup(problem, jax.random.key(0))[2](position)


@dataclass(frozen=True, eq=False)
class Run:
    """A guide after training. `gains` holds how far each iteration's bound lay from the last one's."""

    problem: Problem
    state: _State
    gains: Float[Array, " iterations"]
    outcome: Outcome

    @property
    def parameters(self) -> dict[str, Array]:
        return _parameters(self.problem, self.state.position)

    def draw(self, n_draws: int, rng: np.random.Generator) -> Draws:
        seeds = rng.integers(2**31, size=-(-n_draws // STEPS))
        parts = [_advance(self.problem, self.state, 0.0, seed)[2] for seed in seeds]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:n_draws], *parts)

    def trace(self, bound: float) -> tuple[float, ...]:
        """The bound after each iteration, given a precise estimate of the last."""
        return tuple((bound + self.gains).tolist())


def optimize(problem: Problem, rate: float, max_iter: int, tol: float, rng: np.random.Generator) -> Run:
    """Climb until the bound has thrice gained less than `tol` nats, or than its noise. Zero never stops.

    Each iteration's average is judged on the same random numbers, so that small gains can be seen.
    """
    judge = int(rng.integers(2**31))
    state = kept = first = _initial(problem, judge)

    def log_weights_at(state: _State) -> Float[Array, " S"]:
        return _advance(problem, state, 0.0, judge)[2].log_weights

    level, stalls, falls, asked = log_weights_at(kept), 0, 0, rate
    trace: list[float] = []
    if not np.isfinite(level).all():
        raise DivergenceError(
            "SVI cannot begin, since the bound is not finite at its start. Use a less vague prior, "
            "or fewer states. For a program of your own, check the data for NaN and pass a `start`."
        )
    while len(trace) < max_iter and not (tol > 0 and stalls == STALLS):
        means = []
        for seed in rng.integers(2**31, size=CALLS):
            state, mean, _ = _advance(problem, state, rate, seed)
            means.append(mean)
        with np.errstate(all="ignore"):
            average = first._replace(position=np.mean(means, axis=0))
            log_weights = log_weights_at(average)
            gain = mean_of(log_weights - level)
        if not (np.isfinite(gain).all() and gain.value > -1 - 3 * mean_of(level).standard_error):
            state, rate, falls = kept, rate / DECAY, falls + 1
        else:
            kept, level = average, log_weights
            if gain.value < max(tol, LEAST_GAIN) + gain.standard_error and stalls < STALLS:
                rate, stalls = rate / DECAY, stalls + 1
        trace.append(level.mean())
        if falls == FALLS:
            raise DivergenceError(
                f"SVI diverged: the bound fell at learning rates from {asked:g} down to {rate * DECAY:.2g}. "
                f"Pass method=vbem.SVI(learning_rate={min(rate, 0.01):.1g}), or use a less vague prior."
            )
    outcome = Outcome.CONVERGED if tol > 0 and stalls == STALLS else Outcome.OUT_OF_ITERATIONS
    return Run(problem, kept, np.array(trace) - trace[-1], outcome)
