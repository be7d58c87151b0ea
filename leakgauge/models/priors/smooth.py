"""A generator that has learned nothing, for an attacker with no images."""

import torch
from torch import Tensor, nn

from leakgauge.data.colours import COLOURS
from leakgauge.models.checkpoints.reading import weights_digest
from leakgauge.models.priors.networks import Gan

SIDE = 32
# Brightness has waves down to about 6 of the 32 pixels, and colour to 20.
FREQUENCIES = (11, 4, 4)


class Waves(nn.Module):
    """Each latent is the weight of one cosine, and finer ones weigh less, as in photographs."""

    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        pixels, waves = (torch.arange(SIDE) + 0.5) / SIDE, []
        for colour, count in zip(COLOURS.T, FREQUENCIES, strict=True):
            orders = torch.arange(count).float()
            cosines = (torch.pi * orders[:, None] * pixels).cos()
            strength = 1 / torch.hypot(orders[:, None], orders).clamp_min(3)
            tint = colour / COLOURS[:, 0].norm()
            planes = torch.einsum("uv,uy,vx,c->uvcyx", strength, cosines, cosines, tint)
            waves.append(planes.flatten(0, 1))
        self.register_buffer("basis", 1.5 * torch.cat(waves))

    def forward(self, latents: Tensor) -> Tensor:
        return (latents @ self.basis.flatten(1)).float().view(-1, 3, SIDE, SIDE).sigmoid()


def smooth_gan() -> Gan:
    waves = Waves()
    return Gan(waves, len(waves.basis), digest=weights_digest(waves))
