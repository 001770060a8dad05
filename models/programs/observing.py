"""The last two sites of a program: the labels `z`, and the rows `x` given them."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Float, Int
from numpyro import sample

from ..distributions.hidden import Hidden
from ..tree import NEVER, Array


def _draws(draw: Callable[[Array], Array], key: Array, sample_shape: tuple[int, ...]) -> Array:
    drawn = jax.vmap(draw)(jax.random.split(key, math.prod(sample_shape)))
    return drawn.reshape(*sample_shape, *drawn.shape[1:])


class _Labels(dist.Distribution):
    """The labels of all the rows."""

    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)
    pytree_data_fields = ("hidden",)

    def __init__(self, hidden: Hidden) -> None:
        self.hidden = hidden
        super().__init__(event_shape=hidden.event_shape[:1], validate_args=False)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Int[Array, "... T"]:
        return _draws(self.hidden.draw_labels, key, sample_shape)

    def log_prob(self, value: Int[Array, " T"], intermediates: object = None) -> Float[Array, ""]:
        is_taken = value[:, None] == np.arange(self.hidden.component_shape[0])
        return self.hidden.log_total(jnp.where(is_taken, 0.0, NEVER))


class _Rows(dist.Distribution):
    """The rows, given their labels."""

    pytree_data_fields = ("hidden", "labels")

    def __init__(self, hidden: Hidden, labels: Int[Array, " T"]) -> None:
        self.hidden, self.labels = hidden, labels
        super().__init__(event_shape=hidden.event_shape, validate_args=False)

    @property
    def support(self) -> dist.constraints.Constraint:
        return self.hidden.support

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Float[Array, "... T d"]:
        return _draws(lambda own: self.hidden.draw_rows(own, self.labels), key, sample_shape)

    def log_prob(self, value: Float[Array, "T d"], intermediates: object = None) -> Float[Array, ""]:
        return jnp.take_along_axis(self.hidden.log_density(value), self.labels[:, None], 1).sum()


def labels_and_rows(hidden: Hidden, x: Array = None) -> Float[Array, "T d"]:
    """Draw the labels at the site `z`, and then the rows at `x`. Given rows, the labels are summed out."""
    if x is not None:
        return sample("x", hidden, obs=x)
    z = sample("z", _Labels(hidden))
    return sample("x", _Rows(hidden, z))
