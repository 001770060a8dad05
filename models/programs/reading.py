"""Reading a NumPyro program as a `Model`, so that the hand-derived kernels and their search can fit it.

The program is traced at random values, and each site is matched to a conjugate family. The match stands
only if every site is matched, and each has the same density in the program as in the matched model at
several other values. Any other program is fitted site by site.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float
from numpyro import handlers
from scipy.special import expit

from ..distributions.hidden import Hidden, HiddenBlocks, HiddenChain
from ..distributions.missing import unwrapped
from ..distributions.placed import Find, Placed, Reading
from ..distributions.sticks import LogitBeta, break_sticks
from ..emissions.mixture import Mixture
from ..model import Factors, Model
from ..tree import Array
from ..weights.beta import Constant, Weights
from ..weights.priors import Given
from .components import read_family
from .joint import Joint
from .rewriting import is_faithful, without_label_site
from .survey import UNOPTIMISED, abstractly
from .tracing import Program, Trace, hidden_rows, latent_sites, log_prob_at, trace_at

SPREADS = (dist.Gamma, dist.InverseGamma, dist.Wishart, dist.WishartCholesky, dist.InverseWishart)
CONJUGATE = (dist.Dirichlet, dist.Beta, LogitBeta, dist.Normal, dist.MultivariateNormal, *SPREADS)


class NoMatchError(Exception):
    """A program is none of the models that the kernels serve."""


def _dirichlet(placed: Placed, q: Weights) -> Array:
    """The Dirichlet with the concentrations of these sticks, which is q itself unless SVI has moved them."""
    last = q.remainder[..., -2:-1] if q.n_categories > 1 else q.concentration
    return jnp.log(placed.sample(dist.Dirichlet, jnp.concatenate([q.concentration[..., :-1], last], axis=-1)))


def _read_weights(logs: Float[Array, "*batch K"], find: Find) -> Reading:
    logs, position = np.asarray(logs), np.arange(logs.shape[-1])
    if placed := find(dist.Dirichlet, np.exp(logs), 1):
        prior = Weights.dirichlet(placed.parameter("concentration", logs.shape[-1:]), position, len(position))
        return Reading(prior, partial(_dirichlet, placed))
    logits = logs[..., :-1] - np.logaddexp.accumulate(logs[..., :0:-1], axis=-1)[..., ::-1]
    forms = [
        (LogitBeta, logits, ("take", "leave"), lambda value: value),
        (
            dist.Beta,
            expit(logits),
            ("concentration1", "concentration0"),
            lambda v: jnp.log(v) - jnp.log1p(-v),
        ),
    ]
    for kind, target, names, to_logits in forms if logits.size else ():
        if sticks := find(kind, target):
            take, leave = (
                np.append(sticks.parameter(name), np.ones_like(logs[..., :1]), -1) for name in names
            )

            def sample(q: Weights, sticks: Placed = sticks, kind: type = kind, to: Any = to_logits) -> Array:
                return jnp.log(break_sticks(to(sticks.sample(kind, q.concentration, q.remainder))))

            return Reading(Weights(take, leave, position, np.asarray(len(position))), sample)
    return Reading(Constant(logs), lambda q: q.log_p)


def _read_components(rows: Hidden, latent: Trace, find: Find) -> Reading | None:
    for site in latent.values():
        if (family := site["infer"].get("family")) is not None:
            return Reading(family.without_noise(), lambda q: q.shared().sample(rows.layout))
    event = rows.components.event_shape

    def spread(parameter: Array, matrix: bool = False) -> Array:
        parameter = np.broadcast_to(parameter, rows.component_shape + event * (1 + matrix))
        return parameter if event else parameter[..., None]

    if len(event) > 1 or len(rows.components.batch_shape) > len(rows.component_shape):
        return None
    return read_family(unwrapped(rows.components), spread, find)


@dataclass(frozen=True, eq=False)
class Match:
    """A program as a `model` of the rows `x` at `site`. `guide` draws any `Factors` at the `latent` ones."""

    program: Program
    model: Model
    x: Float[Array, "n d"]
    lengths: tuple[int, ...]
    guide: Callable[[Factors], Hidden]
    site: str
    latent: tuple[str, ...]

    def _log_probs(self, values: dict[str, Array]) -> dict[str, Float[Array, " 2"]]:
        """Of each site, in the matched model and in the program."""
        trace = trace_at(self.program, values)
        with handlers.trace() as ours, handlers.seed(rng_seed=0), handlers.substitute(data=values):
            rows = self.guide(self.model.priors())
        if any(name not in ours and values[name].size for name in values):
            raise NoMatchError
        found = {name: log_prob_at(ours[name]) for name in values if name in ours} | {
            self.site: rows.log_prob(self.x)
        }
        return {name: jnp.array([log_prob, log_prob_at(trace[name])]) for name, log_prob in found.items()}

    @cached_property
    def _compiled(self) -> Callable[[dict[str, Array]], dict[str, Array]]:
        return jax.jit(self._log_probs, compiler_options=UNOPTIMISED)

    def verify(self, values: dict[str, Array]) -> None:
        """Refuse the match unless, at these values, it gives each site the program's own density."""
        found = self._compiled({name: values[name] for name in self.latent})
        if not all(np.isclose(a, b, 1e-9, 1e-6, equal_nan=True) for a, b in map(np.asarray, found.values())):
            raise NoMatchError


