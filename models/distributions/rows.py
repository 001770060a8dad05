"""Drawing a row for each label, from components that may look back or be given covariates."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Float, Int

from ..tree import Array


def rows_from(
    components: dist.Distribution,
    batch_shape: tuple[int, ...],
    key: Array,
    component: Int[Array, " n"],
    history: Float[Array, "p d"] | None = None,
    given: Float[Array, "n d"] | None = None,
) -> Float[Array, "n ..."]:
    """`component` counts through the flattened batch. The rows follow `history`, with the covariates `given`.

    Components that need either of those provide `simulate`, with these last four arguments.
    """
    if hasattr(components, "simulate"):
        return components.simulate(key, component, history, given)
    n = len(component)
    draws = components.expand((n, *batch_shape)).sample(key)
    return draws.reshape(n, -1, *components.event_shape)[jnp.arange(n), component]
