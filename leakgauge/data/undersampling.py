"""Gives all classes equally many images, by NearMiss version 1 (Mani and Zhang 2003)."""

from collections import Counter

import numpy as np

from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import pick, to_tensor
from leakgauge.errors import InputError
from leakgauge.progress import batches

NEIGHBOURS = 3
FEATURE_SIZE = (32, 32)


def near_miss(images: ImageSet) -> ImageSet:
    """Cuts each class down to the size of the smallest, keeping the images nearest to the smallest's."""
    from sklearn.neighbors import NearestNeighbors

    labels = np.array(images.labels)
    smallest, fewest = min(sorted(Counter(images.labels).items()), key=lambda item: item[1])
    if fewest < NEIGHBOURS:
        raise InputError(
            f"--undersample needs {NEIGHBOURS} training images of each class, and one has {fewest}."
        )
    parts = batches(len(images), 256, "Undersampling")
    features = np.concatenate([to_tensor(pick(images, rows), FEATURE_SIZE).flatten(1) for rows in parts])
    neighbours = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(features[labels == smallest])
    nearest_first = np.argsort(neighbours.kneighbors(features)[0].sum(1), kind="stable")
    kept = [
        row for label in np.unique(labels) for row in nearest_first[labels[nearest_first] == label][:fewest]
    ]
    return ImageSet.of(images.files[row] for row in kept)
