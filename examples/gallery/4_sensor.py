"""
Regimes of a sensor
===================

The synthetic vibration of a machine that runs smoothly, knocks, recovers and then rattles. Its level never
changes, only the shape of its cycle. An HMM would label the phases of each cycle, so use ``Regimes``.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import vbem

rng = np.random.default_rng(0)
phase = np.arange(3000) / 40 % 1
smooth = np.sin(2 * np.pi * phase)
knocking = smooth + 2 * np.exp(-25 * phase) * np.cos(20 * np.pi * phase)
rattling = 0.8 * smooth + 0.5 * np.sin(12 * np.pi * phase)
truth = np.repeat([0, 1, 0, 2], [900, 700, 600, 800])
signal = np.choose(truth, [smooth, knocking, rattling]) + rng.normal(0, 0.1, 3000)

model = vbem.Regimes().fit(pd.Series(signal, name="vibration"))
plt.figure(model.plot())  # or model.plot().savefig("regimes.png")
plt.show()

# %%
# The true changes are at rows 900, 1600 and 2200. Each start comes with a 90% interval. A knock sounds once
# in 40 rows, so the data cannot say just where, between two knocks, the knocking ends.

print(model.segments())
