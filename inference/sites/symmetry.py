"""How relabelling the states acts on a program's sites, found by trying which of their axes to permute."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from ...models.programs.joint import Site, Values
from ...models.tree import Array
from ..posterior.weighting import Estimate, log_mean
from .target import Target

Action: TypeAlias = tuple[int, ...] | None
"""The axes of a site that run over states. None stands for the probability of the first of two states."""

MOST_TRIALS = 512
NEAR = 15.0
"""A relabelling that costs more nats than this leads to no mode that adds to the evidence."""


def _actions(site: Site, size: int) -> list[Action]:
    """The likeliest first."""
    axes = [axis for axis, length in enumerate(site.shape) if length == size]
    found: list[Action] = [c for n in range(len(axes), -1, -1) for c in itertools.combinations(axes, n)]
    return [*found, None] if site.support == "probability" and size == 2 else found


def _permuted(values: Float[Array, "S ..."], action: Action, orders: Int[Array, "S K"]) -> Array:
    if action is None:
        return np.where(orders[:, 0].reshape(-1, *[1] * (values.ndim - 1)) == 1, 1 - values, values)
    for axis in action:
        shape = [-1 if each == axis else 1 for each in range(values.ndim - 1)]
        values = np.take_along_axis(values, orders.reshape(len(orders), *shape), axis + 1)
    return values


def _traits(values: Float[Array, "S ..."], action: Action, size: int) -> Float[Array, "S K F"]:
    """What is each state's own."""
    if action is None:
        return np.stack([values, 1 - values], 1).reshape(len(values), 2, -1)
    leading = np.moveaxis(values, np.add(action, 1), range(1, len(action) + 1))
    return leading[:, *[np.arange(size)] * len(action)].reshape(len(values), size, -1)


@dataclass(frozen=True, eq=False)
class Symmetry:
    """Unless it `is_exact`, the prior tells the states apart a little. A fit's draws are the `reference`."""

    size: int
    actions: dict[str, Action]
    is_exact: bool
    reference: Float[Array, "3 K F"] = None

    @classmethod
    def find(cls, target: Target, draws: Values, size: int) -> Self | None:
        """The relabelling of the most axes that leaves the log joint as it is, or else nearly so."""
        joint, shift = target.joint, np.roll(np.arange(size), 1)[None]
        # Subjects' sites, whose names differ by a number, are treated alike.
        kinds = {name: (re.sub(r"\d", "", name), site.shape) for name, site in joint.sites.items()}
        options = {kinds[name]: _actions(site, size) for name, site in joint.sites.items()}
        trials = [
            {
                name: action
                for name in kinds
                if (action := dict(zip(options, choice, strict=True))[kinds[name]]) != ()
            }
            for choice in itertools.islice(itertools.product(*options.values()), MOST_TRIALS)
        ]
        if size < 2 or not (trials := [each for each in trials if each]):
            return None
        moved = {
            name: np.concatenate(
                [_permuted(draws[name][:1], each.get(name, ()), shift) for each in [{}, *trials]]
            )
            for name in joint.sites
        }
        points = joint.at_values(moved)
        # An order constraint shows in the way back to unconstrained values, and not always in the density.
        own, *found = np.where(
            np.isnan(target.converted(points)[0]).any(1), -np.inf, target.summed(points)[0]
        )
        is_exact = np.isclose(found, own, 1e-11, 1e-6)
        usable = is_exact if is_exact.any() else (np.array(found) > own - NEAR) & joint.has_labels
        if not usable.any():
            return None
        best = max(
            np.flatnonzero(usable), key=lambda i: (sum(len(a or (0,)) for a in trials[i].values()), found[i])
        )
        symmetry = cls(size, trials[best], bool(is_exact[best]))
        return replace(symmetry, reference=np.quantile(symmetry._traits(draws), [0.16, 0.5, 0.84], axis=0))

    def _traits(self, draws: Values) -> Float[Array, "S K F"]:
        return np.concatenate([_traits(draws[n], action, self.size) for n, action in self.actions.items()], 2)

    def orders(self, draws: Values) -> Int[Array, "S K"]:
        """For each draw, its states that lie nearest to the reference's.

        Distance grows as a logarithm: a state that holds no rows wanders far, and must not decide.
        """
        low, centre, high = self.reference[:, :, None]
        costs = (
            np.log1p(((each - centre) / (high - low + 1e-300)) ** 2).sum(2) for each in self._traits(draws)
        )
        return np.array([linear_sum_assignment(np.nan_to_num(each, posinf=1e100))[1] for each in costs])

    def permuted(self, draws: Values, orders: Int[Array, "S K"]) -> Values:
        return {name: _permuted(values, self.actions.get(name, ()), orders) for name, values in draws.items()}

    def relabelled(self, draws: Values) -> Values:
        return self.permuted(draws, self.orders(draws))

    def log_modes(self, target: Target, draws: Values, rng: np.random.Generator) -> Estimate:
        """The log of the posterior's mass in all labellings, over that in the one where these draws lie."""
        if self.is_exact:
            return Estimate(math.lgamma(self.size + 1), 0.0)
        orders = rng.permuted(np.tile(np.arange(self.size), (len(next(iter(draws.values()))), 1)), axis=1)
        is_other = (orders != np.arange(self.size)).any(1)
        own, other = (
            target.summed(target.joint.at_values(each))[0] for each in (draws, self.permuted(draws, orders))
        )
        others = np.log(math.factorial(self.size) - 1.0) + np.nan_to_num(other - own, nan=-np.inf)[is_other]
        return log_mean(np.logaddexp(0.0, others))