def _could_match(trace: Trace) -> bool:
    """From shapes alone, which spares most other programs the time of tracing them at values."""
    observed = [site for site in trace.values() if site["type"] == "sample" and site["is_observed"]]
    if len(observed) != 1 or not (found := hidden_rows(trace)):
        return False
    rows, latent = found[1], latent_sites(trace).values()
    if rows.log_weights.ndim > 1 or np.ndim(rows.log_transitions) > 2:
        return False
    if any("family" in site["infer"] for site in latent):
        return True
    kinds = [type(unwrapped(site["fn"])) for site in latent]
    return all(issubclass(kind, CONJUGATE) for kind in kinds) and any(
        issubclass(kind, SPREADS) for kind in kinds
    )


def read(joint: Joint) -> Match:
    """The model that a program is, or else a `NoMatchError`."""
    program = without_label_site(joint) if joint.label_sites else joint.program
    if program is None or joint.imputed or not abstractly(_could_match, program):
        raise NoMatchError
    if joint.label_sites and not is_faithful(joint, program):
        raise NoMatchError
    trace = trace_at(program, {}, 0)
    latent, found = latent_sites(trace), hidden_rows(trace)
    assert found is not None
    name, rows, x = found
    find = partial(Placed.find, latent)
    logs = (rows.log_weights, rows.log_transitions, rows.log_mixing)
    start, moves, mixing = (None if each is None else _read_weights(each, find) for each in logs)
    components = _read_components(rows, latent, find)
    if components is None:
        raise NoMatchError
    assert start is not None

    def guide(q: Factors) -> Hidden:
        within, family = q.emission.split()
        rest = (rows.layout, rows.duration, mixing and mixing.sample(within))
        if moves is None:
            return HiddenBlocks(start.sample(q.weights), components.sample(family), *rest)
        return HiddenChain(
            start.sample(q.weights), moves.sample(q.transitions), components.sample(family), *rest
        )

    emission = components.prior if mixing is None else Mixture(mixing.prior, components.prior)
    model = Model.of_size(
        len(rows.log_weights),
        emission,
        Given(start.prior, moves.prior if moves else start.prior),
        rows.structure,
    )
    match = Match(
        program,
        model,
        np.asarray(x, float).reshape(len(x), -1),
        rows.layout.lengths,
        guide,
        name,
        tuple(latent),
    )
    components.prior.check(match.x, [f"{name}[:, {i}]" for i in range(match.x.shape[1])])
    for seed, width in enumerate((1.0, 1.0, 5.0)):
        match.verify({each: site["value"] for each, site in trace_at(program, {}, seed + 1, width).items()})
    return match
