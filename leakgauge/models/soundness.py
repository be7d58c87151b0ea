"""Checks for behaviour that would mislead an audit: random answers, dead gradients, built-in scaling."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from leakgauge.data.images import Size
from leakgauge.models.device import seeded
from leakgauge.models.network import probe_images
from leakgauge.models.target import Target


def is_random(target: Target) -> bool:
    """Whether it answers the same images differently, as with dropout that is always on or added noise."""
    with torch.no_grad(), seeded(0):
        first, second = (target.network(probe_images(target.preprocessing.size)) for _ in range(2))
    return bool((first - second).abs().max() > 1e-3 * first.std() + 1e-6)


def has_gradient(target: Target) -> bool:
    images = probe_images(target.preprocessing.size, 2).requires_grad_()
    with torch.enable_grad(), seeded(0):
        logits = target.network(images)
        try:
            (gradient,) = torch.autograd.grad(logits.log_softmax(1).amin(1).sum(), images)
        except RuntimeError:  # it was cut, or a step has none
            return False
    return bool(gradient.nan_to_num(0, 0, 0).any())


class _Reached(Exception):
    """Stops a forward pass at the first layer with weights, and carries that layer's input."""


def own_scaling(module: nn.Module, channels: int, size: Size) -> float | None:
    """The factor by which a module scales its input before its first weights, if it normalises it itself."""

    def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _Reached(inputs[0])

    kinds = nn.Conv2d | nn.Linear | nn.BatchNorm2d | nn.InstanceNorm2d | nn.LayerNorm | nn.GroupNorm
    try:
        with torch.no_grad(), ExitStack() as hooks:
            for layer in module.modules():
                if isinstance(layer, kinds):
                    hooks.enter_context(layer.register_forward_pre_hook(stop))
            module(torch.arange(3.0).view(3, 1, 1, 1).expand(3, channels, *size).contiguous())
    except _Reached as reached:
        return _scale_of(reached.args[0].float())
    except Exception:  # `make_target` will say what is wrong with the module
        return None
    return None


def _scale_of(images: Tensor) -> float | None:
    """`images` are what became of three plain images with the values 0, 1 and 2."""
    if len(images) != 3:
        return None
    zero, one, two = images.flatten(1).median(1).values.tolist()
    scale = one - zero
    is_linear = abs(two - 2 * one + zero) < 0.01 * abs(scale)
    is_changed = abs(zero) + abs(one - 1) > 0.01
    # Normalising widens pixels, or brings them down from 255. Inception's own adjustment does neither.
    return scale if is_linear and is_changed and not 0.1 < scale < 0.99 else None
