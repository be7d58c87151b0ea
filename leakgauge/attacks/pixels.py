"""Plain gradient ascent on pixels. It finds adversarial noise, and serves as a weak control."""

from functools import partial

from torch import Tensor

from leakgauge.attacks.loop import Search, reconstruct
from leakgauge.attacks.objectives import Objective, margins
from leakgauge.attacks.priors import Pixels
from leakgauge.attacks.request import Request
from leakgauge.models.target import Target


def invert(target: Target, request: Request) -> Tensor:
    prior = Pixels(target.preprocessing.size)
    objective = Objective(partial(margins, rival=0))
    return reconstruct(target, request, prior, objective, Search(distance=1, momentum=0))
