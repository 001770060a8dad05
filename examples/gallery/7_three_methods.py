"""
Closed form against SVI and NUTS
================================

One mixture, fitted three ways to synthetic rows from two sources that overlap, with means of 0 and 3.
ArviZ summarises each posterior.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import vbem

rng = np.random.default_rng(4)
X = rng.normal(np.repeat([0, 3], [180, 120]))[:, None]

methods = {"closed form": "vbem", "SVI": vbem.SVI(guide="full-rank"), "NUTS": vbem.NUTS(n_chains=2)}
figure, axes = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
for name, method in methods.items():
    data = vbem.GMM(2, method=method, covariance_type="full").fit(X).to_arviz()
    print(name, az.summary(data, var_names=["means"], kind="stats"), sep="\n")
    for component, ax in enumerate(axes):
        grid, density = az.kde(data.posterior["means"].isel(component=component).values.ravel())[:2]
        ax.plot(grid, density, label=name)
        ax.set(xlabel=f"mean of component {component}", yticks=[])
axes[0].legend()
plt.show()

# %%
# The methods agree on the means. The closed form is too sure of them, because it leaves out the doubt about
# which row came from which source. ``vbem.compare`` measures this for your own data.
