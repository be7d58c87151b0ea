"""Canaries: training images that get a wrong label, and that a fair coin puts into training or leaves out.

A model can learn a wrong label only by memorising the image, so canaries show how the worst-off record fares.
"""

from typing import NamedTuple

from leakgauge.data.image_sets import ImageSet
from leakgauge.digests import seed_of
from leakgauge.errors import InputError

MAX_SHARE = 0.25  # of the training images


class Canary(NamedTuple):
    sha256: str
    label: int  # the wrong one
    is_trained_on: bool


def draw_canaries(images: ImageSet, count: int, seed: int) -> list[Canary]:
    files, classes = ImageSet.distinct(images.files).files, sorted(set(images.labels))
    if count > MAX_SHARE * len(files):
        raise InputError(
            f"--canaries {count}: at most a quarter of the {len(files):,} training images can be canaries."
        )
    canaries = []
    for file in sorted(files, key=lambda file: seed_of(seed, "canary", file.sha256))[:count]:
        wrong = [label for label in classes if label != file.label]
        label = wrong[seed_of(seed, "label", file.sha256) % len(wrong)]
        canaries.append(Canary(file.sha256, label, seed_of(seed, "coin", file.sha256) % 2 == 1))
    return canaries


def canary_images(images: ImageSet, canaries: list[Canary]) -> ImageSet:
    """Those of the canaries that are among the images, under their wrong labels."""
    labels = {canary.sha256: canary.label for canary in canaries}
    return ImageSet.distinct(
        file._replace(label=labels[file.sha256]) for file in images.files if file.sha256 in labels
    )


def with_canaries(images: ImageSet, canaries: list[Canary]) -> ImageSet:
    """What training sees."""
    inside = canary_images(images, [canary for canary in canaries if canary.is_trained_on])
    return ImageSet.of(images.without({canary.sha256 for canary in canaries}).files + inside.files)
