"""Gradients that pass through a ReLU by degrees.

A ReLU's true gradient is all or nothing, which makes the image's gradient noisy and blind to features
that are nearly present. A sigmoid in its place, on the way back only, gives clearer pictures in fewer
steps. The target's outputs do not change.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

RELUS = {F.relu, torch.relu, Tensor.relu}


def _deviation(inputs: Tensor) -> Tensor:
    """The standard deviation of each image's activations. Two plain reductions are faster than `std`."""
    rest, count = list(range(1, inputs.ndim)), inputs[0].numel()
    square = torch.linalg.vector_norm(inputs, dim=rest, keepdim=True).float().square() / count
    mean = inputs.sum(rest, keepdim=True).float() / count
    return torch.maximum(square - mean.square(), 0.01 * square + 1e-30).sqrt()


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, softness: float, top: float | None, inplace: bool) -> Tensor:
        # The gate's width follows each image's own activations, so no layer needs calibrating.
        ctx.save_for_backward((inputs * (1 / (softness * _deviation(inputs))).to(inputs.dtype)).sigmoid_())
        if not inplace:
            return inputs.clamp(0, top)
        ctx.mark_dirty(inputs)
        return inputs.clamp_(0, top)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return gradient * ctx.saved_tensors[0], None, None, None


class SoftGates(TorchFunctionMode):
    """Catches ReLU and ReLU6 however a model calls them. `softness` is relative to the activations."""

    def __init__(self, softness: float) -> None:
        super().__init__()
        self.softness = softness

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        limits = args[1:3] or (kwargs.get("min_val"), kwargs.get("max_val"))
        relu6 = func is F.relu6 or (func is F.hardtanh and limits == (0, 6))
        if self.softness and (func in RELUS or relu6) and args and args[0].requires_grad and args[0].ndim > 1:
            return _SoftRelu.apply(args[0], self.softness, 6 if relu6 else None, kwargs.get("inplace", False))
        return func(*args, **kwargs)
