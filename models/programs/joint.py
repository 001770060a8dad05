"""Any NumPyro program as continuous sites, and labels that a structure sums out."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int
from numpyro import handlers
from numpyro.distributions import constraints

from ..distributions.hidden import Hidden, HiddenChain
from ..structures.base import Marginals, Scores, Structure
from ..structures.blocks import Blocks
from ..structures.chain import Chain
from ..tree import NEVER, Array
from .angles import Circle
from .labels import NOBODY, Labels, LabelSite, sum_by_owner, table_of
from .tracing import Program, Trace, is_latent, log_terms_at, peeled
from .zeros import sparing_zeros

Values: TypeAlias = dict[str, Array]


class Site(NamedTuple):
    """A continuous latent site, and its places in a `Point`. `support` is one of `SUPPORTS`, or "other"."""

    shape: tuple[int, ...]
    free_shape: tuple[int, ...]
    cells: slice
    free_cells: slice
    support: str
    circle: Circle | None


class Point(NamedTuple):
    """The continuous sites end to end. Each is `given` by its value, or else by its unconstrained one."""

    free: Float[Array, "*S P"]
    values: Float[Array, "*S V"]
    given: Bool[Array, " sites"]


class Potentials(NamedTuple):
    """The log joint at a point: a structure and scores for each set of labels, and the terms without any."""

    structures: list[Structure]
    scores: list[Scores]
    log_prior: Float[Array, ""]
    log_likelihood: Float[Array, ""]


def cell_support(site: dict) -> Any:
    support = site["fn"].support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def support_of(site: dict) -> str:
    """Which of the supports that have a conjugate factor is the site's."""
    support = cell_support(site)
    ends = [getattr(support, end, np.inf) for end in ("lower_bound", "upper_bound")]
    if not any(isinstance(end, jax.core.Tracer) for end in ends) and np.all(ends[0] == 0):
        return "positive" if np.all(ends[1] == np.inf) else "probability" if np.all(ends[1] == 1) else "other"
    names = ("real", "simplex", "positive_definite")
    return next((name for name in names if type(support) is type(getattr(constraints, name))), "other")


def holds_labels(site: dict) -> bool:
    """Whether an observed site's own distribution sums labels out."""
    if site["type"] != "sample" or not site["is_observed"] or site["scale"] is not None:
        return False
    base, mask, shape = peeled(site)
    if isinstance(base, Hidden):
        return mask is np.True_ and not shape
    return mask is np.True_ and isinstance(base, dist.MixtureSameFamily | dist.MixtureGeneral)


def _component_logs(mixture: Any, value: Array) -> Float[Array, "... K"]:
    """A component whose support lacks a value scores one that it has, since the slope there would be NaN."""
    if isinstance(mixture, dist.MixtureSameFamily) or mixture._support is None:  # All have one support.
        return mixture.component_log_probs(value)
    logs = []
    for each in mixture.component_distributions:
        holds = jnp.asarray(each.support(value))
        own = jnp.where(holds[..., *[None] * each.event_dim], value, each.support.feasible_like(value))
        logs.append(jnp.where(holds, each.log_prob(own), -jnp.inf))
    return jax.nn.log_softmax(mixture.mixing_distribution.logits) + jnp.stack(jnp.broadcast_arrays(*logs), -1)


def _own_scores(site: dict) -> tuple[Structure, Scores]:
    base, _, shape = peeled(site)
    if isinstance(base, Hidden):
        return base.structure, base.scores(base.log_density(site["value"]))
    logs = jnp.broadcast_to(_component_logs(base, site["value"]), (*shape, base.mixture_size))
    logs, every = jnp.maximum(logs.reshape(-1, base.mixture_size), NEVER), np.ones(math.prod(shape), bool)
    return Blocks(), Scores(jnp.zeros(base.mixture_size), None, logs, every, every)


def are_alike_chains(sites: list[dict]) -> bool:
    """Whether these are several plain chains with as many states, such as one for each subject."""
    chains = [peeled(site)[0] for site in sites]
    is_plain = all(isinstance(each, HiddenChain) and each.structure == Chain() for each in chains)
    return len(chains) > 1 and is_plain and len({each.component_shape[0] for each in chains}) == 1


