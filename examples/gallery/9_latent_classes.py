"""
Latent classes with a predictor
===============================

Synthetic answers of 800 people to six questions. There are three kinds of respondent, and age predicts
which kind a person is. The model is not told how many there are.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import vbem

rng = np.random.default_rng(0)
age = rng.uniform(18, 80, 800)
kind = (np.outer(age - 50, [-0.06, 0, 0.06]) + rng.gumbel(size=(800, 3))).argmax(1)
questions = ["streams", "games", "cycles", "gardens", "reads news", "votes"]
chances = np.array([[9, 9, 5, 1, 1, 3], [8, 1, 9, 1, 9, 9], [1, 1, 1, 9, 8, 9]]) / 10
survey = pd.DataFrame(np.where(rng.random((800, 6)) < chances[kind], "yes", "no"), columns=questions)

model = vbem.GMM(emission="categorical", class_covariates=["age"], max_components=6)
estimates = model.fit(survey.assign(age=age)).summary()
print(model.n_components_, "classes")
print(estimates.xs("class_coef[age]", level="parameter").round(3))

ages = np.linspace(18, 80, 32)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
for k, own in model.stationary({"age": ages}).groupby("state"):
    left.plot(questions, [estimates["estimate"][k, f"share[{name}=yes]"] for name in questions], "o-")
    right.plot(ages, own["estimate"], label=f"class {k}")
    right.fill_between(ages, own["lower"], own["upper"], alpha=0.2)
left.set(ylabel="share who say yes", ylim=(0, 1))
right.set(xlabel="age", ylabel="probability of the class", ylim=(0, 1))
right.legend()
plt.show()
