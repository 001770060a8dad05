"""
Edit a program and refit it
===========================

A model is a NumPyro function, so you can change its assumptions. This one has two levels with Gaussian
noise, and is fitted in closed form. The synthetic series changes level three times, and has a few glitches.
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
from numpyro import plate, sample

import vbem

rng = np.random.default_rng(0)
x = np.repeat([-1.0, 1, -1, 1], 50) + rng.normal(0, 0.4, 200)
x[[20, 35, 70, 125, 180]] = [4, 3, -4, 5, -3]


def levels(x, noise):
    with plate("state", 2):
        moves = sample("moves", dist.Dirichlet(1 + 10 * jnp.eye(2)))
        scale = sample("precision", dist.Gamma(2.0, 1.0)) ** -0.5
        level = sample("level", dist.Normal(0.0, 5 * scale))
    start = jnp.log(jnp.full(2, 0.5))
    sample("x", vbem.HiddenChain(start, jnp.log(moves), noise(level, scale), vbem.Layout((len(x),))), obs=x)


before = vbem.fit_program(levels, x, noise=dist.Normal, method="vbem")

# %%
# The glitches pass for changes of level, so give the noise heavy tails. With ``StudentT`` only the moves
# keep a closed form, and gradients fit the rest. The higher of the two bounds marks the better model.


def heavy_tails(level, scale):
    return dist.StudentT(3.0, level, scale)


after = vbem.fit_program(levels, x, noise=heavy_tails, start={"level": [-1, 1]})

figure, axes = plt.subplots(2, sharex=True, figsize=(8, 4.5), layout="constrained")
for ax, fit, name in zip(axes, [before, after], ["Gaussian", "Student-t"], strict=True):
    ax.plot(x, ".", color="0.6")
    ax.plot(fit.draws["level"].mean(axis=(0, 1))[fit.predict()], drawstyle="steps-mid")
    ax.set_title(f"{name}: {len(fit.segments()) - 1} changes, bound {fit.elbo().value:.0f}")
axes[1].set_xlabel("row")
plt.show()
