"""The fit of a user's program as ArviZ takes it."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Float
from numpyro import handlers

from ...inference.compiled import compiled, exact
from ...inference.posterior.states import by_site, point_at, trace_with_labels
from ...inference.sites.posterior import Posterior
from ...inference.sites.target import Target
from ...models.distributions.hidden import Hidden
from ...models.programs.joint import Joint, Values
from ...models.programs.labels import NOBODY
from ...models.programs.survey import abstractly
from ...models.programs.tracing import Trace, is_data, log_terms_at, peeled
from ...models.tree import Array
from .arviz import DEPENDENT_ROWS, DRAW, INDEPENDENT_DRAWS, container, dataset, sampler_groups


def _column(site: dict, rows: Array) -> Array:
    """One column has no axis of its own, so that it lines up with the log likelihood, as `loo_pit` needs."""
    shape = np.shape(site["value"])
    return jnp.reshape(rows, shape[:1] if shape[1:] == (1,) else jnp.shape(rows))


def _replicates(trace: Trace, key: Array) -> Values:
    """As many values as were observed, also where no plate says so."""
    found = {}
    for index, (name, site) in enumerate(trace.items()):
        if is_data(site):
            (base, _, shape), own = peeled(site), jax.random.fold_in(key, index)
            is_whole = isinstance(base, Hidden)
            rows = (
                base.sample(own).reshape(np.shape(site["value"]))
                if is_whole
                else base.expand(shape).sample(own)
            )
            found[name] = _column(site, rows)
    return found


def _by_label(
    joint: Joint, trace: Trace, names: tuple[str, ...], terms: Array
) -> Iterator[tuple[str, Array]]:
    """The `terms` of the labels on which these sites depend. Sites that share labels have joint terms."""
    owners = {name: (joint.owners or {})[name] for name in names}
    used = {name: np.unique(owner[owner != NOBODY]) for name, owner in owners.items()}
    every = np.concatenate(list(used.values()))
    if len(np.unique(every)) < len(every):
        yield ",".join(names), terms[np.unique(every)]
        return
    for name, owner in owners.items():
        if len(used[name]) < (owner != NOBODY).sum():
            yield name, terms[used[name]]
        else:
            own = log_terms_at(trace[name])
            yield (
                name,
                _column(
                    trace[name], jnp.where(owner == NOBODY, own.ravel(), terms[owner]).reshape(own.shape)
                ),
            )


def _log_likelihood(target: Target, values: Float[Array, " V"], trace: Trace) -> Values:
    joint, found = target.joint, dict[str, Array]()
    structures, scores, *_ = joint.potentials(point_at(joint, values))
    for index, units in enumerate(target.units):
        terms, block = structures[index].filter(scores[index])[1], structures[index].block
        if index >= len(joint.labels):
            terms = terms[units.rows] if block == 1 else terms.reshape(-1, block).sum(1)
            found |= {
                n: x.reshape(peeled(trace[n])[2] or -1) for n, x in by_site(trace, units.names, terms).items()
            }
        elif units.names:
            terms = jnp.zeros(len(joint.n_states)).at[joint.labels[index].order].set(terms)
            found |= dict(_by_label(joint, trace, units.names, terms))
    for name, site in trace.items():
        if is_data(site) and not any(name in units.names for units in target.units):
            terms = log_terms_at(site)
            joined = site["fn"].event_dim - peeled(site)[0].event_dim
            found[name] = _column(site, terms) if not joined else terms.sum(tuple(range(-joined, 0)))
    return found


@compiled()
def _simulate(values: Float[Array, "S V"], seed: int, *, target: Target) -> tuple[dict[str, Values], Values]:
    joint = target.joint
    latent = (*joint.sites, *joint.label_sites, *joint.deterministic, *joint.imputed)

    def groups(key: Array, one: Float[Array, " V"]) -> dict[str, Values]:
        keys = jax.random.split(key, 5)
        trace, hidden = trace_with_labels(joint, keys[0], one)
        found = {
            "posterior": {name: trace[name]["value"] for name in latent}
            | {f"{name}_labels": labels for name, labels in hidden.items()},
            "posterior_predictive": _replicates(joint.trace(point_at(joint, one), {}, keys[1]), keys[2]),
            "log_likelihood": _log_likelihood(target, one, trace),
        }
        if not joint.is_improper:
            prior = handlers.trace(handlers.seed(joint.program, keys[3])).get_trace()
            found["prior"] = {name: prior[name]["value"] for name in latent}
            found["prior_predictive"] = _replicates(prior, keys[4])
        return found

    trace, keys = (
        joint.trace_at_state(point_at(joint, values[0])),
        jax.random.split(jax.random.key(seed), len(values)),
    )
    observed = {name: _column(site, site["value"]) for name, site in trace.items() if is_data(site)}
    return jax.lax.map(lambda each: groups(*each), (keys, values)), observed


def _plates(trace: Trace) -> dict[str, dict[int, tuple[str, int]]]:
    """For each site, the name and size of the plate on each axis that has one."""
    found = {}
    for name, site in trace.items():
        if site["type"] in ("sample", "deterministic"):
            frames, shape = site.get("cond_indep_stack", []), jnp.shape(site["value"])
            # A deterministic site does not say where its event begins, so its plates are taken to lead.
            depth = (
                len(shape) - site["fn"].event_dim
                if "fn" in site
                else max((-f.dim for f in frames), default=0)
            )
            found[name] = {depth + frame.dim: (frame.name, frame.size) for frame in frames}
    return found


def export(posterior: Posterior, values: Values) -> Any:
    target, joint = posterior.target, posterior.target.joint
    simulated, observed = _simulate(joint.at_values(values).values, posterior.seed, target=target)
    with exact():
        plates = abstractly(_plates, joint.program)

    def dimensions(name: str, shape: tuple[int, ...]) -> Iterator[str]:
        site = name.split(",")[0] if name in plates or "," in name else name.removesuffix("_labels")
        for axis, length in enumerate(shape):
            plate, size = plates[site].get(axis, (None, None))
            if size == length:
                yield f"{plate}_dim" if plate in (*plates, *DRAW) else str(plate)
            else:
                is_own = site not in observed or observed[site].shape[axis : axis + 1] == (length,)
                yield f"{site}_dim_{axis}" if is_own else f"{site}_block"

    def group(arrays: Values, note: str | None = None) -> xr.Dataset:
        shaped = {
            n: x.reshape(posterior.n_chains, len(x) // posterior.n_chains, *x.shape[1:])
            for n, x in arrays.items()
        }
        return dataset({n: ((*DRAW, *dimensions(n, x.shape[2:])), x) for n, x in shaped.items()}, {}, note)

    is_series = any(each.transitions is not None for each in target.no_labels)
    notes = {"log_likelihood": DEPENDENT_ROWS if is_series else None}
    notes["posterior"] = None if posterior.record or posterior.closed_form is not None else INDEPENDENT_DRAWS
    groups = {name: group(arrays, notes.get(name)) for name, arrays in simulated.items()}
    groups["observed_data"] = dataset(
        {n: (tuple(dimensions(n, x.shape)), x) for n, x in observed.items()}, {}
    )
    return container(groups | sampler_groups(posterior.record))
