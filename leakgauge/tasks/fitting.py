"""Tries a target on its own training images: to find how it takes them, and to refuse a misread one."""

import random
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import bdtrc

from leakgauge.data.image_sets import ImageSet
from leakgauge.errors import InputError
from leakgauge.models.target import Target
from leakgauge.risk.detection import Ints
from leakgauge.risk.fit import misfit

SAMPLE = 200
MAX_CLASSES = 40  # so that each has several images, which another class order needs to show
# The mean and deviation for pixels from 0 to 1, from -1 to 1, and from 0 to 255.
OTHER_PIXELS = ((0, 1), (0.5, 0.5), (0, 1 / 255))
ALPHA = 0.01


class Trial(NamedTuple):
    target: Target
    labels: Ints
    predicted: Ints

    @property
    def right(self) -> np.ndarray:
        return self.predicted == self.labels

    def check(self, names: list[str]) -> None:
        if problem := misfit(self.predicted, self.labels, names):
            given = self.target.preprocessing
            raise InputError(
                f"{self.target.name} {problem}. It ran at {given.size[0]}×{given.size[1]} with mean "
                f"{given.mean} and deviation {given.std}. To audit it as it is, pass --allow-chance."
            )


def best_trial(targets: list[Target], train: ImageSet, device: torch.device) -> Trial:
    """The best of one model at several sizes. Clearly better pixels replace those that were guessed."""
    present = sorted(set(train.labels))
    sample = train.only(random.Random(0).sample(present, min(len(present), MAX_CLASSES))).sample(SAMPLE)

    def trial(target: Target, images: ImageSet = sample) -> Trial:
        return Trial(target, np.array(images.labels), target.predict(images, device).argmax(1).numpy())

    best = max(map(trial, targets), key=lambda each: each.right.sum())
    given, missed = (
        best.target.preprocessing,
        ImageSet(tuple(sample.files[row] for row in np.flatnonzero(~best.right))),
    )
    found = [best]
    for pixels in OTHER_PIXELS if given.guessed and 0.5 ** len(missed) < ALPHA else ():
        other = best.target.fed(given.with_pixels(*pixels))
        # A sign test. The few images that were missed usually settle it.
        if 0.5 ** (gained := int(trial(other, missed).right.sum())) < ALPHA:
            lost = int((best.right & ~(whole := trial(other)).right).sum())
            found += [whole] * bool(bdtrc(gained - 1, gained + lost, 0.5) < ALPHA)
    return max(found, key=lambda each: each.right.sum())
