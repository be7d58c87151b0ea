"""Runs a frozen transformer's linear layers in 8 bits, on processors that have no bfloat16.

Plain 8-bit rounding ruins these models, because a few channels and tokens are far larger than the rest. So a
Hadamard rotation first spreads each channel over 64 (Ashkboos et al. 2024), and each token has its own scale.
"""

from functools import cache

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

BLOCK = 64
WEIGHT_LEVELS = 63  # with one more bit, AVX2's sums of two products would saturate


@cache
def _rotation() -> Tensor:
    return torch.tensor(hadamard(BLOCK), dtype=torch.float32) / BLOCK**0.5


def _rotated(rows: Tensor) -> Tensor:
    """Rotating both the weights and the inputs leaves their product as it was."""
    return (rows.reshape(-1, BLOCK) @ _rotation()).view(-1, rows.shape[-1])


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_min(1e-12)


class Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        steps = _largest(weight := _rotated(layer.weight.detach())) / WEIGHT_LEVELS
        self.packed = torch.ops.onednn.qlinear_prepack((weight / steps).round().to(torch.int8), None)
        self.steps, self.zeros = steps[:, 0], torch.zeros(len(weight), dtype=torch.long)
        self.bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        steps = _largest(rows := _rotated(inputs)) / 127
        levels = torch.addcmul(torch.tensor(128.5), rows, 1 / steps, out=rows).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 128, self.packed, self.steps, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, sums, steps, out=sums).view(*inputs.shape[:-1], -1)


def use_int8(layers: nn.Module) -> None:
    """Swaps the linear layers for 8-bit ones, in place, if they would run in float32 on an x86 CPU."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return
    for name, layer in list(layers.named_modules()):
        fits = type(layer) is nn.Linear and layer.in_features % BLOCK == 0
        if fits and layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            layers.set_submodule(name, Int8Linear(layer))
