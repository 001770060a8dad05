"""Learn the voice prints' mixture, and the directions in which one voice varies from sitting to sitting."""

import numpy as np
from jaxtyping import Float
from sklearn.utils.extmath import randomized_svd

from tools.channels import colour, excerpt, gain, in_room, level, line
from tools.detector import Material
from vbem import GMM
from vbem.models.tree import Array
from vbem.speech.signal.bands import CENTERS, Energies
from vbem.speech.signal.denoising import denoised
from vbem.speech.speakers import prints
from vbem.speech.speakers.background import Background

COMPONENTS = 64

NUISANCE, COMMON = 150, 10
"""Directions that are shrunk: those of one voice's variation, and those that many share, such as sex."""


def _elsewhere(voice: Energies, material: Material, rng: np.random.Generator) -> Energies:
    """On the telephone, or else in another room, with another microphone, noise and perhaps music."""
    if rng.random() < 0.2:
        low, high = rng.uniform(150, 400) / CENTERS, CENTERS / rng.uniform(3000, 3900)
        passed = 1 / (1 + low ** rng.uniform(4, 12)) / (1 + high ** rng.uniform(6, 24))
        voice = voice * passed.astype(np.float32)
        return voice / level(voice) + excerpt(material.noise, len(voice), rng) * gain(rng.uniform(-70, -25))
    voice = in_room(voice, rng) * colour(2, rng)
    voice = voice / level(voice) + excerpt(material.noise, len(voice), rng) * gain(rng.uniform(-55, -20))
    voice = voice * line(rng)
    if rng.random() < 0.35:
        return voice / level(voice) + excerpt(material.music, len(voice), rng) * gain(rng.uniform(-22, -8))
    return voice


def _features(voice: Energies) -> Float[np.ndarray, "frames features"]:
    energies = denoised(voice * (np.float32(1e8) / level(voice)))
    return prints.features(prints.loud_frames(energies, np.ones(len(voice), bool))[0])


def _shrinking(rows: Float[np.ndarray, "n d"], count: int, power: float) -> Float[np.ndarray, "d count"]:
    """The axes A for which I − A Aᵀ scales the leading directions by their excess variance to −`power`."""
    _, values, axes = randomized_svd(rows, count + 1, random_state=0)
    variances = values**2 + 0.5
    return axes[:-1].T * np.sqrt(1 - (variances[-1] / variances[:-1]) ** power)


def learn_prints(material: Material, rng: np.random.Generator) -> dict[str, Array]:
    """Each reading gives two halves, which differ in their words, and each half is also heard elsewhere."""
    halves = (half for voice in material.voices if len(voice) > 800 for half in np.array_split(voice, 2))
    heard = [_features(each) for half in halves for each in (half, _elsewhere(half, material, rng))]
    sample = np.concatenate([each[::30] for each in heard])
    # The mixture is fitted to the features that choose a component. The others follow from its shares.
    fit = GMM(COMPONENTS, covariance_type="diag", max_iter=15, tol=0, n_init=1, random_state=0)
    shares = fit.fit(sample[:, : prints.ALIGNED]).predict_proba(sample[:, : prints.ALIGNED]) + 1e-9
    means, squares = (shares.T @ each / shares.sum(0)[:, None] for each in (sample, sample**2))
    parameters = (shares.mean(0), means, np.sqrt(squares - means**2))
    mixture = Background(*(each.astype(np.float32) for each in parameters))

    vectors = np.array([prints.supervector(each, mixture) for each in heard])
    none = np.zeros((vectors.shape[1], 0), np.float32)
    learnt = {"origin": vectors.mean(0), "scale": vectors.std(0), "nuisance": none, "common": none}
    first, first_elsewhere, second, second_elsewhere = (
        prints.compensated(vectors[i::4], learnt) for i in range(4)
    )
    changes = np.r_[(first - second) / 2**0.5, first - first_elsewhere, second - second_elsewhere]
    learnt["nuisance"] = _shrinking(changes / len(first) ** 0.5, NUISANCE, 1.0)
    people = prints.compensated(vectors.reshape(len(first), 4, -1).mean(1), learnt)
    return mixture._asdict() | learnt | {"common": _shrinking(people, COMMON, 0.5)}
