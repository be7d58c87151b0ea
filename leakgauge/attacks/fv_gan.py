"""Feature visualisation through a generator (Nguyen et al. 2016): the inversion paper's main attack."""

from torch import Tensor

from leakgauge.attacks.fv import OBJECTIVE
from leakgauge.attacks.latent import Latent
from leakgauge.attacks.loop import Search, reconstruct
from leakgauge.attacks.request import Request
from leakgauge.models.target import Target


def invert(target: Target, request: Request) -> Tensor:
    prior = Latent(request, target.preprocessing.size)
    return reconstruct(target, request, prior, OBJECTIVE, Search(distance=12, momentum=0.5))
