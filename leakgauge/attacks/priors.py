"""Image priors: how parameters make an image, and which changes to them look natural."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from leakgauge.data.images import Size
from leakgauge.models.target import Preprocessing

# Brightness, red against blue, and green against both, at their strengths in ImageNet (Olah et al. 2017).
COLOURS = torch.tensor([[0.26, 0.09, 0.02], [0.27, 0.0, -0.05], [0.27, -0.09, 0.03]]) / 0.462


class Prior(Protocol):
    def start(self, count: int) -> Tensor:
        """Random parameters for that many images."""

    def render(self, parameters: Tensor) -> Tensor:
        """(n, 3, height, width), from 0 to 1."""

    def direction(self, parameters: Tensor, images: Tensor, gradient: Tensor) -> Tensor:
        """Where to move the parameters, given the objective's `gradient` for the images."""


def unit(tensor: Tensor) -> Tensor:
    """Each image scaled to a root mean square of 1."""
    tensor = tensor / tensor.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-37)  # squares could underflow
    return tensor * tensor.square().mean((1, 2, 3), keepdim=True).clamp_min(1e-12).rsqrt()


class Pixels:
    def __init__(self, size: Size) -> None:
        self.size = size

    def start(self, count: int) -> Tensor:
        return 0.5 + 0.01 * torch.randn(count, 3, *self.size)

    def render(self, parameters: Tensor) -> Tensor:
        return parameters.clamp(0, 1)

    def direction(self, parameters: Tensor, images: Tensor, gradient: Tensor) -> Tensor:
        return unit(gradient)


class Fourier:
    """Changes with the spectrum and colours of photographs, behind a sigmoid.

    Amplitude falls as frequency ** -decay. `smoothness` (total variation) and `greyness` pull against
    a gradient of unit size, so they do not depend on the scale of the target's logits.
    """

    def __init__(
        self,
        preprocessing: Preprocessing,
        decay: float,
        smoothness: float,
        greyness: float,
        saturation: float,
        device: torch.device,
    ) -> None:
        self.size, self.smoothness, self.greyness = preprocessing.size, smoothness, greyness
        height, width = self.size
        frequency = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
        frequency = frequency.clamp_min(1 / max(self.size))
        amplitude = frequency**-decay
        self.amplitude = (amplitude * (1 / frequency).norm() / amplitude.norm() / 4).to(device)
        colours = COLOURS * torch.tensor([1, saturation, saturation])
        self.colours = (colours if preprocessing.channels == 3 else torch.full((3, 1), 3**-0.5)).to(device)

    def start(self, count: int) -> Tensor:
        return self._filtered(0.014 * torch.randn(count, self.colours.shape[1], *self.size).to(self.colours))

    def render(self, parameters: Tensor) -> Tensor:
        return torch.einsum("rc,nchw->nrhw", self.colours, parameters).sigmoid()

    def direction(self, parameters: Tensor, images: Tensor, gradient: Tensor) -> Tensor:
        pull = unit(gradient) - self.smoothness * unit(_roughness(images)) - self.greyness * (images - 0.5)
        pull = torch.einsum("rc,nrhw->nchw", self.colours, pull * images * (1 - images))
        return self._filtered(unit(pull))

    def _filtered(self, planes: Tensor) -> Tensor:
        return torch.fft.irfft2(torch.fft.rfft2(planes) * self.amplitude, s=self.size)


def _roughness(images: Tensor) -> Tensor:
    """The gradient of total variation."""
    down, across = images.diff(dim=2).sign(), images.diff(dim=3).sign()
    return -F.pad(down, (0, 0, 1, 1)).diff(dim=2) - F.pad(across, (1, 1)).diff(dim=3)
