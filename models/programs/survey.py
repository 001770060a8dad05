"""Reading any program as a `Joint`: its sites, whether its data are possible, and how its labels depend."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float, Int

from ..distributions.hidden import Hidden
from ..tree import NEVER, Array
from .angles import Circle
from .joint import Joint, Site, Values, are_alike_chains, cell_support, holds_labels, support_of
from .labels import (
    NOBODY,
    LabelSite,
    arrange,
    at_each_state,
    find_owners,
    n_states_of,
    table_of,
    verify_owners,
)
from .tracing import (
    Program,
    Trace,
    is_data,
    is_improper,
    is_possible,
    latent_sites,
    log_terms_at,
    peeled,
    trace_at,
)

WIDTHS = (0.5, 0.01, 0.5, 1.0)
"""Of the random unconstrained values. The second keeps a logit of large covariates from saturating."""

UNOPTIMISED = {"xla_backend_optimization_level": 0}
"""For code that runs a few times only."""

MANY_LABELS = 1000
"""From here on, the time that labels of size one save is worth the test of whether they may be used."""

MOST_FEATURES = 64
"""A label with more cells than this at one site is described by their mean."""


class Units(NamedTuple):
    """What one set of labels belongs to: the sites `names`.

    `rows` are those of its scores that users see, in sequences of these `lengths`. `features` describe each
    row of its scores by its data, for a first clustering.
    """

    names: tuple[str, ...]
    rows: Int[Array, " n"]
    lengths: tuple[int, ...]
    features: Float[Array, "T F"]


def abstractly(look: Callable[[Trace], Any], program: Program) -> Any:
    """What `look` finds out from the shapes in a trace, for which nothing has to be compiled."""
    found = []
    jax.eval_shape(lambda: found.append(look(trace_at(program, {}))))
    return found[0]


def _outline(program: Program, imputed: tuple[str, ...], trace: Trace) -> Joint:
    sites, labels, fixed = dict[str, Site](), dict[str, LabelSite](), {}
    n_values = n_free = n_labels = 0
    for name, site in latent_sites(trace).items():
        shape, support = jnp.shape(site["value"]), site["fn"].support
        if name in imputed:
            fixed[name] = np.ones(shape, int if support.is_discrete else float)
        elif support.is_discrete:
            if site["scale"] is not None:
                raise ValueError(
                    f"The label {name!r} is scaled, so it cannot be summed out. To weight rows, "
                    "scale an observed MixtureSameFamily instead."
                )
            labels[name] = LabelSite(shape, n_states_of(site), n_labels)
            n_labels += math.prod(shape)
        else:
            free_shape = dist.biject_to(support).inverse_shape(shape)
            cells = slice(n_values, n_values := n_values + math.prod(shape))
            free_cells = slice(n_free, n_free := n_free + math.prod(free_shape))
            sites[name] = Site(
                shape, free_shape, cells, free_cells, support_of(site), Circle.of(cell_support(site))
            )
    hidden = tuple(name for name, site in trace.items() if holds_labels(site))
    derived = tuple(name for name, site in trace.items() if site["type"] == "deterministic")
    return Joint(program, sites, labels, is_improper(trace), fixed, derived, hidden)


def _unused_gaps(program: Program) -> tuple[str, ...]:
    """The sites that `obs_mask` makes for missing data, if no other site's density depends on them."""

    def gaps_in(trace: Trace) -> Values:
        return {
            name: np.ones(site["value"].shape, site["value"].dtype)
            for name, site in latent_sites(trace).items()
            if name.endswith("_unobserved") and name.replace("_unobserved", "_observed") in trace
        }

    def is_unused(name: str, value: Array) -> bool:
        def others(value: Array) -> list[Array]:
            sites = [site for site in trace_at(program, {name: value}).values() if site["type"] == "sample"]
            return [log_terms_at(site) for site in sites if site["name"] != name]

        # What does not depend on a mapped argument need not have its axis.
        try:
            jax.eval_shape(jax.vmap(others, out_axes=None), value[None])
        except ValueError:
            return False
        return True

    return tuple(name for name, value in abstractly(gaps_in, program).items() if is_unused(name, value))


