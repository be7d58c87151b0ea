"""Membership scores for image classifiers."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.special import expit

from leakgauge.access import allows
from leakgauge.attacks.membership import FAMILIES
from leakgauge.attacks.membership.corruptions import Corruption
from leakgauge.attacks.membership.likelihood import modified_entropy
from leakgauge.data.images import Pictures
from leakgauge.models.device import seeded
from leakgauge.models.target import Target

Floats = NDArray[np.floating]
OFFLINE = 0.3  # RMIA's `a`: how an image's probability outside training foretells that inside


def confidence(logits: torch.Tensor, labels: Sequence[int]) -> Floats:
    """log(p / (1 − p)) for the true class. It keeps apart the images whose loss rounds to zero."""
    logits, right = logits.double(), torch.tensor(labels)[:, None]
    return (logits.gather(1, right)[:, 0] - logits.scatter(1, right, -torch.inf).logsumexp(1)).numpy()


def cheap_scores(
    target: Target,
    pictures: Pictures,
    labels: Sequence[int],
    families: Collection[str],
    corruptions: Sequence[Corruption],
    device: torch.device,
) -> dict[str, Floats]:
    """Those that take one pass through the target, and one more for each of ICIMIA's `corruptions`.

    `confidence` is always among them. It ranks images as the loss does, and reference models are compared
    on it.
    """
    pictures = target.preprocessing.opened(pictures)
    logits, features = target.logits_and_features(pictures, device)
    scores = {"confidence": confidence(logits, labels)}
    if "loss" in families:
        entropy = modified_entropy(logits.double().log_softmax(1), torch.tensor(labels))
        scores |= {"loss": -np.logaddexp(0, -scores["confidence"]), "modified_entropy": -entropy.numpy()}
    for corruption in corruptions:
        changed = target.logits_and_features(_Corrupted(pictures, corruption), device)[1]
        similarity = torch.cosine_similarity(features.double(), changed.double())
        scores[corruption.score_name("features")] = similarity.numpy()
    return scores


def run_attack(
    name: str, target: Target, pictures: Pictures, labels: Sequence[int], device: torch.device
) -> Floats:
    """For an attack that is a function of its own."""
    attack = FAMILIES[name].attack
    assert attack and allows(target.access, attack.access)
    with seeded(0, device):
        scores = np.asarray(
            attack.score(target, target.preprocessing.opened(pictures), labels, device), float
        )
    if scores.shape != (len(pictures),) or not np.isfinite(scores).all():
        raise ValueError(
            f"The attack {name} must give one finite number for each of its {len(pictures)} images."
        )
    return scores


def _mean(values: Floats, where: NDArray[np.bool_]) -> Floats:
    return np.asarray(np.mean(values, axis=0, where=where))


def rmia(own: Floats, references: Floats, inside: NDArray[np.bool_]) -> Floats:
    """Zarifzadeh et al. 2024. `references` and `inside` are (models, images); the numbers are confidences.

    The paper counts the population images whose ratio an image's own beats. That count rises with the
    ratio, so the ratio itself gives the same ROC curve without the ties.
    """
    outside = _mean(expit(references), ~inside)
    return np.asarray(expit(own) / (((1 + OFFLINE) * outside + 1 - OFFLINE) / 2))


def lira(own: Floats, references: Floats, inside: NDArray[np.bool_]) -> Floats:
    """Online LiRA (Carlini et al. 2022), with one variance for all images, which suits few models."""
    fits = []
    for where in inside, ~inside:
        mean, count = _mean(references, where), len(references) // 2
        # With one model on each side, only the spread between images is known.
        residuals = (references - mean)[where] if count > 1 else references[where] - mean.mean()
        variance = max(float(residuals.var()) * (count / (count - 1) if count > 1 else 1), 1e-12)
        fits.append(-((own - mean) ** 2) / (2 * variance) - np.log(variance) / 2)
    return np.asarray(fits[0] - fits[1])


class _Corrupted:
    def __init__(self, pictures: Pictures, corruption: Corruption) -> None:
        self.pictures, self.corruption = pictures, corruption

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, index: int) -> Image.Image:
        return self.corruption.apply(self.pictures[index])
