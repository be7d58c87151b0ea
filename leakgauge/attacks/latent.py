"""A generator's latents as the parameters of an image, and the choice of where to start among them."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from leakgauge.attacks.objectives import margins, occurrence_numbers
from leakgauge.attacks.priors import ImageGradient, unit_rms
from leakgauge.attacks.request import Request
from leakgauge.data.images import Size
from leakgauge.models.batching import HalvingBatch, images_in_a_pass
from leakgauge.models.device import fast_dtype


class Latent:
    """An image prior whose parameters are a generator's latents. `realism` weighs the critic's score.

    With `relative`, both gradients are first scaled to unit size, so that nothing depends on the scale of
    the logits or of the critic. Latents stay within `bound`, or else at their usual length.
    """

    def __init__(
        self,
        request: Request,
        size: Size,
        realism: float = 0,
        relative: bool = True,
        bound: float | None = None,
    ) -> None:
        assert request.gan
        self.device, self.dtype = request.device, fast_dtype(request.device)
        self.generator, self.critic = (
            module and copy.deepcopy(module).to(self.device, self.dtype)
            for module in (request.gan.generator, request.gan.critic)
        )
        self.latents, self.size = request.gan.latents, size
        self.realism, self.relative, self.bound = realism, relative, bound
        _, _, height, width = self._draw(torch.zeros(1, self.latents, device=self.device)).shape
        self.bytes_for_an_image = 400 * height * width  # about what the backward pass keeps
        self.halving = HalvingBatch(images_in_a_pass((height, width), self.device))
        self.rows = _resizing_matrix(height, size[0]).to(self.device)
        self.columns = _resizing_matrix(width, size[1]).to(self.device)

    def start(self, count: int) -> Tensor:
        self.limit(parameters := torch.randn(count, self.latents, device=self.device))
        return parameters

    def limit(self, parameters: Tensor) -> None:
        if self.bound:
            parameters.clamp_(-self.bound, self.bound)
        else:
            parameters /= parameters.square().mean(-1, keepdim=True).sqrt().clamp_min(1)

    def render(self, parameters: Tensor) -> Tensor:
        return self.halving.over(parameters, lambda part: self._resized(self._draw(part))).clamp(0, 1)

    def direction(self, parameters: Tensor, gradient_of: ImageGradient) -> Tensor:
        with torch.enable_grad():
            drawn = self._draw(latents := parameters.detach().requires_grad_())
            images = self._resized(drawn)
            with torch.no_grad():
                wanted = gradient_of(images.detach())
            (gradient,) = torch.autograd.grad(images, drawn, wanted)
            if self.realism and self.critic:
                seen = drawn.detach().requires_grad_()
                (real,) = torch.autograd.grad(self.critic(seen.to(self.dtype)).sum(), seen)
                gradient = self._scaled(gradient) + self.realism * self._scaled(real)
            return self._scaled(torch.autograd.grad(drawn, latents, self._scaled(gradient))[0])

    def best_starts(self, ask: Callable[[Tensor], Tensor], outputs: Tensor, tries: int) -> Tensor:
        """For each image, the latent that scores best among `tries` random ones (Struppek et al. 2022).

        The first images of all outputs share one pool of latents, the second images another, and so on.
        """
        numbers, halving = occurrence_numbers(outputs), HalvingBatch(images_in_a_pass(self.size, self.device))
        starts = torch.empty(len(outputs), self.latents, device=self.device)
        for number in range(int(numbers.max()) + 1):
            pool = self.start(tries)
            scores = margins(halving.over(pool, lambda part: ask(self.render(part))))
            starts[numbers == number] = pool[scores[:, outputs[numbers == number]].argmax(0)]
        return starts

    def _scaled(self, gradient: Tensor) -> Tensor:
        return unit_rms(gradient) if self.relative else gradient

    def _draw(self, latents: Tensor) -> Tensor:
        assert self.generator
        return self.generator(latents.to(self.dtype)).contiguous()

    def _resized(self, drawn: Tensor) -> Tensor:
        return drawn.view_as(drawn) if drawn.shape[2:] == self.size else self.rows @ drawn @ self.columns.T


def _resizing_matrix(own: int, wanted: int) -> Tensor:
    """Bilinear resizing as a (wanted, own) matrix. Unlike `interpolate`'s, its gradient repeats on CUDA."""
    return F.interpolate(torch.eye(own)[None, None], (wanted, own), mode="bilinear", antialias=True)[0, 0]
