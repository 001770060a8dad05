"""What a user would write instead of `vbem cluster` or `vbem segment`: every size in turn, and BIC.

python experiments/peer_script.py cluster|segment TABLE OUT.csv
"""

import sys
from typing import Any

import numpy as np
import pandas as pd


def best_mixture(rows: np.ndarray) -> Any:
    from sklearn.mixture import GaussianMixture

    fits = (GaussianMixture(size, random_state=0).fit(rows) for size in range(1, 11))
    return min(fits, key=lambda fit: fit.bic(rows))


def best_chain(rows: np.ndarray) -> Any:
    """A size at which hmmlearn's covariances collapse is passed over."""
    from hmmlearn.hmm import GaussianHMM

    fits = {}
    for size in range(1, 9):
        try:
            fit = GaussianHMM(size, "full", n_iter=100, random_state=0).fit(rows)
            fits[fit] = fit.bic(rows)
        except ValueError:
            continue
    return min(fits, key=fits.__getitem__)


if __name__ == "__main__":
    command, source, target = sys.argv[1:]
    table = pd.read_csv(source)
    values = table.select_dtypes("number").to_numpy()
    best = (best_mixture if command == "cluster" else best_chain)(values)
    table.assign(label=best.predict(values)).to_csv(target, index=False)