def _look(joint: Joint, free: Float[Array, " P"], labels: Int[Array, " labels"]) -> tuple[Values, ...]:
    """The terms if there are label sites, which observations are possible, and the data of each cell."""
    trace = joint.trace(joint.at_free(free), joint.imputed | joint.split(labels))
    scored = [name for name, site in trace.items() if site["type"] == "sample" and name not in joint.imputed]
    terms = joint.terms(trace, scored if joint.label_sites else ())
    # A masked label keeps its place in its chain.
    terms |= {name: jnp.hstack([terms[name], table_of(trace[name], False)]) for name in joint.label_sites}
    possible, data = {}, {}
    for name, site in trace.items():
        if is_data(site):
            (base, mask, shape), value = peeled(site), jnp.asarray(site["value"], float)
            if isinstance(base, Hidden):
                data[name] = value.reshape(len(value), -1)
            else:
                value = jnp.where(jnp.asarray(mask)[..., *[None] * base.event_dim], value, jnp.nan)
                data[name] = jnp.broadcast_to(value, shape + base.event_shape).reshape(
                    math.prod(shape), math.prod(base.event_shape)
                )
            possible[name] = is_possible(site).ravel()
    return {name: jnp.nan_to_num(each, neginf=NEVER) for name, each in terms.items()}, possible, data


def _broadcasts(joint: Joint, free: Float[Array, " P"], tables: Values) -> bool:
    """Whether labels of size one give the same terms as whole ones, which are the `tables`."""
    trial, names = replace(joint, broadcasts=True), list(joint.owners or {})

    def terms(state: Array) -> Values:
        return trial.terms(trial.trace_at_state(joint.at_free(free), state), names)

    try:
        found = jax.jit(jax.vmap(terms), compiler_options=UNOPTIMISED)(np.arange(joint.n_states.max()))
    except (TypeError, ValueError, IndexError):
        return False
    return all(
        found[n].shape == tables[n].shape and np.allclose(found[n], tables[n], 1e-9, 1e-9) for n in names
    )


def _check_support(name: str, possible: Bool[Array, "draws cells"], data: Float[Array, "cells d"]) -> None:
    if possible.all():
        return
    if (possible != possible[0]).any():
        raise ValueError(
            f"The support of the observed site {name!r} depends on a latent site, and some of its values "
            "rule the data out. Bound that site's prior by the data, as in hi = y.max() + excess."
        )
    cell = int(possible[0].argmin())
    advice = " Mark missing values with obs_mask." if np.isnan(data[cell]).any() else ""
    raise ValueError(
        f"The data of the site {name!r} lie outside its distribution's support, in {(~possible[0]).sum():,} "
        f"of {possible.shape[1]:,} places. The first is {data[cell].squeeze()}, at index {cell}.{advice}"
    )


def _features(owners: Values, data: Values, n_labels: int) -> Float[Array, "labels F"]:
    """Each label's data side by side. Sites that hold different labels' data share columns."""
    table, filled = np.empty((n_labels, 0)), np.zeros(n_labels, int)
    for name in (name for name in owners if name in data):
        cells = np.flatnonzero(owners[name] != NOBODY)
        cells = cells[np.argsort(owners[name][cells], kind="stable")]
        labels, starts, counts = np.unique(owners[name][cells], return_index=True, return_counts=True)
        if np.ptp(counts) == 0 and counts[0] <= MOST_FEATURES:
            own = data[name][cells].reshape(len(labels), -1)
        else:
            own = np.add.reduceat(data[name][cells], starts) / counts[:, None]
        columns = slice(filled[labels].max(), filled[labels].max() + own.shape[1])
        table = np.pad(table, [(0, 0), (0, max(0, columns.stop - table.shape[1]))], constant_values=np.nan)
        table[labels, columns], filled[labels] = own, columns.stop
    return table


