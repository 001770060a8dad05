"""Looking into any NumPyro program: its sites at some values, and its rows with their hidden labels."""

import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from ..distributions.hidden import Hidden, HiddenBlocks
from ..distributions.missing import unwrapped
from ..layout import Layout
from ..tree import Array

Program: TypeAlias = Callable[[], Any]
Trace: TypeAlias = dict[str, dict]


class WholePlates(Messenger):
    """Turns subsampling off. A bound or a Metropolis step from a subsample is not that of the data."""

    def process_message(self, msg: dict) -> None:
        if msg["type"] == "plate":
            size = msg["args"][0]
            msg["args"], msg["value"] = (size, None), jnp.arange(size)


def is_latent(site: dict) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def latent_sites(trace: Trace) -> Trace:
    return {name: site for name, site in trace.items() if is_latent(site)}


def is_improper(trace: Trace) -> bool:
    return any(
        isinstance(unwrapped(site["fn"]), dist.ImproperUniform) for site in latent_sites(trace).values()
    )


def log_prob_at(site: dict) -> Array:
    return jnp.sum(site["fn"].log_prob(site["value"]) * (1.0 if site["scale"] is None else site["scale"]))


def trace_at(program: Program, values: dict[str, Array], seed: int = 0, width: float = 1.0) -> Trace:
    """The trace at these values. Other sites get random ones of order `width`, whatever their priors."""

    def value_of(site: dict) -> Array:
        name = site.get("name", "")
        if site["type"] == "param":
            raise ValueError(f"The program has the parameter {name!r}. Give it a prior with numpyro.sample.")
        if not is_latent(site) or name in values:
            return values[name] if is_latent(site) else None
        if site["fn"].support.is_discrete:
            raise ValueError(f"{name!r} is discrete. Sum it out, with vbem.HiddenBlocks or HiddenChain.")
        transform = dist.biject_to(site["fn"].support)
        shape = transform.inverse_shape(site["fn"].shape(site["kwargs"].get("sample_shape", ())))
        # A matrix from wider values would be too badly conditioned to compare.
        spread = 0.5 * (width if unwrapped(site["fn"]).event_dim < 2 else 1 / site["fn"].shape()[-1])
        return transform(
            np.random.default_rng([seed, zlib.crc32(str(name).encode())]).normal(0, spread, shape)
        )

    return handlers.trace(
        handlers.substitute(handlers.seed(program, seed), substitute_fn=value_of)
    ).get_trace()


def hidden_rows(trace: Trace) -> tuple[str, Hidden, Array] | None:
    """The first observed site that has labels: its name, its distribution and its rows."""
    for name, site in trace.items():
        if site["type"] != "sample" or not site["is_observed"]:
            continue
        rows, x = unwrapped(site["fn"]), site["value"]
        if isinstance(rows, Hidden):
            return name, rows, x
        if isinstance(rows, dist.MixtureSameFamily) and np.ndim(x) == rows.event_dim + 1:
            logs = jnp.log(rows.mixing_distribution.probs)
            return name, HiddenBlocks(logs, rows.component_distribution, Layout((len(x),))), x
    return None


def moving_supports(program: Program) -> list[str]:
    """The latent sites whose support depends on other latent sites.

    An observed site's support may do so only if it always holds the data, since a bound is −∞ otherwise.
    """
    first, *others = (trace_at(program, {}, seed, width) for seed, width in enumerate((1.0, 1.0, 4.0, 4.0)))
    moving = []
    for name, site in first.items():
        if site["type"] != "sample":
            continue
        ends = [jax.tree.leaves(trace[name]["fn"].support) for trace in (first, *others)]
        if all(np.array_equal(a, b) for later in ends[1:] for a, b in zip(ends[0], later, strict=True)):
            continue
        if is_latent(site):
            moving.append(name)
        elif not all(np.all(trace[name]["fn"].support(site["value"])) for trace in (first, *others)):
            raise ValueError(
                f"The support of the observed site {name!r} depends on a latent site, and some of its values "
                "rule the data out. Bound that site's prior by the data, as in hi = y.max() + excess."
            )
    return moving


def unconstrained(name: str, distribution: dist.Distribution, observed: None) -> tuple[None, Array]:
    """A NumPyro reparameteriser. An autoguide would fix the site's support at what it was at the start."""
    transform = dist.biject_to(distribution.support)
    return None, transform(
        numpyro.sample(f"{name}_free", dist.TransformedDistribution(distribution, transform.inv))
    )
