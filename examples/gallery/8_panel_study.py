"""
A panel study
=============

Synthetic visits of 60 patients, who are well or ill. A higher dose makes falling ill less likely.
The model finds the two states, and estimates the effect of the dose on the moves between them.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import vbem

rng = np.random.default_rng(0)
dose, ill = rng.uniform(0, 10, 60), np.zeros((60, 20), bool)
for visit in range(1, 20):
    changes = rng.random(60) < np.where(ill[:, visit - 1], 0.2, 1 / (1 + np.exp(0.5 + 0.3 * dose)))
    ill[:, visit] = ill[:, visit - 1] ^ changes
visits = pd.DataFrame({"patient": np.repeat(range(60), 20), "week": np.tile(range(20), 60)})
visits = visits.assign(dose=np.repeat(dose, 20), marker=rng.normal(3.5 * ill.ravel()))

model = vbem.HMM(2, sequence="patient", time="week", transition_covariates=["dose"]).fit(visits)
print(model.summary().round(2))

# %%
# The share of the weeks that a patient would spend in each state, at a constant dose.

doses = np.linspace(0, 10, 21)
shares = model.stationary({"dose": doses})

figure, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
for state, own in shares.groupby("state"):
    ax.plot(doses, own["estimate"], label=f"state {state}, marker near {model.means_[state, 1]:.1f}")
    ax.fill_between(doses, own["lower"], own["upper"], alpha=0.2)
ax.set(xlabel="dose", ylabel="long-run share, with a 90% band", ylim=(0, 1))
ax.legend()
plt.show()
