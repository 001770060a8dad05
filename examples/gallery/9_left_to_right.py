"""
A left-to-right model
=====================

Synthetic vibration of 15 bearings, which are run in, run smoothly, wear and fail, and never go back.
Running in and wear look alike. Only the order of the stages tells them apart.
"""

import matplotlib.pyplot as plt
import numpy as np

import vbem

rng = np.random.default_rng(0)
stages = [np.repeat(range(4), rng.integers([5, 30, 15, 5], [15, 80, 40, 15])) for _ in range(15)]
bearings = [rng.normal(np.array([4.0, 1, 4, 9])[stage]) for stage in stages]

model = vbem.HMM(transitions=np.eye(4, k=1, dtype=bool)).fit(bearings)
print(model.transmat_.round(2))
print(f"{(model.labels_ == np.concatenate(stages)).mean():.1%} of the rows get their true stage")

figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
labels = model.predict(bearings[0])
for stage, name in enumerate(["running in", "smooth", "worn", "failing"]):
    ax.plot(np.flatnonzero(labels == stage), bearings[0][labels == stage], ".", label=name)
ax.set(xlabel="hour", ylabel="vibration of the first bearing")
ax.legend()
plt.show()
