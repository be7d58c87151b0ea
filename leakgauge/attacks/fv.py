"""Feature visualisation (Olah et al. 2017): the image that an output responds to most, in many views.

One set of values serves every target, because each is relative to the size of the image, of the
gradient or of the activations.
"""

from torch import Tensor

from leakgauge.attacks.loop import Search, reconstruct
from leakgauge.attacks.objectives import Objective
from leakgauge.attacks.priors import Fourier
from leakgauge.attacks.request import Request
from leakgauge.data.views import Views
from leakgauge.models.target import Target

# No flips: they gain nothing on photographs, and are wrong for digits and text.
OBJECTIVE = Objective(softness=0.28, views=Views(degrees=5, span=(0.7, 1.25), shift=0.09), colour=0.3)


def invert(target: Target, request: Request) -> Tensor:
    prior = Fourier(target.preprocessing, request.device, decay=1.2, smoothness=0.33, contrast=2.5)
    return reconstruct(target, request, prior, OBJECTIVE, Search(distance=22, momentum=0.3))
