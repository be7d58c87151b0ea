"""Finds the same picture in two files, after recompression, resizing or mirroring."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 8
SKETCH_LENGTH = SIDE * SIDE + 2 * 2 * 2
# Two sketches show one picture where they differ by less than this many of the 255 levels, plus this share
# of their contrast. That holds JPEG at quality 40, and no two different photos of CIFAR-10.
LEVELS, SHARE = 1, 0.05
Sketches = NDArray[np.uint8]


def sketch(image: Image.Image) -> Sketches:
    """A tiny thumbnail to compare images by: brightness on an 8×8 grid, and colour on a 2×2 one."""
    small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC).convert("YCbCr")
    colour = np.asarray(small.reduce(SIDE // 2))[..., 1:]
    return np.concatenate([np.asarray(small)[..., 0].ravel(), colour.ravel()])


def _mirrored(sketches: Sketches) -> Sketches:
    grey, colour = np.hsplit(sketches, [SIDE * SIDE])
    turned = grey.reshape(-1, SIDE, SIDE)[:, :, ::-1], colour.reshape(-1, 2, 2, 2)[:, :, ::-1]
    return np.hstack([part.reshape(len(sketches), -1) for part in turned])


def has_copy(sketches: Sketches, among: Sketches) -> NDArray[np.bool_]:
    """For each sketch, whether `among` shows the same picture. A k-d tree keeps the time near linear."""
    from scipy.spatial import KDTree

    found = np.zeros(len(sketches), bool)
    if not len(sketches) or not len(among):
        return found
    # Along the principal axes, a few coordinates tell most pictures apart.
    axes = np.linalg.eigh(np.cov(np.vstack([among[:5000], sketches[:1]]).T))[1]
    tree = KDTree(np.unique(among, axis=0) @ axes)
    limits = (LEVELS + SHARE * sketches[:, : SIDE * SIDE].std(1)) * SKETCH_LENGTH**0.5
    # A query takes one distance bound, so sketches with similar limits are looked up together.
    for rows in np.array_split(np.argsort(limits), min(16, len(limits))):
        for view in sketches[rows], _mirrored(sketches[rows]):
            distances, _ = tree.query(view @ axes, distance_upper_bound=limits[rows].max())
            found[rows] |= distances <= limits[rows]
    return found
