"""Feature visualisation (Olah et al. 2017): the image that an output responds to most, in many views."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from leakgauge.attacks.loop import Search, reconstruct
from leakgauge.attacks.objectives import Margin
from leakgauge.attacks.priors import Fourier
from leakgauge.data.views import Views
from leakgauge.models.target import Target


@dataclass(frozen=True)
class Settings:
    """One set for every target: each is relative to the image's size or to the gradient's."""

    distance: float = 12
    momentum: float = 0.5
    decay: float = 1.2
    smoothness: float = 0.2
    greyness: float = 0.3
    rival: float = 0.4
    softness: float = 0.4
    noise: float = 0.02
    colour: float = 0.2
    saturation: float = 1.3
    views: Views = Views(degrees=5, span=(0.8, 1.1), shift=0.12)  # no flips, which are wrong for text  # noqa: RUF009


def invert(
    target: Target,
    outputs: Sequence[int],
    steps: int,
    seed: int,
    device: torch.device,
    settings: Settings = Settings(),
) -> Tensor:
    s = settings
    prior = Fourier(target.preprocessing, s.decay, s.smoothness, s.greyness, s.saturation, device)
    objective = Margin(s.rival, s.softness, s.views, s.noise, s.colour)
    return reconstruct(target, outputs, prior, objective, Search(steps, s.distance, s.momentum), seed, device)
