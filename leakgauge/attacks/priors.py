"""Image priors: how parameters make an image, and which changes to them look natural."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from leakgauge.data.colours import COLOURS
from leakgauge.data.images import Size
from leakgauge.models.preprocessing import Preprocessing

ImageGradient = Callable[[Tensor], Tensor]  # from images to the objective's gradient for them
LONGEST_WAVE = 48  # pixels; boosting longer waves further would starve a large image of detail


class Prior(Protocol):
    bytes_for_an_image: int  # that its own backward pass keeps

    def start(self, count: int) -> Tensor:
        """Random parameters for that many images."""

    def limit(self, parameters: Tensor) -> None:
        """Bring parameters back into their range, in place."""

    def render(self, parameters: Tensor) -> Tensor:
        """(n, 3, height, width), from 0 to 1."""

    def direction(self, parameters: Tensor, gradient_of: ImageGradient) -> Tensor:
        """Where to move the parameters."""


def _rms(tensor: Tensor) -> Tensor:
    return tensor.square().mean(tuple(range(1, tensor.ndim)), keepdim=True).clamp_min(1e-12).sqrt()


def unit_rms(tensor: Tensor) -> Tensor:
    """Each image or latent scaled to a root mean square of 1."""
    largest = tensor.abs().amax(tuple(range(1, tensor.ndim)), keepdim=True)
    tensor = tensor / largest.clamp_min(1e-37)  # squares could underflow
    return tensor / _rms(tensor)


class Pixels:
    bytes_for_an_image = 0

    def __init__(self, size: Size) -> None:
        self.size = size

    def start(self, count: int) -> Tensor:
        return 0.5 + 0.01 * torch.randn(count, 3, *self.size)

    def limit(self, parameters: Tensor) -> None:
        parameters.clamp_(0, 1)

    def render(self, parameters: Tensor) -> Tensor:
        return parameters

    def direction(self, parameters: Tensor, gradient_of: ImageGradient) -> Tensor:
        return unit_rms(gradient_of(parameters))


class Fourier:
    """An image prior whose steps have the spectrum and colours of photographs. A sigmoid gives the pixels.

    Amplitude falls as frequency ** -decay. `smoothness` (total variation) pulls against a gradient of
    unit size, so it does not depend on the scale of the target's logits. `contrast` bounds the
    parameters' root mean square.
    """

    bytes_for_an_image = 0

    def __init__(
        self,
        preprocessing: Preprocessing,
        device: torch.device,
        decay: float,
        smoothness: float,
        contrast: float,
    ) -> None:
        self.size, self.smoothness, self.contrast = preprocessing.size, smoothness, contrast
        height, width = self.size
        frequency = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
        frequency = frequency.clamp_min(1 / min(max(self.size), LONGEST_WAVE))
        amplitude = frequency**-decay
        self.amplitude = (amplitude * (1 / frequency).norm() / amplitude.norm() / 4).to(device)
        self.colours = (COLOURS if preprocessing.channels == 3 else torch.full((3, 1), 0.6)).to(device)

    def start(self, count: int) -> Tensor:
        noise = torch.randn(count, self.colours.shape[1], *self.size, device=self.colours.device)
        return self._filtered(0.014 * noise)

    def limit(self, parameters: Tensor) -> None:
        parameters *= (self.contrast / _rms(parameters)).clamp_max(1)

    def render(self, parameters: Tensor) -> Tensor:
        return torch.einsum("rc,nchw->nrhw", self.colours, parameters).sigmoid()

    def direction(self, parameters: Tensor, gradient_of: ImageGradient) -> Tensor:
        images = self.render(parameters)
        # Smoothing bypasses the sigmoid's slope, or it would flatten the image by saturating it.
        wanted, rough = (
            unit_rms(torch.einsum("rc,nrhw->nchw", self.colours, part))
            for part in (unit_rms(gradient_of(images)) * images * (1 - images), _roughness(images))
        )
        return self._filtered(unit_rms(wanted - self.smoothness * rough))

    def _filtered(self, planes: Tensor) -> Tensor:
        return torch.fft.irfft2(torch.fft.rfft2(planes) * self.amplitude, s=self.size)


def _roughness(images: Tensor) -> Tensor:
    """The gradient of total variation."""
    down, across = images.diff(dim=2).sign(), images.diff(dim=3).sign()
    return -F.pad(down, (0, 0, 1, 1)).diff(dim=2) - F.pad(across, (1, 1)).diff(dim=3)
