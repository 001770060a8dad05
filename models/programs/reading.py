"""Reading a NumPyro program as a `Model`, so that the closed form can fit it.

The program is traced at random values, and each site is matched to a conjugate family. The match stands
only if every site is matched, and each has the same density in the program as in the matched model at
several other values. Nothing that a user adds is silently ignored.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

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
from ..emissions.base import RowEmission
from ..emissions.mixture import Mixture
from ..model import Factors, Model
from ..tree import KINDS, Array
from ..weights.beta import Constant, Weights
from ..weights.priors import Given
from .tracing import Program, Trace, hidden_rows, latent_sites, log_prob_at, trace_at

CONJUGATE = (
    *(dist.Dirichlet, dist.Beta, LogitBeta, dist.Gamma, dist.InverseGamma, dist.Normal),
    *(dist.MultivariateNormal, dist.Wishart, dist.WishartCholesky, dist.InverseWishart),
)
"""Of several sites that are left over, one of another kind is the likelier cause."""


class NotConjugateError(ValueError):
    """A program has no closed form."""


def _refuse(names: Iterable[str], why: str) -> NoReturn:
    raise NotConjugateError(
        f"The site {' or '.join(map(repr, names))} breaks conjugacy: {why}. "
        'Fit this program by SVI, with method="svi", or with method="nuts".'
    )


def _odd(trace: Trace, names: Iterable[str]) -> list[str]:
    return [name for name in names if not isinstance(unwrapped(trace[name]["fn"]), CONJUGATE)]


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
    families = (cls for cls in KINDS.values() if issubclass(cls, RowEmission))
    return next(filter(None, (cls.read(unwrapped(rows.components), spread, find) for cls in families)), None)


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
        if left := [name for name in values if name not in ours and values[name].size]:
            _refuse(
                _odd(trace, left) or left, "it is not the conjugate prior of the weights or of the components"
            )
        found = {name: log_prob_at(ours[name]) for name in values if name in ours} | {
            self.site: rows.log_prob(self.x)
        }
        return {name: jnp.array([log_prob, log_prob_at(trace[name])]) for name, log_prob in found.items()}

    @cached_property
    def _compiled(self) -> Callable[[dict[str, Array]], dict[str, Array]]:
        return jax.jit(self._log_probs, compiler_options={"xla_backend_optimization_level": 0})

    def verify(self, values: dict[str, Array]) -> None:
        """Refuse the match unless, at these values, it gives each site the program's own density."""
        found = self._compiled({name: values[name] for name in self.latent})
        for name in (name for name in (*self.latent, self.site) if name in found):
            ours, theirs = np.asarray(found[name])
            if not np.isclose(ours, theirs, 1e-9, 1e-6, equal_nan=True):
                why = "its likelihood" if name == self.site else "its prior"
                _refuse([name], f"{why} depends on the other sites in a way that has no closed form")


def read(program: Program) -> Match:
    """The model that a program is, or a `NotConjugateError` that names the site which stands in the way."""
    trace = trace_at(program, {}, 0)
    latent, found = latent_sites(trace), hidden_rows(trace)
    observed = [name for name, site in trace.items() if site["type"] == "sample" and name not in latent]
    if not observed:
        raise NotConjugateError('The program observes nothing. Pass it the data, or use method="svi".')
    if others := [name for name in observed if not found or name != found[0]]:
        _refuse(
            others,
            "the closed form takes one observed site, a HiddenBlocks, HiddenChain or MixtureSameFamily",
        )
    assert found is not None
    name, rows, x = found
    if rows.log_weights.ndim > 1 or np.ndim(rows.log_transitions) > 2:
        _refuse([name], "its weights vary from row to row")
    find = partial(Placed.find, latent)
    logs = (rows.log_weights, rows.log_transitions, rows.log_mixing)
    start, moves, mixing = (None if each is None else _read_weights(each, find) for each in logs)
    components = _read_components(rows, latent, find)
    if components is None:
        with handlers.trace() as taken, handlers.seed(rng_seed=0), handlers.replay(trace=trace):
            _ = [each.sample(each.prior) for each in (start, moves, mixing) if each]
        kind = type(unwrapped(rows.components)).__name__
        why = f"the components are {kind}, and vbem has no closed form for them under these priors"
        _refuse(_odd(trace, latent) or [each for each in latent if each not in taken] or [name], why)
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
