"""Random affine views, a separate one for each image. Training and attacks both use them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Views:
    degrees: float
    span: tuple[float, float]  # the share of the image's width that a view covers
    shift: float  # in half-widths
    flip: bool = False

    def draw(self, count: int, device: torch.device) -> Tensor:
        """(count, 2, 3) maps from a view's coordinates to the image's."""
        turn, zoom, side, *shifts = torch.rand(5, count, device=device)
        angle = (2 * turn - 1) * math.radians(self.degrees)
        span = self.span[0] + zoom * (self.span[1] - self.span[0])
        cos, sin = span * angle.cos(), span * angle.sin()
        mirror = torch.where(side < 0.5, -1.0, 1.0) if self.flip else 1.0
        x, y = ((2 * shift - 1) * self.shift for shift in shifts)
        return torch.stack([cos * mirror, -sin, x, sin * mirror, cos, y], 1).view(count, 2, 3)


def warp(images: Tensor, maps: Tensor, padding: str = "reflection") -> Tensor:
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def unwarp(views: Tensor, maps: Tensor) -> Tensor:
    """Lay views back over their images, with zeros where a view does not reach.

    For gradients this stands in for `warp`'s own backward pass, which is not repeatable on CUDA.
    """
    a, b, x, c, d, y = maps.flatten(1).unbind(1)
    inverse = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], 1) / (a * d - b * c)[:, None]
    return warp(views, inverse.view(-1, 2, 3), padding="zeros")


def centre_view(images: Tensor, zoom: float = 1, mirrored: bool = False) -> Tensor:
    """The middle of each image, over `zoom` of its width, at the image's own size."""
    if zoom != 1:
        scaling = torch.tensor([[zoom, 0, 0], [0, zoom, 0]], device=images.device)
        images = warp(images, scaling.expand(len(images), 2, 3))
    return images.flip(3) if mirrored else images
