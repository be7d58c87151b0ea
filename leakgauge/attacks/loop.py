"""The optimisation loop that every gradient attack shares."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from leakgauge.attacks.accelerate import accelerate, images_at_once
from leakgauge.attacks.latent import Latent
from leakgauge.attacks.objectives import Objective
from leakgauge.attacks.priors import Prior
from leakgauge.attacks.replay import Replayed
from leakgauge.attacks.request import Request
from leakgauge.models.target import Network, Target
from leakgauge.progress import track


@dataclass(frozen=True)
class Search:
    distance: float  # the step size times the number of steps
    momentum: float
    slows: bool = True  # level for the first half, then falling to zero
    tries: int = 1  # random latents among which each start is chosen

    def rates(self, steps: int) -> list[float]:
        return [
            self.distance / steps * (min(1, 2 - 2 * n / steps) if self.slows else 1) for n in range(steps)
        ]


@torch.no_grad()
def reconstruct(
    target: Target, request: Request, prior: Prior, objective: Objective, search: Search
) -> Tensor:
    """One image for each output, on the CPU. Only a batch that fits is worked on at a time."""
    network, outputs = (
        accelerate(target, request.device),
        torch.tensor(request.outputs, device=request.device),
    )
    drawn = prior.bytes_for_an_image if isinstance(prior, Latent) else 0
    parts = math.ceil(len(outputs) / images_at_once(network, target, request.device, drawn))
    if isinstance(prior, Latent) and search.tries > 1:
        starts = prior.best_starts(network, outputs, search.tries)
    else:
        starts = prior.start(len(outputs)).to(request.device)
    batches = list(zip(starts.tensor_split(parts), outputs.tensor_split(parts), strict=True))
    return torch.cat(
        [
            _ascend(network, *batch, prior, objective, search, request.steps).cpu()
            for batch in track(batches, "Inverting")
        ]
    )


def _ascend(
    network: Network,
    parameters: Tensor,
    outputs: Tensor,
    prior: Prior,
    objective: Objective,
    search: Search,
    steps: int,
) -> Tensor:
    velocity = torch.zeros_like(parameters)

    def steer() -> None:
        direction = prior.direction(parameters, lambda images: objective.gradient(network, images, outputs))
        velocity.lerp_(direction, 1 - search.momentum)

    repeated = Replayed(steer) if outputs.is_cuda else steer
    for rate in track(search.rates(steps), "Steps"):
        repeated()
        prior.limit(parameters.add_(velocity, alpha=rate))
    return prior.render(parameters)
