"""A search over latents by scores alone: an evolution strategy, after Mirror (An et al. 2022)."""

from torch import Tensor

from leakgauge.attacks.objectives import margins
from leakgauge.attacks.oracle import Oracle
from leakgauge.attacks.probing import search
from leakgauge.attacks.request import Request


def _by_rank(answers: Tensor, outputs: Tensor, radii: Tensor) -> tuple[Tensor, Tensor]:
    """Rates each probe by how many of the others it beats. The radii stay as they are."""
    own = margins(answers).take_along_dim(outputs[:, None, None], 2)[..., 0]
    return (own[:, :, None] > own[:, None, :]).sum(2).float(), radii


def invert(oracle: Oracle, request: Request) -> Tensor:
    return search(oracle, request, _by_rank, radius=0.4, distance=6)
