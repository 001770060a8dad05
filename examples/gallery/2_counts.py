"""
Counts
======

Synthetic errors per minute in a service that is healthy, degraded or failing, at rates of 0.5, 4 and 15.
Small counts are far from Gaussian, so tell the model that they are Poisson.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import vbem

rng = np.random.default_rng(0)
rate = np.repeat([0.5, 4, 0.5, 4, 15, 4, 0.5, 15, 0.5], [90, 40, 70, 30, 25, 35, 80, 15, 55])
errors = pd.Series(rng.poisson(rate), name="errors")

model = vbem.IHMM(emission="poisson").fit(errors)
print(model.n_states_, "states")
print(model.summary().round(2))

figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
ax.plot(errors, ".", color="0.6", label="count")
ax.plot(model.means_[model.labels_, 0], drawstyle="steps-mid", label="rate of the state found")
ax.set(xlabel="minute", ylabel="errors")
ax.legend()
plt.show()
