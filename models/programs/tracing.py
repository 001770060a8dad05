"""Looking into any NumPyro program: its sites at some values, and its rows with their hidden labels."""

import copy
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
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


class Observing(Messenger):
    """Gives the site `name` other rows `x`, and if it is a `Hidden`, sequences of other `lengths`."""

    def __init__(self, program: Program, name: str, x: Array, lengths: tuple[int, ...] | None = None) -> None:
        super().__init__(program)
        self.name, self.x, self.lengths = name, x, lengths

    def process_message(self, msg: dict) -> None:
        if msg["type"] != "sample" or msg["name"] != self.name:
            return
        x = msg["value"] = msg["value"] if self.x is None else self.x
        if isinstance(rows := unwrapped(msg["fn"]), Hidden) and (
            self.lengths or len(x) != rows.layout.n_rows
        ):
            if len(x) != rows.layout.n_rows and varies_by_row(rows):
                raise ValueError(f"The distribution of {self.name!r} varies over {rows.layout.n_rows} rows.")
            rows = msg["fn"] = copy.copy(rows)
            rows.layout = Layout(self.lengths or (len(x),))
            rows._event_shape = (rows.layout.n_rows, *rows.event_shape[1:])


def varies_by_row(rows: Hidden) -> bool:
    by_row = len(rows.components.batch_shape) > len(rows.component_shape)
    return (
        by_row
        or rows.log_weights.ndim > 1
        or jnp.ndim(rows.log_transitions if rows.log_transitions is not None else 0) > 2
    )


def is_latent(site: dict) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def latent_sites(trace: Trace) -> Trace:
    return {name: site for name, site in trace.items() if is_latent(site)}


def is_data(site: dict) -> bool:
    """Whether it is observed, and no `numpyro.factor`."""
    return site["type"] == "sample" and site["is_observed"] and not isinstance(peeled(site)[0], dist.Unit)


def is_improper(trace: Trace) -> bool:
    return any(
        isinstance(base, dist.ImproperUniform) or mask is np.False_
        for base, mask, _ in map(peeled, latent_sites(trace).values())
    )


def peeled(site: dict) -> tuple[dist.Distribution, Array, tuple[int, ...]]:
    """A site's distribution without plates, events and masks; the terms that count; and their shape."""
    base, masks = site["fn"], []
    while isinstance(base, dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution):
        if isinstance(base, dist.MaskedDistribution):
            masks.append((base._mask, base.event_dim))
        base = base.base_dist
    mask: Array = np.True_
    for each, event_dim in masks:
        axes = (..., *[None] * (event_dim - base.event_dim))
        mask = mask & (np.bool_(each) if isinstance(each, bool) else jnp.asarray(each, bool)[axes])
    if isinstance(base, Hidden):
        return base, mask, site["fn"].batch_shape
    shapes = site["fn"].shape(), jnp.shape(site["value"])
    return base, mask, jnp.broadcast_shapes(*(shape[: len(shape) - base.event_dim] for shape in shapes))


def log_terms_at(site: dict) -> Array:
    """The log density of each cell of a site, also where `to_event` has joined them.

    A latent cell that is masked, as `obs_mask` masks those that were seen, would have a flat density and an
    infinite integral. It gets a standard Normal one in its unconstrained space.
    """
    base, mask, shape = peeled(site)
    value = site["value"] if isinstance(base, Hidden) else jnp.asarray(site["value"])
    if mask is np.True_ or isinstance(base, Hidden):
        terms = jnp.where(mask, base.log_prob(value), 0.0)
    else:
        cells = jnp.asarray(mask)[..., *[None] * base.event_dim]
        feasible = jnp.asarray(base.support.feasible_like(value), jnp.result_type(value))
        spare: Array = 0.0
        if is_latent(site) and mask is not np.False_ and not base.support.is_discrete:
            transform = dist.biject_to(base.support)
            free = transform.inv(value)
            spare = dist.Normal().log_prob(free).sum(tuple(range(-transform.domain.event_dim, 0)))
            spare -= transform.log_abs_det_jacobian(free, value)
        terms = jnp.where(mask, base.log_prob(jnp.where(cells, value, feasible)), spare)
    scale = jnp.asarray(1.0 if site["scale"] is None else site["scale"])
    return jnp.broadcast_to(terms, shape) * scale[..., *[None] * (site["fn"].event_dim - base.event_dim)]


def log_prob_at(site: dict) -> Array:
    return jnp.sum(site["fn"].log_prob(site["value"]) * (1.0 if site["scale"] is None else site["scale"]))


def trace_at(program: Program, values: dict[str, Array], seed: int = 0, width: float = 1.0) -> Trace:
    """The trace at these values. Other sites get random ones of order `width`, or if discrete their least."""

    def value_of(site: dict) -> Array:
        name = site.get("name", "")
        if site["type"] == "param":
            raise ValueError(f"The program has the parameter {name!r}. Give it a prior with numpyro.sample.")
        if not is_latent(site) or name in values:
            return values[name] if is_latent(site) else None
        if site["value"] is not None:
            return None  # A scan has made it, a step at a time.
        whole = site["fn"].shape(site["kwargs"].get("sample_shape", ()))
        if site["fn"].support.is_discrete:
            return jnp.asarray(site["fn"].support.feasible_like(jnp.zeros(whole)), int)
        transform = dist.biject_to(site["fn"].support)
        shape = transform.inverse_shape(whole)
        # A matrix from wider values would be too badly conditioned to compare.
        spread = 0.5 * (width if unwrapped(site["fn"]).event_dim < 2 else 1 / site["fn"].shape()[-1])
        rng = np.random.default_rng([seed, zlib.crc32(str(name).encode())])
        return transform(jnp.asarray(rng.normal(0, spread, shape)))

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


def _support_holds(distribution: dist.Distribution, value: Array) -> Array:
    support = distribution.support
    return True if support is None or dist.constraints.is_dependent(support) else support(value)


def is_possible(site: dict) -> Array:
    """Whether each observation that counts lies in its site's support."""
    base, mask, shape = peeled(site)
    if not isinstance(base, Hidden):
        return jnp.broadcast_to(
            jnp.logical_or(_support_holds(base, jnp.asarray(site["value"])), ~mask), shape
        )
    cell, event = unwrapped(base.components), base.components.event_shape
    rows = jnp.reshape(site["value"], (-1, *[1] * len(base.component_shape), *event))
    holds = _support_holds(cell, rows) | jnp.isnan(rows).any(tuple(range(-cell.event_dim, 0)))
    holds = holds.reshape(*holds.shape[: 1 + len(base.component_shape)], -1).all(-1)
    return holds.reshape(len(holds), -1).any(1)
