"""BREP-MI (Kahla et al. 2022): moves a latent away from its class's boundary, by labels on a sphere."""

from torch import Tensor

from leakgauge.attacks.oracle import Oracle
from leakgauge.attacks.probing import search
from leakgauge.attacks.request import Request


def _repel(answers: Tensor, outputs: Tensor, radii: Tensor) -> tuple[Tensor, Tensor]:
    """Rates a probe 1 if it has the class's label. A sphere grows unless about half of its probes do."""
    inside = (answers.argmax(2) == outputs[:, None]).float()
    share = inside.mean(1)
    growth = 1.3 ** (2 * share - 1).where(share > 0, 1)
    return inside, (radii * growth).clamp(0.2, 3)


def invert(oracle: Oracle, request: Request) -> Tensor:
    return search(oracle, request, _repel, radius=0.6, distance=5)
