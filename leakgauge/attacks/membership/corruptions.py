"""Changed copies of an image: ICIMIA's corruptions (Wu et al. 2025), and Aug_KL's augmentations.

They apply to the image as it is stored. Applied after the model's resizing, they react more to resolution.
"""

from collections.abc import Collection
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from torchvision.transforms import v2

from leakgauge.digests import seed_of
from leakgauge.models.device import seeded


class Corruption(NamedTuple):
    kind: str  # gaussian, motion or jpeg
    level: int  # a blur's kernel size, or JPEG's quality

    def __str__(self) -> str:
        return f"{self.kind}_{self.level}"

    def score_name(self, stage: str) -> str:
        """`stage` is where the copy is compared with the original: in some features, or as `text`."""
        return f"icimia_{stage}_{self}"

    def apply(self, image: Image.Image) -> Image.Image:
        pixels = np.asarray(image)
        if self.kind == "gaussian":
            return Image.fromarray(cv2.GaussianBlur(pixels, (self.level, self.level), 0))
        if self.kind == "motion":
            return Image.fromarray(cv2.filter2D(pixels, -1, np.full((1, self.level), 1 / self.level)))
        content = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, self.level])[1]
        return Image.fromarray(np.asarray(cv2.imdecode(content, cv2.IMREAD_COLOR_RGB)))


# The paper's defaults, by family.
PAPER = {
    "icimia": Corruption("gaussian", 5),
    "icimia-motion": Corruption("motion", 5),
    "icimia-jpeg": Corruption("jpeg", 5),
}
PAPER_TEXT = Corruption("gaussian", 45)
ORIGINAL = "original"  # stands for no corruption
SWEEP = (
    *(Corruption(kind, size) for kind in ("gaussian", "motion") for size in (3, 5, 7, 15, 25, 35, 45)),
    *(Corruption("jpeg", quality) for quality in (1, 5, 10, 20, 45, 70)),
)
SWEEP_TEXT = tuple(Corruption("gaussian", size) for size in (15, 25, 35, 45, 55))
# For each score of a sweep, the curve that it lies on and its place along it.
SWEEP_POINTS = {
    corruption.score_name(stage): (f"icimia_{stage}_{corruption.kind}", corruption.level)
    for stage in ("features", "encoder", "projector", "text")
    for corruption in SWEEP + SWEEP_TEXT
}


def augmented(image: Image.Image) -> list[Image.Image]:
    """The four copies of Li et al. 2024. An image always gets the same ones."""
    transforms = (
        v2.RandomResizedCrop(256),
        v2.RandomRotation(45),
        v2.RandomAffine(30, translate=(0.1, 0.1), scale=(0.75, 1.25)),
        v2.ColorJitter(0.5, 0.5, 0.5, 0.5),
    )
    with seeded(seed_of(np.asarray(image))):
        return [transform(image) for transform in transforms]


def described(families: Collection[str], sweep: bool) -> list[Corruption]:
    """The copies that the black-box attack has the model describe."""
    if sweep:
        return list(SWEEP_TEXT)  # the paper's is among them
    return [PAPER_TEXT] if "icimia-text" in families else []


def embedded(families: Collection[str]) -> list[Corruption]:
    """The copies whose features the white-box attack compares, outside a sweep."""
    return [corruption for family, corruption in PAPER.items() if family in families]
