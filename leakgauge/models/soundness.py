"""Looks at how a network behaves, for what would mislead an audit."""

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
    pass


def own_scaling(module: nn.Module, channels: int, size: Size) -> float | None:
    """By how much a module scales its input before its first weights, where it changes the input at all."""

    def reached(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        raise _Reached(inputs[0])

    kinds = nn.Conv2d | nn.Linear | nn.BatchNorm2d | nn.InstanceNorm2d | nn.LayerNorm | nn.GroupNorm
    hooks = [
        layer.register_forward_pre_hook(reached) for layer in module.modules() if isinstance(layer, kinds)
    ]
    try:
        with torch.no_grad():
            module(torch.arange(3.0).view(3, 1, 1, 1).expand(3, channels, *size).contiguous())
    except _Reached as arrival:
        levels = arrival.args[0].float()
        zero, one, two = levels.flatten(1).median(1).values.tolist() if len(levels) == 3 else (0, 1, 2)
        is_linear = abs(two - 2 * one + zero) < 0.01 * abs(one - zero)
        # Normalising widens pixels, or brings them down from 255. Inception's own adjustment does neither.
        return (
            one - zero
            if is_linear and abs(zero) + abs(one - 1) > 0.01 and not 0.1 < one - zero < 0.99
            else None
        )
    except Exception:  # making the target says what is wrong with it
        return None
    finally:
        for hook in hooks:
            hook.remove()
    return None
