"""What an attack maximises."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from leakgauge.attacks.gates import SoftGates
from leakgauge.data.views import Views, unwarp, warp
from leakgauge.models.network import Network

# They keep a search over latents from fitting the target's quirks.
MILD_VIEWS = Views(degrees=5, span=(0.8, 1.1), shift=0.09)


def margins(logits: Tensor, rival: float = 0.3) -> Tensor:
    """How far each logit lies above a mix of its strongest rival (with weight `rival`) and the mean logit.

    Differences of logits are the same for a model that returns log-probabilities.
    """
    first = logits.amax(-1, keepdim=True)
    is_first = torch.arange(logits.shape[-1], device=logits.device) == logits.argmax(-1, keepdim=True)
    second = logits.masked_fill(is_first, -torch.inf).amax(-1, keepdim=True)
    return logits - torch.lerp(logits.mean(-1, keepdim=True), second.where(is_first, first), rival)


def occurrence_numbers(outputs: Tensor) -> Tensor:
    """Numbers the repeats of each output: [7, 3, 7, 7] gives [0, 0, 1, 2]."""
    same = outputs[:, None] == outputs.unique()
    return (same.cumsum(0) * same).sum(1) - 1


@dataclass(frozen=True)
class Objective:
    """The score that an attack raises, measured in a fresh random view of each image."""

    score: Callable[[Tensor], Tensor] = margins  # of each output, from (n, outputs) logits
    softness: float = 0  # see SoftGates
    views: Views | None = None
    colour: float = 0  # jitter of contrast and tint

    def gradient(self, network: Network, images: Tensor, outputs: Tensor) -> Tensor:
        """The score's gradient for (n, 3, height, width) images, each of which aims at its own output."""
        maps = self.views.draw(len(images), images.device) if self.views else None
        seen = images.detach() if maps is None else self._tinted(warp(images, maps))
        with torch.enable_grad():
            seen.requires_grad_()
            with SoftGates(self.softness):
                logits = network(seen)
            score = self.score(logits).gather(1, outputs[:, None])
            if not score.requires_grad:  # the model cuts its own gradient; the retention check shows it
                return torch.zeros_like(images)
            (gradient,) = torch.autograd.grad(score.sum(), seen, materialize_grads=True)
        gradient = gradient.nan_to_num(0, 0, 0)
        return gradient if maps is None else unwarp(gradient, maps)

    def _tinted(self, images: Tensor) -> Tensor:
        jitter = self.colour * (2 * torch.rand(len(images), 4, 1, 1, device=images.device) - 1)
        return 0.5 + (images - 0.5) * (1 + jitter[:, :1]) + 0.3 * jitter[:, 1:]
