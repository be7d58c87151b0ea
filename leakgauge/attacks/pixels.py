"""Plain gradient ascent on pixels. It finds adversarial noise, and serves as a weak control."""

from collections.abc import Sequence

import torch
from torch import Tensor

from leakgauge.attacks.loop import Search, reconstruct
from leakgauge.attacks.objectives import Margin
from leakgauge.attacks.priors import Pixels
from leakgauge.models.target import Target


def invert(target: Target, outputs: Sequence[int], steps: int, seed: int, device: torch.device) -> Tensor:
    prior, search = Pixels(target.preprocessing.size), Search(steps, distance=1, momentum=0)
    return reconstruct(target, outputs, prior, Margin(), search, seed, device)
