"""Generative model inversion (Zhang et al. 2020): latents that the critic and the target both accept."""

from dataclasses import replace

import torch
from torch import Tensor

from leakgauge.attacks.latent import Latent
from leakgauge.attacks.loop import Search, reconstruct
from leakgauge.attacks.objectives import MILD_VIEWS, Objective
from leakgauge.attacks.request import Request
from leakgauge.data.views import warp
from leakgauge.models.accelerate import accelerate
from leakgauge.models.network import Network
from leakgauge.models.target import Target

TRIES = 100
RATE, MOMENTUM, IDENTITY = 0.02, 0.9, 100
BATCH = 64  # the published loss is a mean over a batch, which scales each image's step
ROUNDS = 3
SCORED_VIEWS = 8
CROSS_ENTROPY = Objective(lambda logits: logits.log_softmax(1))


def invert(target: Target, request: Request) -> Tensor:
    """The quick form of GMI. It raises a margin in random views, from the best of many random starts."""
    prior = Latent(request, target.preprocessing.size, realism=0.1)
    objective = Objective(softness=0.28, views=MILD_VIEWS)
    return reconstruct(target, request, prior, objective, Search(distance=12, momentum=0.5, tries=TRIES))


def invert_as_published(target: Target, request: Request, keep_over: float) -> Tensor:
    """SGD on −D(G(z)) + 100 × cross-entropy. An image that scores `keep_over` or less starts again.

    After three rounds its best attempt stays, because every class needs as many images as the others.
    """
    prior = Latent(request, target.preprocessing.size, realism=1 / IDENTITY, relative=False, bound=1)
    step = RATE * IDENTITY / BATCH / (1 - MOMENTUM)
    search = Search(step * request.steps, MOMENTUM, slows=False)
    network, outputs = accelerate(target, request.device), torch.tensor(request.outputs)
    images, scores = torch.empty(len(outputs), 3, *prior.size), torch.full((len(outputs),), -1.0)
    for _ in range(ROUNDS):
        rows = (scores <= keep_over).nonzero()[:, 0]
        if not len(rows):
            break
        again = replace(request, outputs=outputs[rows].tolist())
        made = reconstruct(target, again, prior, CROSS_ENTROPY, search)
        scored = _score(network, made.to(request.device), outputs[rows])
        better = scored > scores[rows]
        images[rows[better]], scores[rows[better]] = made[better], scored[better]
    return images


@torch.no_grad()
def _score(network: Network, images: Tensor, outputs: Tensor) -> Tensor:
    """The target's mean probability for the class, over random views."""
    views = (warp(images, MILD_VIEWS.draw(len(images), images.device)) for _ in range(SCORED_VIEWS))
    chances = torch.stack([network(view).softmax(1) for view in views]).mean(0).cpu()
    return chances.gather(1, outputs[:, None])[:, 0]
