"""What an attack maximises."""

from dataclasses import dataclass

import torch
from torch import Tensor

from leakgauge.attacks.gates import SoftGates
from leakgauge.data.views import Views, unwarp, warp
from leakgauge.models.target import Network


@dataclass(frozen=True)
class Margin:
    """An output's logit above the others, in a fresh random view of each image.

    Differences of logits are the same for a model that returns log-probabilities.
    """

    rival: float = 0  # how much of "the others" is the strongest one, rather than their mean
    softness: float = 0  # see SoftGates
    views: Views | None = None
    colour: float = 0  # jitter of contrast and tint

    def gradient(self, network: Network, images: Tensor, outputs: Tensor) -> Tensor:
        """For (n, 3, height, width) images, each with its own output."""
        maps = self.views.draw(len(images), images.device) if self.views else None
        seen = images.detach() if maps is None else self._tinted(warp(images, maps))
        with torch.enable_grad():
            seen.requires_grad_()
            with SoftGates(self.softness):
                logits = network(seen)
            index = outputs[:, None]
            strongest = logits.scatter(1, index, -torch.inf).amax(1)
            margin = logits.gather(1, index)[:, 0] - torch.lerp(logits.mean(1), strongest, self.rival)
            if not margin.requires_grad:  # the model cuts its own gradient; the retention check shows it
                return torch.zeros_like(images)
            (gradient,) = torch.autograd.grad(margin.sum(), seen, materialize_grads=True)
        gradient = gradient.nan_to_num(0, 0, 0)
        return gradient if maps is None else unwarp(gradient, maps)

    def _tinted(self, images: Tensor) -> Tensor:
        jitter = self.colour * (2 * torch.rand(len(images), 4, 1, 1, device=images.device) - 1)
        return 0.5 + (images - 0.5) * (1 + jitter[:, :1]) + 0.3 * jitter[:, 1:]
