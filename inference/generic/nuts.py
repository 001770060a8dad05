"""NumPyro's No-U-Turn kernel as one compiled chain, which serves any data of the same shape.

NumPyro's own driver, `MCMC`, compiles again for each fit, which takes longer than a small problem's draws.
"""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpyro import infer
from numpyro.diagnostics import split_gelman_rubin
from numpyro.infer.util import initialize_model
from sklearn.exceptions import ConvergenceWarning

from ...models.tree import Array
from ..compiled import compiled
from ..posterior.fit import Outcome
from .methods import NUTS

STATISTICS = ("diverging", "energy", "n_steps", "acceptance_rate")
"""What the sampler records of each draw, beside the sites, under ArviZ's names."""

HIGHEST_R_HAT = 1.05


@compiled()
def _chain(args: tuple, start: dict[str, Array], seed: int, *, program: Callable, settings: NUTS) -> tuple:
    start_key, key = jax.random.split(jax.random.key(seed))
    first, potential, constrain, _ = initialize_model(
        start_key,
        program,
        init_strategy=infer.init_to_value(values=start),
        model_args=args,
        validate_grad=False,
    )
    kernel = infer.NUTS(potential_fn=potential, target_accept_prob=settings.target_accept)

    def step(state: Any, _: None) -> tuple[Any, tuple]:
        state = kernel.sample(state, (), {})
        return state, (state.z, state.diverging, state.energy, state.num_steps, state.accept_prob)

    state = kernel.init(key, settings.n_warmup, first.z, (), {})
    path = jax.lax.scan(step, state, length=settings.n_warmup + settings.n_draws)[1]
    free, *statistics = jax.tree.map(lambda each: each[settings.n_warmup :], path)
    return jax.vmap(constrain)(free), dict(zip(STATISTICS, statistics, strict=True))


def sample(
    program: Callable,
    args: tuple,
    starts: Iterable[dict[str, Array]],
    settings: NUTS,
    rng: np.random.Generator,
) -> tuple[dict[str, Float[Array, "chain draw ..."]], dict[str, Float[Array, "chain draw"]]]:
    """A chain from each start, one after another: its draws, and the sampler's record."""
    chains = [
        _chain(args, start, int(rng.integers(2**31)), program=program, settings=settings) for start in starts
    ]
    draws, record = jax.tree.map(lambda *leaves: np.stack(leaves), *chains)
    if not np.isfinite(record["energy"]).all():
        raise ValueError(
            "NUTS cannot begin, since the density is not finite at its start. Use a less vague prior, "
            "or fewer states. For a program of your own, check the data for NaN and pass a `start`."
        )
    return draws, record


def verdict(draws: dict[str, Array], watched: Iterable[Float[Array, "chain draw ..."]]) -> Outcome:
    """Warn of divergent transitions, and of chains that disagree on the watched quantities."""
    if count := int(draws["diverging"].sum()):
        message = (
            f"{count} of {draws['diverging'].size} NUTS transitions diverged, so the draws may be biased. "
            "Pass method=vbem.NUTS(target_accept=0.95)."
        )
        warnings.warn(message, ConvergenceWarning, 2)
    with np.errstate(all="ignore"):
        r_hat = max(np.nan_to_num(split_gelman_rubin(values), nan=1.0).max() for values in watched)
    if r_hat <= HIGHEST_R_HAT:
        return Outcome.CONVERGED
    message = (
        f"The NUTS chains disagree: R-hat is {r_hat:.2f}. Raise n_warmup and n_draws in vbem.NUTS(...), "
        "or use fewer states."
    )
    warnings.warn(message, ConvergenceWarning, 2)
    return Outcome.CHAINS_DISAGREE
