"""
Market regimes
==============

Markets are calm for months and then wild. These are Google's daily returns from 2004 to 2008, from the
sample data that ship with Matplotlib. Returns have heavy tails, so each state gets a Student-t
distribution, and ``stickiness`` says that we expect states to last.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.cbook import get_sample_data

import vbem

prices = pd.DataFrame(get_sample_data("goog.npz")["price_data"]).set_index("date")["adj_close"]
returns = 100 * np.log(prices).diff().dropna().rename("return")

model = vbem.HMM(emission="student", stickiness=50, max_states=4).fit(returns)
print(model.n_states_, "states")
print(model.summary().drop("dwell_seconds", level="parameter").round(2))

# %%
# The states differ in ``scale``, the size of a usual day's move in percent, and little in their mean.
# ``dwell`` is how many trading days a state lasts.

figure, axes = plt.subplots(2, sharex=True, figsize=(8, 4.5), layout="constrained")
for ax, series, label in zip(axes, [prices[1:], returns], ["price, $", "return, %"], strict=True):
    for state, days in series.groupby(model.labels_):
        ax.plot(days, ".", markersize=4, label=f"state {state}")
    ax.set_ylabel(label)
axes[0].legend()
plt.show()

# %%
# What may the next days bring?

print(model.forecast_table(returns, n_steps=3).round(2))
