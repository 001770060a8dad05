"""Learn the background mixture, and the directions of an offset in which speakers differ."""

import numpy as np

from tools.channels import colour, excerpt, gain, in_room, level, line
from tools.detector import Material
from vbem import GMM
from vbem.models.tree import Array
from vbem.speech.signal.bands import Energies
from vbem.speech.speakers.background import Background, cepstra
from vbem.speech.speakers.space import discriminants

BLOCK = 100
"""Frames. The unit of variance is that of a second."""

COMPONENTS = 24
"""Twice as many told the speakers of the shows apart no better."""

DIRECTIONS = 128

SHRINKAGE = 0.3
"""An hour of speech cannot determine a covariance of a thousand terms, so it leans towards its diagonal."""


def _broadcast(voice: Energies, material: Material, rng: np.random.Generator) -> Energies:
    """One room, microphone and line, which are part of the speaker. Music and noise come and go."""
    voice = in_room(voice, rng) * colour(3, rng)
    voice = voice / level(voice) + excerpt(material.noise, len(voice), rng) * gain(rng.uniform(-55, -20))
    for part in np.array_split(voice, max(len(voice) // 400, 1)):
        if rng.random() < 0.3:
            bank = material.music if rng.random() < 0.6 else material.noise
            part += excerpt(bank, len(part), rng) * gain(rng.uniform(-28, -10))
    return voice * line(rng) * 1e8


def learn_speakers(material: Material, rng: np.random.Generator) -> dict[str, Array]:
    heard = [cepstra(_broadcast(voice, material, rng)) for voice in material.voices if len(voice) > 5 * BLOCK]
    sample = np.concatenate([frames[loud][::24] for frames, loud in heard])
    mixture = GMM(COMPONENTS, covariance_type="diag", max_iter=30, tol=0, random_state=0).fit(sample)
    parameters = (mixture.weights_, mixture.means_, np.sqrt(mixture.covariances_))
    background = Background(*(each.astype(np.float32) for each in parameters))

    means, residuals, noise = [], [], []
    for frames, loud in heard:
        edges = np.linspace(0, len(loud), round(len(loud) / BLOCK) + 1).astype(int)
        blocks = np.column_stack([edges[:-1], edges[1:]])
        offsets, precision = background.measure(frames, loud.astype(np.float32), blocks)
        offsets, precision = offsets[precision > 1 / 3], precision[precision > 1 / 3]
        if len(offsets) > 4:
            means.append(precision @ offsets / precision.sum())
            residuals.append((offsets - means[-1]) * np.sqrt(precision)[:, None])
            noise.append(1 / precision.sum())
    scatter = np.concatenate(residuals)
    within = (scatter.T @ scatter).astype(float) / len(scatter)
    between = np.cov(np.transpose(means)) - within * np.mean(noise)
    within += SHRINKAGE * (np.diag(within.diagonal()) - within)
    directions, variances = discriminants(within, between, DIRECTIONS)
    return background._asdict() | {"directions": directions, "between": variances}
