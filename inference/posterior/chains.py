"""Markov chains for a conjugate model whose posterior is far from Gaussian, and the evidence from them.

A step is that of a Gibbs sampler, with the expected statistics in the place of sampled labels, and a
Metropolis test for the difference. The statistics also jump by a share of the difference between two earlier
states (ter Braak and Vrugt, 2008), which crosses the ridges along which Gibbs crawls.
"""

from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit, logsumexp

from ...models.tree import Array
from .conditionals import BATCH, Conditionals, Drawn, Region, draw, seeds_from
from .weighting import Estimate, log_mean, memory

ACCEPTANCE = 0.4
"""Jumps grow or shrink until they are accepted this share as often as steps without one."""

MOST_FLOATS = 2**26
"""Of the product of draws with statistics, times their length, from which the evidence is taken."""


class Points(NamedTuple):
    """Draws of θ. Each is that of a `seed` given its `proposal`, and has these potentials and `expected`."""

    proposals: Float[Array, "S F"]
    seeds: Int[Array, " S"]
    potentials: Float[Array, "S F"]
    log_likelihood: Float[Array, " S"]
    expected: Float[Array, "S F"]

    @classmethod
    def of(
        cls,
        region: Region,
        proposals: Float[Array, "S F"],
        seeds: Int[Array, " S"],
        drawn: Drawn | None = None,
    ) -> Self:
        """Outside the region the likelihood is zero."""
        conditionals = region.conditionals
        potentials = conditionals.potentials(drawn or draw(conditionals.model, proposals, seeds))
        log_likelihood, expected = conditionals.expectations(potentials)
        inside = region.contains(potentials, expected)
        return cls(
            proposals, seeds, np.nan_to_num(potentials), np.where(inside, log_likelihood, -np.inf), expected
        )

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return jax.tree.map(lambda *each: np.concatenate(each), *parts)

    def at(self, index: Int[Array, " m"] | Bool[Array, " S"] | slice) -> Self:
        return type(self)(*(part[index] for part in self))

    def log_weights(self, conditionals: Conditionals, given: Float[Array, "S F"]) -> Float[Array, " S"]:
        """log p(x, θ) − log q(θ | statistics)."""
        logs = self.log_likelihood - np.vecdot(self.potentials, given) + conditionals.evidences(given)
        return np.where(np.isfinite(logs), logs, -np.inf)


class Chains:
    """As many as a batch holds, from these points. `visited` has all of them after each step."""

    def __init__(self, region: Region, start: Points, rng: np.random.Generator) -> None:
        self.region, self.rng, self.visited = region, rng, [start]
        self.reach, self.accepted = 0.5, np.zeros(BATCH)

    def step(self) -> None:
        conditionals, here, rng = self.region.conditionals, self.visited[-1], self.rng
        one, other = (
            self.visited[step].expected for step in rng.integers(len(self.visited) // 2, len(self.visited), 2)
        )
        shares = self.reach * rng.random(BATCH) * (np.arange(BATCH) % 4 != len(self.visited) % 4)
        jumps = (
            shares[:, None]
            * rng.choice([-1, 1], (BATCH, 1))
            * (rng.permutation(one) - rng.permutation(other))
        )
        there = Points.of(
            self.region, conditionals.with_counts_possible(here.expected + jumps), seeds_from(rng, BATCH)
        )
        back = conditionals.with_counts_possible(there.expected - jumps)
        forward, backward = (
            there.log_weights(conditionals, there.proposals),
            here.log_weights(conditionals, back),
        )
        taken = (np.log(rng.random(BATCH)) < forward - backward) & np.isfinite(backward)
        self.visited.append(
            Points(*(np.where(taken, new.T, old.T).T for new, old in zip(there, here, strict=True)))
        )
        self.accepted += taken
        surplus = taken[shares > 0].mean() - ACCEPTANCE * max(taken[shares == 0].mean(), 0.1)
        self.reach = min(self.reach * np.exp(surplus / np.sqrt(len(self.visited))), 2.5)

    @property
    def acceptance(self) -> float:
        return float(self.accepted.mean()) / (len(self.visited) - 1)

    def memory(self, share: float) -> float:
        """What the chains still know of where they were this share of their steps ago."""
        conditionals = self.region.conditionals
        matters = conditionals.belongs & (self.visited[-1].potentials.std(0) > 1e-9)
        earlier = self.visited[int((1 - share) * (len(self.visited) - 1))]
        return memory(earlier.potentials[:, matters], self.visited[-1].potentials[:, matters])

    def kept(self, most: int) -> Points:
        """Evenly spaced steps, after the first quarter."""
        steps = np.linspace((len(self.visited) - 1) / 4, len(self.visited) - 1, most // BATCH).round()
        return Points.joined([self.visited[int(step)] for step in np.unique(steps)])


def bridged(region: Region, posterior: Points, count: int, rng: np.random.Generator) -> Estimate:
    """The evidence of the region, by bridge sampling (Meng and Wong, 1996) with so many fresh draws.

    Those come from a mixture of q(θ | s) over the statistics of half of the chains, as in
    Frühwirth-Schnatter (2004). The other half stand for the posterior.
    """
    conditionals, is_even = region.conditionals, np.arange(len(posterior.seeds)) % 2 == 0
    components, held = posterior.expected[is_even], posterior.at(~is_even)
    components = components[: max(MOST_FLOATS // (count * components.shape[1]), BATCH)]
    fresh = Points.of(region, np.resize(components, (count, components.shape[1])), seeds_from(rng, count))
    offsets = conditionals.evidences(components) + np.log(len(components))
    drawn, sampled = (
        each.log_likelihood - logsumexp(each.potentials @ components.T - offsets, axis=1)
        for each in (fresh, held)
    )
    value = unbiased = log_mean(drawn).value
    if not np.isfinite(value):
        return Estimate(-np.inf, np.inf)
    for _ in range(30):
        above, below = expit(drawn - value), expit(value - sampled)
        value += np.log(above.mean() / below.mean())
    by_chain = below.reshape(-1, BATCH // 2).mean(0)
    variance = sum(each.var() / each.mean() ** 2 / len(each) for each in (above, by_chain))
    # Chains that have yet to spread pull the bridge below plain importance sampling.
    return Estimate(float(value), float(np.sqrt(variance + max(unbiased - value, 0) ** 2)))
