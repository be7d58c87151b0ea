"""The optimisation loop that every gradient attack shares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from leakgauge.attacks.accelerate import accelerate, images_at_once
from leakgauge.attacks.objectives import Margin
from leakgauge.attacks.priors import Prior
from leakgauge.attacks.replay import Replayed
from leakgauge.models.device import seeded
from leakgauge.models.target import Network, Target
from leakgauge.progress import track


@dataclass(frozen=True)
class Search:
    steps: int
    distance: float  # the step size times the number of steps
    momentum: float

    def rate(self, step: int) -> float:
        """Level for the first half, then falling to zero."""
        return self.distance / self.steps * min(1, 2 * (1 - step / self.steps))


@torch.no_grad()
def reconstruct(
    target: Target,
    outputs: Sequence[int],
    prior: Prior,
    objective: Margin,
    search: Search,
    seed: int,
    device: torch.device,
) -> Tensor:
    """One image for each entry of `outputs`, on the CPU. Only a batch that fits is worked on at a time."""
    with seeded(seed, device):
        network = accelerate(target, device)
        parts = math.ceil(len(outputs) / images_at_once(network, target, device))
        batches = torch.tensor(outputs, device=device).tensor_split(parts)
        return torch.cat(
            [_ascend(network, batch, prior, objective, search).cpu() for batch in track(batches, "Inverting")]
        )


def _ascend(network: Network, outputs: Tensor, prior: Prior, objective: Margin, search: Search) -> Tensor:
    parameters = prior.start(len(outputs)).to(outputs.device)
    velocity = torch.zeros_like(parameters)

    def steer() -> None:
        images = prior.render(parameters)
        velocity.lerp_(
            prior.direction(images, objective.gradient(network, images, outputs)), 1 - search.momentum
        )

    repeated = Replayed(steer) if outputs.is_cuda else steer
    for step in track(range(search.steps), "Steps"):
        repeated()
        prior.limit(parameters.add_(velocity, alpha=search.rate(step)))
    return prior.render(parameters)
