"""
A mixed table
=============

Synthetic customers of three kinds, with a number, a count, a category and some empty cells.
``emission="auto"`` picks a distribution for each column. Nothing needs scaling, encoding or filling first.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import vbem

rng = np.random.default_rng(0)
kind = rng.choice(3, 500, p=[0.5, 0.3, 0.2])
usual_plan = np.array(["free", "team", "pro"])[kind]
customers = pd.DataFrame(
    {
        "spend": rng.lognormal(np.array([2.0, 4.5, 3.5])[kind], 0.4),
        "visits": rng.poisson(np.array([2, 6, 20])[kind]),
        "plan": np.where(rng.random(500) < 0.85, usual_plan, rng.permutation(usual_plan)),
    }
).mask(rng.random((500, 3)) < 0.04)

model = vbem.GMM(emission="auto", max_components=6).fit(customers)
print(model.n_components_, "clusters;", model.emission_)
print(pd.crosstab(model.labels_, customers["plan"], rownames=["cluster"]))

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
for cluster, rows in customers.groupby(model.labels_):
    ax.plot(rows["spend"], rows["visits"], ".", label=f"cluster {cluster}")
ax.set(xscale="log", xlabel="spend", ylabel="visits")
ax.legend()
plt.show()

# %%
# The same model fills the gaps in new rows.

new = pd.DataFrame({"spend": [90, np.nan], "visits": [5, 22], "plan": [None, "pro"]})
print(model.impute(new).round(1))
