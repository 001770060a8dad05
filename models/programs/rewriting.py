"""A program with a label site, written with `HiddenBlocks` or `HiddenChain`, as the kernels take it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Bool, Float
from numpyro import handlers

from ..distributions.hidden import HiddenBlocks, HiddenChain
from ..layout import Layout
from ..tree import Array
from .joint import Joint
from .labels import table_of
from .survey import UNOPTIMISED, abstractly
from .tracing import Program, peeled, trace_at

PARAMETERS: dict[type, dict[str, int]] = {
    dist.Normal: {"loc": 0, "scale": 0},
    dist.MultivariateNormal: {"loc": 0, "scale_tril": 1},
    dist.Poisson: {"rate": 0},
}
"""Of the components that have kernels, with the axes that each parameter has beyond those of a row."""


def _rewritten(joint: Joint, label: str, name: str) -> None:
    """Row k takes label k, so the first K rows show the components, and the next K labels the moves."""
    size, n_rows = joint.labels[0].n_states, len(joint.n_states)
    in_turn = handlers.substitute(data={label: jnp.arange(n_rows) % size})
    with handlers.block(hide=[label, name]), handlers.trace() as trace, in_turn:
        joint.program()
    base, x, table = peeled(trace[name])[0], trace[name]["value"], table_of(trace[label])
    first_rows = {
        parameter: jnp.broadcast_to(getattr(base, parameter), jnp.shape(x) + jnp.shape(x)[-1:] * more)[:size]
        for parameter, more in PARAMETERS[type(base)].items()
    }
    components = type(base)(**first_rows)
    rest = components.to_event(len(components.batch_shape) - 1), Layout((n_rows,))
    is_mixture = joint.labels[0].first.all()
    rows = HiddenBlocks(table[0], *rest) if is_mixture else HiddenChain(table[0], table[1 : size + 1], *rest)
    numpyro.sample(name, rows, obs=x)


def _is_same(joint: Joint, program: Program, name: str, free: Float[Array, " P"]) -> Bool[Array, ""]:
    """Whether both give each row the same density under each label, and the same moves."""
    point = joint.at_free(free)
    (theirs,), trace = joint.potentials(point).scores, joint.trace_at_state(point)
    site = trace_at(program, {each: trace[each]["value"] for each in joint.sites})[name]
    ours = site["fn"].scores(site["fn"].log_density(site["value"]))
    is_same = jnp.allclose(
        ours.log_density + theirs.first[:, None] * ours.log_start, theirs.log_density, 1e-9
    )
    return is_same & (
        theirs.log_transitions is None or jnp.allclose(ours.log_transitions, theirs.log_transitions)
    )


def without_label_site(joint: Joint) -> Program | None:
    """If one label site governs one observed site, row by row, in a mixture or in one steady chain."""
    owners = joint.owners or {}
    if len(joint.label_sites) != 1 or len(owners) != 1:
        return None
    (label,), (name,), (labels,), n_rows = joint.label_sites, owners, joint.labels, len(joint.n_states)
    if not labels.first.all() and (labels.steady is None or labels.first.sum() > 1):
        return None

    def has_kernel(trace: dict) -> bool:
        site, (base, mask, _) = trace[name], peeled(trace[name])
        is_plain = site["is_observed"] and site["scale"] is None and mask is np.True_
        return is_plain and type(base) in PARAMETERS and jnp.shape(site["value"])[:1] == (n_rows,)

    is_by_row = joint.label_sites[label].shape == (n_rows,) and n_rows > labels.n_states
    return (
        partial(_rewritten, joint, label, name)
        if is_by_row and abstractly(has_kernel, joint.program)
        else None
    )


def is_faithful(joint: Joint, program: Program) -> bool:
    """Whether the program `without_label_site` has the original's density, at random values."""
    is_same = partial(_is_same, joint, program, *(joint.owners or {}))
    compiled = jax.jit(is_same, compiler_options=UNOPTIMISED)
    return all(map(compiled, np.random.default_rng(0).normal(0, 0.5, (3, joint.n_free))))
