"""A faster copy of a target's network, and how many images it can take at once."""

import copy
import itertools
from collections.abc import Callable
from contextlib import ExitStack, suppress

import torch
from torch import Tensor, nn

from leakgauge.models.device import fast_dtype
from leakgauge.models.network import Network, probe_images
from leakgauge.models.target import Target

CPU_ACTIVATION_BYTES = 192 * 2**20  # larger batches are no faster


@torch.no_grad()
def accelerate(target: Target, device: torch.device) -> Network:
    """A faster copy of the network, with as many of the speed-ups as leave its logits unchanged."""
    network = _copy(target.network, device)
    if not list(network.parameters()):  # a black box
        return network
    probe = probe_images(target.preprocessing.size).to(device)
    expected = network(probe)
    scale = (expected - expected.mean(1, keepdim=True)).norm()
    changes: list[Callable[[Network], None]] = [
        lambda trial: _fold_batch_norm(trial, probe),
        lambda trial: trial.use_layout(torch.channels_last),
    ]
    if fast_dtype(device) == torch.bfloat16:
        changes.append(_use_bfloat16)
    for count in range(len(changes), 0, -1):
        for chosen in itertools.combinations(changes, count):
            with suppress(Exception):  # the user's code may not take a change
                for change in chosen:
                    change(network)
                tolerance = 0.15 if _use_bfloat16 in chosen else 0.01
                if (network(probe) - expected).norm() <= tolerance * scale:
                    return network
            network = _copy(target.network, device)
    return network


def _copy(network: Network, device: torch.device) -> Network:
    """Copies the network straight onto the device, with no second copy on the host."""
    moved = {id(p): nn.Parameter(p.to(device, copy=True), requires_grad=False) for p in network.parameters()}
    return copy.deepcopy(network, moved).to(device)


def _fold_batch_norm(network: Network, probe: Tensor) -> None:
    """Merges each batch norm into the convolution before it. Running the network finds the pairs."""
    names = {layer: name for name, layer in network.named_modules()}
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    with ExitStack() as hooks:
        for layer in names:
            if type(layer) in (nn.Conv2d, nn.BatchNorm2d):
                hook = layer.register_forward_hook(lambda ran, given, out: calls.append((ran, given[0], out)))
                hooks.enter_context(hook)
        network(probe[:1])
    made_by = {id(output): layer for layer, _, output in calls}
    for norm, inputs, _ in calls:
        if isinstance(norm, nn.BatchNorm2d) and isinstance(conv := made_by.get(id(inputs)), nn.Conv2d):
            network.set_submodule(names[conv], nn.utils.fuse_conv_bn_eval(conv, norm))
            network.set_submodule(names[norm], nn.Identity())


def _use_bfloat16(network: Network) -> None:
    network.dtype = torch.bfloat16
    network.module.to(torch.bfloat16)


def images_at_once(network: Network, target: Target, device: torch.device, more_bytes: int = 0) -> int:
    """How many images an attack can work on at once, from the memory that the backward pass needs for one."""
    probe = probe_images(target.preprocessing.size, 1).to(device).requires_grad_()
    weights = {tensor.data_ptr() for tensor in network.state_dict().values()}
    kept = {0: 16 * probe.nbytes + more_bytes}  # the attack's own copies of the image

    def record(tensor: Tensor) -> Tensor:
        if tensor.untyped_storage().data_ptr() not in weights:
            kept[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        network(probe)
    if device.type == "cuda":
        budget = torch.cuda.get_device_properties(device).total_memory // 8
    else:
        budget = CPU_ACTIVATION_BYTES
    return max(1, budget // sum(kept.values()))