def _end_to_end(sites: list[dict]) -> tuple[Structure, Scores]:
    """One recursion for all these chains, since each would take a second to compile."""
    if len(sites) == 1:
        return _own_scores(sites[0])
    parts = [_own_scores(site)[1] for site in sites]
    size, first = len(parts[0].log_start), np.concatenate([each.first for each in parts])
    moves = [jnp.broadcast_to(each.log_transitions, (len(each.first), size, size)) for each in parts]
    density = [each.log_density + jnp.where(each.first[:, None], each.log_start, 0.0) for each in parts]
    return Chain(), Scores(
        jnp.zeros(size), jnp.concatenate(moves), jnp.concatenate(density), first, first | True
    )


def logs_of(scores: Scores) -> tuple[Array, ...]:
    return scores.log_start, scores.log_transitions, scores.log_density


def with_logs(scores: Scores, logs: tuple[Array, ...]) -> Scores:
    return replace(scores, log_start=logs[0], log_transitions=logs[1], log_density=logs[2])


def expected_score(logs: tuple[Array, ...], marginals: Marginals) -> Float[Array, ""]:
    """E log potential of the labels, under a q(labels) with these marginals."""
    counts = marginals.start, marginals.transitions, marginals.labels
    return sum((log * count).sum() for log, count in zip(logs, counts, strict=True) if log is not None)


def log_normalizer(structure: Structure, scores: Scores) -> Float[Array, ""]:
    """Its gradient is the marginals, so the recursion itself is never differentiated."""
    held = jax.lax.stop_gradient(logs_of(scores))
    marginals = structure.marginals(with_logs(scores, held))
    return marginals.log_normalizer + expected_score(
        jax.tree.map(jnp.subtract, logs_of(scores), held), marginals
    )


