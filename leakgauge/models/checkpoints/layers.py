"""Changes a library's network as fine-tuning scripts do, so that it fits the weights that they saved."""

import math
import re

from torch import nn

from leakgauge.limits import MAX_OUTPUTS, check_limit
from leakgauge.models.checkpoints.state_dicts import Weights, under_prefix


def fit_layers(module: nn.Module, weights: Weights) -> list[str]:
    """Changes the module in place. Returns a sentence for each thing that had to be assumed."""
    _fit_first_layer(module, weights)
    return _fit_group_norms(module, weights) + fit_head(module, weights)


def _fit_first_layer(module: nn.Module, weights: Weights) -> None:
    """Gives the first convolution one input channel, if the saved one was trained on grey images."""
    for name, layer in module.named_modules():
        if isinstance(layer, nn.Conv2d):
            saved = weights.get(f"{name}.weight")
            if layer.in_channels == 3 and saved is not None and saved.shape[1:2] == (1,):
                layer.in_channels, layer.weight = 1, nn.Parameter(layer.weight[:, :1].clone())
            return


def _fit_group_norms(module: nn.Module, weights: Weights) -> list[str]:
    """Private training cannot have batch norm, so Opacus puts group norm in its place."""
    norms = {
        name: layer
        for name, layer in module.named_modules()
        if type(layer) is nn.BatchNorm2d and layer.track_running_stats and f"{name}.weight" in weights
    }
    if not norms or any(f"{name}.running_mean" in weights for name in norms):
        return []
    for name, layer in norms.items():
        module.set_submodule(name, nn.GroupNorm(math.gcd(32, layer.num_features), layer.num_features))
    return ["The weights have no batch statistics, so each batch norm was read as Opacus's group norm."]


def fit_head(module: nn.Module, weights: Weights) -> list[str]:
    """Rebuilds the last layer or block, if it was saved with other classes or as the user's `Sequential`."""
    linears = [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear)]
    own = {key: value.shape for key, value in module.state_dict().items()}
    saved_shapes = {key: value.shape for key, value in weights.items()}
    differing = {
        key for key, _ in own.items() ^ saved_shapes.items() if not key.endswith("num_batches_tracked")
    }
    if not linears or not differing:
        return []
    for path in linears[-1], linears[-1].rpartition(".")[0]:
        is_only_change = path and all(key.startswith(f"{path}.") for key in differing)
        if not is_only_change or not _is_plain_head(module.get_submodule(path)):
            continue
        saved = under_prefix(weights, f"{path}.")
        if "weight" in saved and saved["weight"].ndim == 2:
            module.set_submodule(path, _linear(saved, ""))
        elif saved and all(re.fullmatch(r"\d{1,2}\.\w+", key) for key in saved):
            module.set_submodule(path, head := _sequential(saved))
            if any(isinstance(layer, nn.ReLU) for layer in head):
                return [f"The weights do not show the activations in {path}, which were taken to be ReLU."]
        break
    return []


def _is_plain_head(layer: nn.Module) -> bool:
    """Whether it only maps one flat vector to another, so that nothing is lost by building it afresh."""
    if isinstance(layer, nn.Sequential):
        return all(
            isinstance(part, nn.Linear | nn.Dropout | nn.ReLU | nn.Hardswish | nn.Tanh) for part in layer
        )
    return isinstance(layer, nn.Linear)


def _linear(saved: Weights, prefix: str) -> nn.Linear:
    outputs, inputs = saved[f"{prefix}weight"].shape
    check_limit("The checkpoint", outputs, "outputs", MAX_OUTPUTS)
    return nn.Linear(inputs, outputs, bias=f"{prefix}bias" in saved)


def _sequential(saved: Weights) -> nn.Sequential:
    """Rebuilds a `Sequential`. The first place without weights after a linear layer is taken for a ReLU."""
    layers: list[nn.Module] = []
    needs_activation = False
    for place in range(1 + max(int(key.partition(".")[0]) for key in saved)):
        weight = saved.get(f"{place}.weight")
        if weight is None:
            layers.append(nn.ReLU() if needs_activation else nn.Identity())
            needs_activation = False
        elif weight.ndim == 2:
            layers.append(_linear(saved, f"{place}."))
            needs_activation = True
        else:
            kind = nn.BatchNorm1d if f"{place}.running_mean" in saved else nn.LayerNorm
            layers.append(kind(weight.numel()))
    return nn.Sequential(*layers)
