"""A classifier, lined up with its class names and its images."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from leakgauge.data.canaries import Canary
from leakgauge.data.folders import Dataset
from leakgauge.data.image_sets import ImageSet
from leakgauge.models.checkpoints.architectures import Architecture
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.target import Target
from leakgauge.planning.training import Training
from leakgauge.stats.rule import Doubt

IMAGES_OF_SLACK = 2  # near-ties fall either way on other hardware


class Claim(NamedTuple):
    """The held-out accuracy that the user's training measured, and every image that it was measured on."""

    accuracy: float
    images: ImageSet

    def allows(self, measured: float) -> bool:
        """To its own rounding, taken to be at least two decimals, and an image or two."""
        decimals = max(2, -int(Decimal(str(self.accuracy)).as_tuple().exponent))
        return abs(measured - self.accuracy) <= 0.5 / 10**decimals + IMAGES_OF_SLACK / len(self.images) + 1e-9


@dataclass(frozen=True)
class Classifier:
    target: Target
    arch: Architecture | None
    training: Training | None
    names: list[str] | None
    data: Dataset | None
    train: ImageSet  # labelled by the target's outputs, as is held_out
    held_out: ImageSet
    used: set[str] | None  # the hashes of the training images, unless they are known to be others
    doubts: list[Doubt]  # about the target, whatever the attack
    input_doubts: list[Doubt]  # unless something vouches for the preprocessing and the split
    by_half: list[Preprocessing]  # to score each half of the images with; see `search_preprocessing`
    claim: Claim | None
    canaries: list[Canary]  # `train` has none of them
