"""Targets with other outputs to aim an attack at: an inner layer's, or random directions."""

import copy
import difflib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from leakgauge.digests import digest_of
from leakgauge.errors import InputError, first_few
from leakgauge.models.device import seeded
from leakgauge.models.network import as_tokens, probe_images
from leakgauge.models.target import Target

LAYER_PROBES = 16


def at_layer(target: Target, name: str, outputs: Sequence[int]) -> Target:
    """Each of the `outputs` becomes the mix of an inner layer's channels that raises it most."""
    layers = dict(target.network.module.named_modules())
    if not name or name not in layers:
        top_level = [path for path in layers if path and "." not in path]
        near = difflib.get_close_matches(name, layers, n=3) or top_level
        raise InputError(f"--layer {name}: {target.name} has no such layer. Try {first_few(near, 8)}.")
    nudge = torch.zeros(0)

    def nudged(_: nn.Module, inputs: Any, output: Any) -> Any:
        nonlocal nudge
        first = output[0] if isinstance(output, tuple) else output
        nudge = torch.zeros(as_tokens(first).shape[2], requires_grad=True)
        moved = first + (nudge[:, None, None] if first.ndim == 4 else nudge)
        return (moved, *output[1:]) if isinstance(output, tuple) else moved

    with torch.enable_grad(), layers[name].register_forward_hook(nudged):
        logits = target.network(probe_images(target.preprocessing.size, LAYER_PROBES)).mean(0)
        if not logits.requires_grad:
            raise InputError(f"--layer {name}: the outputs of {target.name} do not depend on that layer.")
        slopes = torch.zeros(target.outputs, len(nudge))
        for output in outputs:
            slopes[output] = torch.autograd.grad(logits[output] - logits.mean(), nudge, retain_graph=True)[0]
    network = copy.deepcopy(target.network)
    network.layer, network.layer_directions = name, slopes
    return replace(target, network=network, behaviour=digest_of(target.behaviour, name, outputs))


def with_decoys(target: Target, count: int, seed: int) -> Target | None:
    """The same features under a last layer of random directions: outputs that stand for no class.

    The directions are orthogonal to the real ones where there is room, because the features of a
    model with few classes vary along little else.
    """
    if target.network.head is None:
        return None
    weight = target.network.module.get_parameter(f"{target.network.head}.weight".lstrip(".")).flatten(1)
    with seeded(seed):
        directions = torch.randn(count, weight.shape[1])
    if weight.shape[1] > 2 * len(weight):
        directions -= directions @ torch.linalg.pinv(weight) @ weight
    network = copy.deepcopy(target.network)
    network.directions, network.read_head = directions, True
    return replace(target, network=network, outputs=count, behaviour=digest_of(target.behaviour, count, seed))
