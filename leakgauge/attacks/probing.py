"""The loop of the attacks that have no gradient: try latents all around, and move toward the better ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from leakgauge.attacks.latent import Latent
from leakgauge.attacks.objectives import MILD_VIEWS
from leakgauge.attacks.oracle import Oracle
from leakgauge.attacks.priors import unit_rms
from leakgauge.attacks.request import Request
from leakgauge.data.views import warp
from leakgauge.progress import track

PROBES = 32  # queries for each image in a step
# Takes (n, probes, outputs) answers, the outputs and the (n,) radii. Gives the probes' ratings and new radii.
Rule = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


@torch.no_grad()
def search(oracle: Oracle, request: Request, rule: Rule, radius: float, distance: float) -> Tensor:
    """Searches a generator's latents by queries alone. A sixth of the queries go to choosing a start.

    Probes come in opposite pairs, and an image's probes share a view, so only their latents differ.
    """
    prior, outputs = Latent(request, oracle.size), torch.tensor(request.outputs, device=request.device)
    tries = max(1, request.steps // 6)
    latents, steps = prior.best_starts(oracle.ask, outputs, tries), (request.steps - tries) // PROBES
    radii = torch.full((len(outputs),), radius, device=request.device)
    for step in track(range(steps), "Querying"):
        offsets = torch.randn(len(outputs), PROBES // 2, prior.latents, device=request.device)
        offsets = torch.cat([offsets, -offsets], 1)
        probes = latents[:, None] + radii[:, None, None] * offsets
        prior.limit(probes)
        views = MILD_VIEWS.draw(len(outputs), request.device)
        answers = [
            oracle.ask(warp(prior.render(part.flatten(0, 1)), view.repeat_interleave(PROBES, 0)))
            for part, view in zip(probes.split(8), views.split(8), strict=True)
        ]
        ratings, radii = rule(torch.cat(answers).unflatten(0, (-1, PROBES)), outputs, radii)
        pull = ((ratings - ratings.mean(1, keepdim=True))[..., None] * offsets).sum(1)
        prior.limit(latents.add_(unit_rms(pull), alpha=distance / steps * (1.5 - step / steps)))
    return prior.render(latents)
