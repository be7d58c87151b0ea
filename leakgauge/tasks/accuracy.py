"""Measures a target's accuracy."""

import numpy as np

from leakgauge.data.image_sets import ImageSet
from leakgauge.models.target import Target
from leakgauge.store import Payload
from leakgauge.tasks.step import Run, step

MAX_ACCURACY_IMAGES = 5000


@step("test_target", version=2)
def _test_target(run: Run, target: Target, images: ImageSet) -> Payload:
    return {"right": int(np.sum(target.predict(images, run.device).argmax(1).numpy() == images.labels))}


def accuracy(run: Run, target: Target, images: ImageSet) -> float | None:
    sample = ImageSet(images.files[:MAX_ACCURACY_IMAGES])  # the order of hashes is random
    tested = _test_target.map(run, [(target, batch) for batch in sample.batches(1000)])
    return sum(batch.load()["right"] for batch in tested) / len(sample) if images else None
