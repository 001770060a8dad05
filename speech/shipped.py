"""What the default recipe has learnt before it hears a recording. tools/make_prior.py writes the files."""

from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float32

FOLDER = Path(__file__).with_name("learnt")

Part = Literal["detector", "denoiser", "voices", "prints"]


@cache
def shipped(part: Part) -> dict[str, Float32[np.ndarray, "..."]]:
    """A network's weights, or a background mixture with the directions in which voices vary."""
    with np.load(FOLDER / f"{part}.npz") as file:
        return {name: file[name].astype(np.float32) for name in file}
