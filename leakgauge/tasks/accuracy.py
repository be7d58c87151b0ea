"""Measures a target's accuracy."""

import numpy as np

from leakgauge.data.image_sets import ImageSet
from leakgauge.errors import InputError
from leakgauge.models.target import Target
from leakgauge.planning.classifier import Claim
from leakgauge.store import Payload
from leakgauge.tasks.step import Run, step

MAX_ACCURACY_IMAGES = 5000


@step("test_target", version=2)
def _test_target(run: Run, target: Target, images: ImageSet) -> Payload:
    return {"right": int(np.sum(target.predict(images, run.device).argmax(1).numpy() == images.labels))}


def accuracy(
    run: Run, target: Target, images: ImageSet, limit: int | None = MAX_ACCURACY_IMAGES
) -> float | None:
    sample = ImageSet(images.files[:limit])  # the order of hashes is random
    tested = _test_target.map(run, [(target, batch) for batch in sample.batches(1000)])
    return sum(batch.load()["right"] for batch in tested) / len(sample) if images else None


def check_claim(run: Run, target: Target, claim: Claim) -> float:
    """The accuracy on the claim's images. It checks their pixels, their labels and the split at once."""
    measured = accuracy(run, target, claim.images, limit=None) or 0.0
    if claim.allows(measured):
        return measured
    if measured > claim.accuracy:
        cause = "A higher figure usually means that training images are among them. Use training's own split."
    else:
        cause = "Check that training used these images and labels, and state the preprocessing."
    raise InputError(
        f"Training measured a held-out accuracy of {claim.accuracy:g}, but {target.name} scores "
        f"{measured:.4f} on these {len(claim.images):,} held-out images. {cause} "
        f"It ran on {target.preprocessing.describe()}."
    )