@dataclass(frozen=True, eq=False)
class Joint:
    """A program's log joint density. `survey.read_joint` makes one.

    Its sets of labels are those of its label sites, and then the `hidden_sets` of its `hidden` sites,
    whose distributions have labels of their own. `owners` gives the label of each cell of the sites that
    depend on any. `imputed` sites are the missing data of an `obs_mask` on which nothing depends: they
    integrate to one, and are left out.
    """

    program: Program
    sites: dict[str, Site]
    label_sites: dict[str, LabelSite]
    is_improper: bool
    imputed: dict[str, Array]
    deterministic: tuple[str, ...]
    hidden: tuple[str, ...]
    labels: tuple[Labels, ...] = ()
    owners: dict[str, Int[Array, " cells"]] | None = None
    is_pooled: bool = False
    broadcasts: bool = False
    """Whether one label can stand for all of a site's, which spares each row a look-up of its parameters."""

    @property
    def hidden_sets(self) -> list[tuple[str, ...]]:
        return [self.hidden] if self.is_pooled else [(name,) for name in self.hidden]

    @property
    def n_free(self) -> int:
        return max((site.free_cells.stop for site in self.sites.values()), default=0)

    @property
    def n_values(self) -> int:
        return max((site.cells.stop for site in self.sites.values()), default=0)

    @property
    def has_labels(self) -> bool:
        return bool(self.hidden or self.labels)

    @cached_property
    def n_states(self) -> Int[Array, " labels"]:
        """Of each label of the label sites."""
        sites = self.label_sites.values()
        return np.repeat([site.n_states for site in sites], [math.prod(site.shape) for site in sites])

    def at_free(self, free: Float[Array, "*S P"]) -> Point:
        return Point(free, np.zeros((*free.shape[:-1], self.n_values)), np.zeros(len(self.sites), bool))

    def at_values(self, draws: dict[str, Float[Array, "S ..."]]) -> Point:
        """*Host.*"""
        parts = [np.reshape(draws[name], (len(draws[name]), -1)) for name in self.sites]
        values = np.concatenate(parts, axis=1, dtype=float)
        return Point(np.zeros((len(values), self.n_free)), values, np.ones(len(self.sites), bool))

    def split(self, labels: Int[Array, " labels"]) -> Values:
        return {name: labels[site.cells].reshape(site.shape) for name, site in self.label_sites.items()}

    def trace(self, point: Point, others: Values, key: Array = 0) -> Trace:
        """At a point, and at these values of `others`. What has no value is drawn."""
        index, others = {name: i for i, name in enumerate(self.sites)}, jax.tree.map(jnp.asarray, others)

        def value_of(message: dict) -> Array:
            if not is_latent(message) or (name := message["name"]) not in index:
                return others.get(message["name"]) if is_latent(message) else None
            site, transform = self.sites[name], dist.biject_to(message["fn"].support)
            free = transform(point.free[site.free_cells].reshape(site.free_shape))
            free = site.circle.turned(free) if site.circle else free
            return jnp.where(point.given[index[name]], point.values[site.cells].reshape(site.shape), free)

        program = handlers.substitute(handlers.seed(self.program, key), substitute_fn=value_of)
        return handlers.trace(program).get_trace()

    def trace_at_state(self, point: Point, state: Array = 0) -> Trace:
        """With every label at this state, or at its last."""
        labels = {
            name: jnp.full(
                (1,) * len(site.shape) if self.broadcasts else site.shape,
                jnp.minimum(state, site.n_states - 1),
                int,
            )
            for name, site in self.label_sites.items()
        }
        return self.trace(point, self.imputed | labels)

    def log_jacobian(self, point: Point, trace: Trace) -> Float[Array, ""]:
        """Of the sites that are not given by their values."""
        total = jnp.zeros(())
        for is_given, (name, site) in zip(point.given, self.sites.items(), strict=True):
            transform = dist.biject_to(trace[name]["fn"].support)
            free = point.free[site.free_cells].reshape(site.free_shape)
            total += jnp.where(is_given, 0.0, transform.log_abs_det_jacobian(free, transform(free)).sum())
        return total

    def terms(self, trace: Trace, names: Any) -> Values:
        """`labels.Terms` of these sites."""
        return {
            name: table_of(trace[name])
            if name in self.label_sites
            else log_terms_at(trace[name]).reshape(-1, 1)
            for name in names
        }

    def potentials(self, point: Point) -> Potentials:
        trace, owners = self.trace_at_state(point), self.owners or {}
        rest = {False: self.log_jacobian(point, trace), True: jnp.zeros(())}
        for name, site in trace.items():
            if site["type"] == "sample" and name not in (*self.label_sites, *self.hidden, *self.imputed):
                if name not in owners:
                    rest[site["is_observed"]] += log_terms_at(site).sum()
                elif (is_spare := owners[name] == NOBODY).any():
                    rest[site["is_observed"]] += log_terms_at(site).ravel()[is_spare].sum()
        found = self._of_label_sites(point) + [
            _end_to_end([trace[n] for n in names]) for names in self.hidden_sets
        ]
        return Potentials([each[0] for each in found], [each[1] for each in found], rest[False], rest[True])

    def _of_label_sites(self, point: Point) -> list[tuple[Structure, Scores]]:
        if not self.labels:
            return []
        owners, size = self.owners or {}, int(self.n_states.max())

        def at_state(k: Array) -> Values:
            return self.terms(self.trace_at_state(point, k), (*self.label_sites, *owners))

        tables, owned = jax.vmap(at_state)(jnp.arange(size)), jnp.zeros((size, len(self.n_states)))
        for name, owner in owners.items():
            owned += sum_by_owner(tables[name][..., 0], owner, len(self.n_states))
        return [(each.structure, each.scores(tables, owned)) for each in self.labels]

    def log_density(self, point: Point) -> Float[Array, ""]:
        """With the labels summed out."""

        def at(point: Point) -> Float[Array, ""]:
            structures, scores, log_prior, log_likelihood = self.potentials(point)
            return log_prior + log_likelihood + sum(map(log_normalizer, structures, scores))

        return sparing_zeros(at)(point)
