"""Allows for how easy an image is, without training models as the target was trained.

A high confidence may only mean that an image is easy. These attacks foretell each image's confidence from the
other images, and score the surplus. They never see which images are members.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import rankdata
from torch import Tensor
from torch.nn import functional as F

Floats = NDArray[np.floating]
Labels = Sequence[int] | NDArray[np.integer]
MIN_CLASS_SIZE = 40  # taking off the mean of fewer images would tie their scores to each other
PENALTIES = np.geomspace(0.03, 300, 9)  # of a ridge regression, for each row
PATCH_FILTERS = 256
PATCH_SIDE = 32


def margin(logits: Tensor, labels: Tensor, temperature: float = 1) -> Tensor:
    """The true class's lead over the others. At a temperature of 1 it is log(p / (1 − p))."""
    others = (logits / temperature).scatter(1, labels[:, None], -torch.inf).logsumexp(1)
    return logits.gather(1, labels[:, None])[:, 0] - temperature * others


def standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean(0)) / np.maximum(values.std(0), 1e-30))


def normal_scores(values: Floats) -> Floats:
    """Each column's ranks, as values of a normal distribution."""
    return np.asarray(ndtri(rankdata(values, axis=0) / (len(values) + 1)))


def without_class_means(values: Floats, labels: Labels) -> Floats:
    centred = values - values.mean(0)
    classes, counts = np.unique(labels, return_counts=True)
    for label in classes[counts >= MIN_CLASS_SIZE]:
        rows = np.equal(labels, label)
        centred[rows] -= centred[rows].mean(0)
    return centred


def patch_features(images: Tensor) -> Tensor:
    """Features that need no trained model: fixed random filters, pooled over each quarter of the image."""
    generator = torch.Generator().manual_seed(0)
    filters = torch.randn(PATCH_FILTERS, 3, 5, 5, generator=generator).to(images.device)
    filters[PATCH_FILTERS // 4 :] -= filters[PATCH_FILTERS // 4 :].mean((2, 3), keepdim=True)  # edges alone
    return F.adaptive_avg_pool2d(F.conv2d(images - 0.5, filters).relu(), 2).sqrt().flatten(1)


class LeaveOneOut:
    """Ridge regression. Each row's prediction is that of a model fitted to all the other rows."""

    def __init__(self, features: Floats) -> None:
        inputs = torch.from_numpy(standardised(features.astype(np.float32)))
        variances, directions = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
        self.components, self.variances = (inputs @ directions).numpy(), variances.clamp_min(0).numpy()

    def predict(self, wanted: Floats) -> Floats:
        """(rows, targets), at the penalty that predicts best."""
        wanted = (wanted - wanted.mean(0)).astype(np.float32)
        count, overlaps, squares = len(wanted), self.components.T @ wanted, self.components**2

        def errors(penalty: float) -> Floats:
            shrink = (1 / (count * (self.variances + penalty))).astype(np.float32)
            own_share = np.minimum(1 / count + squares @ shrink, 1 - 1e-4)
            return (wanted - self.components @ (shrink[:, None] * overlaps)) / (1 - own_share)[:, None]

        return wanted - min(map(errors, PENALTIES), key=lambda each: np.square(each).sum())


def calibrated_scores(confidence: Floats, features: Floats, labels: Labels) -> dict[str, Floats]:
    """`features` must come from a model that never saw the images: the base, or `patch_features`.

    `reference_heads` sets the confidence against that of a linear classifier that was fitted to every other
    image. `quantile` also foretells its mean and spread from the features (after Bertran et al. 2023).
    """
    regression = LeaveOneOut(features)
    classes = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    votes = torch.from_numpy(regression.predict(F.one_hot(classes, max(2, int(classes.max()) + 1)).numpy()))
    reference = margin(votes, classes, temperature=0.1).numpy()
    own, expected = (
        standardised(without_class_means(normal_scores(each), labels)) for each in (confidence, reference)
    )
    surplus = own - expected * (own * expected).mean()
    unexplained = surplus - regression.predict(surplus[:, None])[:, 0]
    sizes = np.abs(unexplained)
    spread = np.maximum(sizes.mean() + regression.predict(sizes[:, None])[:, 0], sizes.mean() / 2 + 1e-30)
    return {"reference_heads": surplus, "quantile": unexplained / spread}
