"""A DCGAN's two networks (Radford et al. 2016), and the interface that attacks see."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn

LATENTS = 100
WIDTH = 48  # channels next to the image; they double with each halving of the side


@dataclass(frozen=True)
class Gan:
    generator: nn.Module  # (n, latents) standard normal values to (n, 3, height, width), from 0 to 1
    latents: int
    critic: nn.Module | None = None  # such images to (n,) scores, higher for more real ones
    digest: str = ""  # of the weights


class Generator(nn.Module):
    """`channels` runs from the latents to the image. Its weights are named as most published DCGANs' are."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for place, (inputs, outputs) in enumerate(itertools.pairwise(channels)):
            stride, padding = (2, 1) if place else (1, 0)
            layers += [nn.ConvTranspose2d(inputs, outputs, 4, stride, padding, bias=False)]
            layers += [nn.BatchNorm2d(outputs), nn.ReLU()]
        self.main = nn.Sequential(*layers[:-2])

    def forward(self, latents: Tensor) -> Tensor:
        # From a single pixel, the first layer is a matrix product, which is several times faster as one.
        first = self.main.get_parameter("0.weight")
        planes = (latents @ first.flatten(1)).view(len(latents), -1, 4, 4)
        planes = self.main[1:](planes.contiguous(memory_format=torch.channels_last))
        return (planes.float().tanh().expand(-1, 3, -1, -1) + 1) / 2


class Critic(nn.Module):
    """Scores how real an image looks. It has no batch norm, which a gradient penalty does not allow."""

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise(channels):
            layers += [nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2)]
        self.main = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * channels[-1], 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.main((2 * images - 1).contiguous(memory_format=torch.channels_last))[:, 0].float()


def new_gan(side: int) -> nn.ModuleDict:
    """An untrained generator and critic, for images of 32, 64 or 128 pixels on a side."""
    channels = [3, *(WIDTH * 2**level for level in range(side.bit_length() - 3))]
    pair = nn.ModuleDict({"generator": Generator([LATENTS, *channels[::-1]]), "critic": Critic(channels)})
    for layer in pair.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, 0, 0.02)
    return pair