def _units_of_label_sites(joint: Joint, data: Values) -> list[Units]:
    owners, units = joint.owners or {}, []
    features, is_shown = _features(owners, data, len(joint.n_states)), np.zeros(len(joint.n_states), bool)
    # A chain's first label may be a site of its own that governs no row, and then it labels none.
    owning = np.concatenate([[NOBODY], *owners.values()])
    for site in joint.label_sites.values():
        is_shown[site.cells] = ((site.cells.start <= owning) & (owning < site.cells.stop)).any()
    for labels in joint.labels:
        rows = np.flatnonzero(is_shown[labels.order] | ~is_shown[labels.order].any())
        counts = np.bincount(np.cumsum(labels.first)[rows])
        lengths = (len(rows),) if labels.first.all() else tuple(counts[counts > 0].tolist())
        names = tuple(name for name in data if name in owners and np.isin(owners[name], labels.order).any())
        units.append(Units(names, rows, lengths, features[labels.order]))
    return units


def _units_of_hidden(names: tuple[str, ...], data: Values, trace: Trace) -> Units:
    real, lengths = [], list[int]()
    for name in names:
        base, n_rows = peeled(trace[name])[0], len(data[name])
        is_hidden = isinstance(base, Hidden)
        real.append(
            base.scores(jnp.zeros((n_rows, base.component_shape[0]))).real if is_hidden else np.ones(n_rows)
        )
        lengths += base.layout.lengths if is_hidden else [n_rows]
    rows, width = np.flatnonzero(np.concatenate(real)), min(data[name].shape[1] for name in names)
    features = np.full((sum(map(len, real)), width), np.nan)
    features[rows] = np.concatenate([data[name][:, :width] for name in names])
    return Units(names, rows, tuple(lengths), features)


def read_joint(program: Program) -> tuple[Joint, list[Units]]:
    """The program's log joint, and what each of its sets of labels belongs to. Call it in float64."""
    joint = abstractly(partial(_outline, program, _unused_gaps(program)), program)
    if not joint.n_free:
        raise ValueError("The program has no continuous hidden site, so there is nothing to fit.")
    compiled = jax.jit(partial(_look, joint), compiler_options=UNOPTIMISED)
    rng, n_states = np.random.default_rng(0), joint.n_states.astype(int)
    draws = [rng.normal(0, width, joint.n_free) for width in WIDTHS]

    def look(free: Array, labels: Array) -> tuple[Values, ...]:
        return jax.tree.map(np.asarray, compiled(free, labels))

    data = look(draws[0], 0 * n_states)[2]
    states = [np.minimum(state, n_states - 1) for state in range(n_states.max(initial=1))]
    possible = [[look(free, labels)[1] for labels in states] for free in draws]
    for name in data:
        _check_support(name, np.array([[each[name] for each in row] for row in possible]).any(1), data[name])
    if joint.label_sites:
        probes = [partial(lambda free, labels: look(free, labels)[0], free) for free in draws]
        owners = find_owners(probes[:2], n_states)
        for probe in probes[2:]:
            verify_owners(probe, owners, n_states, rng)
        tables = [at_each_state(each, n_states) for each in probes]
        labels = tuple(arrange(joint.label_sites, owners, tables))
        owners = {n: each for n, each in owners.items() if n not in joint.label_sites and each.max() > NOBODY}
        hidden = tuple(name for name in joint.hidden if name not in owners)
        joint = replace(joint, hidden=hidden, labels=labels, owners=owners)
        if len(n_states) >= MANY_LABELS and all(each.first.all() for each in labels):
            joint = replace(joint, broadcasts=_broadcasts(joint, draws[0], tables[0]))

    def finished(trace: Trace) -> tuple[Joint, list[Units]]:
        whole = replace(joint, is_pooled=are_alike_chains([trace[name] for name in joint.hidden]))
        hidden = [_units_of_hidden(names, data, trace) for names in whole.hidden_sets]
        return whole, _units_of_label_sites(whole, data) + hidden

    return abstractly(finished, program)
