"""Finds images that are in both sets, also after resizing, recompression, mirroring or a slight crop."""

import numpy as np

from leakgauge.risk.detection import Floats
from leakgauge.risk.membership.roc import Bools

# A copy is this much nearer than an image's nearest neighbour in its own set usually is. Drawings and
# digits all resemble each other, so no fixed distance would do.
NEARER = 0.2
BLOCK = 1024


def _nearest(rows: Floats, among: Floats, skip: int = 0) -> Floats:
    """Cosine distance to the nearest of `among`, after passing over `skip` of them."""
    blocks = (1 - rows[start : start + BLOCK] @ among.T for start in range(0, len(rows), BLOCK))
    return np.concatenate([np.partition(block, skip, axis=1)[:, skip] for block in blocks])


def find_copies(sketches: Floats, content: Floats, is_member: Bools) -> Bools:
    """Marks both images of each pair. `sketches` is (images, 2, width); all rows have unit length."""
    found = np.zeros(len(is_member), bool)
    for own, views, most in (sketches[:, 0], sketches, 0.02), (content, content[:, None], 0.08):
        usual = [_nearest(own[side], own[side], skip=1) for side in (is_member, ~is_member)]
        limit = np.clip(NEARER * np.median(np.concatenate(usual)), 1e-4, most)
        for side in is_member, ~is_member:
            found[side] |= _nearest(own[side], views[~side].reshape(-1, own.shape[1])) < limit
    return found
