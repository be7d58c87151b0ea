"""Reads what makes up one image's gradient at a layer, without ever forming that gradient.

A linear or convolutional layer is applied at many positions of an image. The gradient of its weights is the
sum, over positions, of the gradient at its output times its input.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

Layer = nn.Linear | nn.Conv2d


class Signal(NamedTuple):
    """One call of a layer on a batch of images."""

    layer: Layer
    inputs: Tensor
    gradients: Tensor  # at its output
    images: int

    def _by_image(self, values: Tensor) -> Tensor:
        """(images, positions, outputs), from a tensor that is laid out as the layer's output is."""
        if isinstance(self.layer, nn.Conv2d):
            values = values.movedim(1, -1)
        elif values.ndim == 3 and values.shape[0] != self.images == values.shape[1]:
            values = values.transpose(0, 1)  # some transformers put the positions first
        return values.reshape(self.images, -1, values.shape[-1])

    def _sum_by_image(self, values: Tensor) -> Tensor:
        return self._by_image(values).sum(2).float().sum(1)

    def gradient_lengths(self) -> Tensor:
        return self._sum_by_image(self.gradients.square()).sqrt().clamp_min(1e-30)

    def input_rows(self) -> Tensor:
        """(positions, inputs) for all the images. A convolution's input is a patch."""
        layer, inputs = self.layer, self.inputs.float()
        if isinstance(layer, nn.Linear):
            return inputs.flatten(0, -2)
        padding = layer.kernel_size[0] // 2 if isinstance(layer.padding, str) else layer.padding
        patches = nn.functional.unfold(inputs, layer.kernel_size, layer.dilation, padding, layer.stride)
        return patches.mT.flatten(0, 1)

    def gradient_rows(self) -> Tensor:
        """(positions, outputs), with each image's gradients scaled to unit length."""
        return (self._by_image(self.gradients) / self.gradient_lengths()[:, None, None]).flatten(0, 1)

    def along(self, directions: list[Layer]) -> Tensor:
        """(images, directions): each image's scaled gradient times the weights of copies of the layer."""
        dtype = self.gradients.dtype
        inputs = self.inputs.to(dtype)
        products = (direction.to(dtype).forward(inputs).mul_(self.gradients) for direction in directions)
        totals = torch.stack([self._sum_by_image(each) for each in products], 1)
        return totals / self.gradient_lengths()[:, None]


def watch(
    layers: Mapping[str, Layer],
    margins: Callable[[], Tensor],
    visit: Callable[[str, Signal], object],
) -> Tensor:
    """Runs `margins`, which gives a number for each image, forward and back. Gives those numbers.

    `visit` sees each call of each layer, the last first. The backward pass stops at the first of the layers.
    """
    anchor = torch.zeros((), device=next(iter(layers.values())).weight.device, requires_grad=True)

    def on_backward(name: str, inputs: Tensor, gradients: Tensor) -> None:
        # A layer that runs on a table of positions, and not on the images, says nothing about any one.
        positions = gradients.numel() // len(layers[name].weight)
        if positions % len(found) == 0:
            visit(name, Signal(layers[name], inputs, gradients, len(found)))

    def on_forward(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        output = output + anchor  # so it gets a gradient, although all the weights are frozen
        if output.requires_grad:
            # A hook that stayed would tie the graph to itself, and keep each batch's inputs for ever.
            hooks.enter_context(output.register_hook(partial(on_backward, name, inputs[0].detach())))
        return output

    with ExitStack() as hooks, torch.enable_grad():
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(on_forward, name)))
        found = margins()
        if found.requires_grad:
            torch.autograd.grad(found.sum(), anchor, allow_unused=True)
    return found.detach()
