"""Membership scores for image classifiers."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy.special import expit

from leakgauge.access import allows
from leakgauge.attacks.membership import FAMILIES
from leakgauge.attacks.membership.calibration import PATCH_SIDE, Floats, margin, patch_features
from leakgauge.attacks.membership.corruptions import Corruption
from leakgauge.attacks.membership.likelihood import modified_entropy
from leakgauge.data.images import Pictures, pick, to_tensor
from leakgauge.models.accelerate import accelerate
from leakgauge.models.batching import in_batches
from leakgauge.models.checkpoints.state_dicts import Weights
from leakgauge.models.device import seeded
from leakgauge.models.target import Target

MAX_FEATURES = 4096
SHIFT = 0.08  # of an image's sides, for the augmented copy
PRIOR_MODELS = 8  # how many reference models LiRA's shared variance counts for, against an image's own


def confidence(logits: torch.Tensor, labels: Sequence[int]) -> Floats:
    """log(p / (1 − p)) for the true class. It keeps apart the images whose loss rounds to zero."""
    return margin(logits.double(), torch.tensor(labels)).numpy()


def cheap_scores(
    target: Target,
    pictures: Pictures,
    labels: Sequence[int],
    families: Collection[str],
    corruptions: Sequence[Corruption],
    device: torch.device,
) -> dict[str, Floats]:
    """Those that take one pass through the target, and one more for each changed copy of the images.

    `confidence` is always among them. It ranks images as the loss does, and reference models are compared
    on it.
    """
    pictures = target.preprocessing.opened(pictures)
    logits, features = target.logits_and_features(pictures, device)
    scores = {"confidence": confidence(logits, labels)}
    if "loss" in families:
        entropy = modified_entropy(logits.double().log_softmax(1), torch.tensor(labels))
        scores |= {"loss": -np.logaddexp(0, -scores["confidence"]), "modified_entropy": -entropy.numpy()}
    if "augmented" in families:
        copies = (
            target.predict(_Changed(pictures, change), device) for change in (ImageOps.mirror, _shifted)
        )
        scores["augmented"] = np.mean([confidence(each, labels) for each in (logits, *copies)], axis=0)
    for corruption in corruptions:
        changed = target.logits_and_features(_Changed(pictures, corruption.apply), device)[1]
        similarity = torch.cosine_similarity(features.double(), changed.double())
        scores[corruption.score_name("features")] = similarity.numpy()
    return scores


def untrained_features(target: Target, start: Weights, pictures: Pictures, device: torch.device) -> Floats:
    """Features that training played no part in: the base's, where `start` has its weights."""
    if start and target.network.head is not None and target.access == "weights":
        base = replace(target, network=copy.deepcopy(target.network))
        base.network.module.load_state_dict(start, strict=False)
        features = replace(base, network=accelerate(base, device)).logits_and_features(pictures, device)[1]
        if features.shape[1] <= MAX_FEATURES:
            return features.nan_to_num(0, 0, 0).numpy()

    def of_patches(rows: slice) -> torch.Tensor:
        return patch_features(to_tensor(pick(pictures, rows), (PATCH_SIDE, PATCH_SIDE)).to(device)).cpu()

    return torch.cat(in_batches(len(pictures), 64, "Describing the images", of_patches)).numpy()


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


def rmia(own: Floats, references: Floats, inside: NDArray[np.bool_], slope: float) -> Floats:
    """Offline RMIA (Zarifzadeh et al. 2024). `references` and `inside` are (models, images), and the numbers
    are confidences.

    The paper counts the population images whose ratio an image's own beats. That count rises with the
    ratio, so the ratio itself gives the same ROC curve without the ties.
    """
    outside = _mean(expit(references), ~inside)
    return np.asarray(expit(own) / (((1 + slope) * outside + 1 - slope) / 2).clip(1e-300))


def offline_slope(references: Floats, inside: NDArray[np.bool_]) -> float:
    """RMIA's `a`: the share of an image's error that is left once it has been trained on.

    It is tuned on the reference models alone, as in the paper.
    """
    errors = expit(-references)
    trained_on, not_trained_on = _mean(errors, inside), _mean(errors, ~inside)
    return float(np.clip(trained_on @ not_trained_on / max(not_trained_on @ not_trained_on, 1e-30), 0, 1))


def lira(own: Floats, references: Floats, inside: NDArray[np.bool_]) -> Floats:
    """Online LiRA (Carlini et al. 2022).

    Few models cannot show each image's own variance, so it is drawn towards that of all the images.
    """
    fits, count = [], len(references) // 2
    for where in inside, ~inside:
        centre = np.nanmedian(np.where(where, references, np.nan), axis=0)
        variance = np.full(len(own), references.var())  # one model on each side shows nothing finer
        if count > 1:
            squares = np.sum((references - _mean(references, where)) ** 2, axis=0, where=where)
            variance = (squares + PRIOR_MODELS * squares.mean() / (count - 1)) / (count - 1 + PRIOR_MODELS)
        variance = np.maximum(variance, 1e-12)
        fits.append(-((own - centre) ** 2) / (2 * variance) - np.log(variance) / 2)
    return np.asarray(fits[0] - fits[1])


def _shifted(image: Image.Image) -> Image.Image:
    return image.crop((round(SHIFT * image.width), round(SHIFT * image.height), *image.size))


class _Changed:
    def __init__(self, pictures: Pictures, change: Callable[[Image.Image], Image.Image]) -> None:
        self.pictures, self.change = pictures, change

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, index: int) -> Image.Image:
        return self.change(self.pictures[index])
