"""Attacks by name. A new one is a file with an `invert` function, and a line in this table."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from leakgauge.attacks import fv, pixels
from leakgauge.models.target import Target


class Attack(NamedTuple):
    invert: Callable[[Target, Sequence[int], int, int, torch.device], Tensor]
    """(target, an output for each image, steps, seed, device) to (n, 3, height, width), from 0 to 1."""
    steps: int
    strong: bool  # whether finding little with it can mean low risk


ATTACKS = {
    "fv": Attack(fv.invert, steps=64, strong=True),
    "pixels": Attack(pixels.invert, steps=64, strong=False),
}
