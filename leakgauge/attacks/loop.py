"""The optimisation loop that every gradient attack shares."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from leakgauge.attacks.latent import Latent
from leakgauge.attacks.objectives import Objective
from leakgauge.attacks.priors import Prior
from leakgauge.attacks.replay import GraphedStep
from leakgauge.attacks.request import Request
from leakgauge.models.accelerate import accelerate, images_at_once
from leakgauge.models.batching import in_batches
from leakgauge.models.target import Target
from leakgauge.progress import track


@dataclass(frozen=True)
class Search:
    distance: float  # the step size times the number of steps
    momentum: float
    slows: bool = True  # level for the first half, then falling to zero
    tries: int = 1  # random latents among which each start is chosen

    def rates(self, steps: int) -> list[float]:
        rate = self.distance / steps
        return [rate * min(1, 2 - 2 * n / steps) if self.slows else rate for n in range(steps)]


@torch.no_grad()
def reconstruct(
    target: Target, request: Request, prior: Prior, objective: Objective, search: Search
) -> Tensor:
    """Optimises one image for each of the request's outputs, in batches. Returns them on the CPU."""
    device, count = request.device, len(request.outputs)
    network, outputs = accelerate(target, device), torch.tensor(request.outputs, device=device)
    parts = math.ceil(count / images_at_once(network, target, device, prior.bytes_for_an_image))
    if isinstance(prior, Latent) and search.tries > 1:
        starts = prior.best_starts(network, outputs, search.tries)
    else:
        starts = prior.start(count).to(device)

    def ascend(rows: slice) -> Tensor:
        """Gradient ascent with momentum, on one batch."""
        parameters = starts[rows].clone()
        velocity = torch.zeros_like(parameters)
        gradient = partial(objective.gradient, network, outputs=outputs[rows])

        def steer() -> None:
            velocity.lerp_(prior.direction(parameters, gradient), 1 - search.momentum)

        repeated = GraphedStep(steer) if outputs.is_cuda else steer
        for rate in track(search.rates(request.steps), "Steps"):
            repeated()
            prior.limit(parameters.add_(velocity, alpha=rate))
        return prior.render(parameters).cpu()

    return torch.cat(in_batches(count, math.ceil(count / parts), "Inverting", ascend))
