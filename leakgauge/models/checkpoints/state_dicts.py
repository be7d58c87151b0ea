"""Finds a model's own weights among all that training saved, and loads them strictly."""

import re
from collections.abc import KeysView, Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from leakgauge.errors import InputError, first_few

Weights = dict[str, Tensor]
Version = Literal["ema", "plain"]
WRAPPERS = (
    "state_dict",
    "model_state_dict",
    "model",
    "net",
    "model_state",
    "network",
    "weights",
    "params",
    "module_state_dict",
)
MAX_NESTING = 8
AVERAGED = re.compile(r"((?<![A-Za-z])ema|(?<![A-Z])E(ma|MA))(?![a-z])")
# What a training wrapper keeps beside the model, and no output depends on.
BOOKKEEPING = re.compile(r"(loss|criterion)\w*\..*|(.*\.)?n_averaged|initted|step|(.*\.)?total_(ops|params)")


def find_versions(content: Any) -> dict[Version, Weights]:
    """The plain weights and their running average, where there are any. Either may be nested or prefixed."""
    return _versions_in(content, set(), depth=0)


def _versions_in(content: Any, visited: set[int], depth: int) -> dict[Version, Weights]:
    # A pickle can make a dictionary hold itself, or hold another many times over.
    if not isinstance(content, Mapping) or id(content) in visited or depth > MAX_NESTING:
        return {}
    visited.add(id(content))
    if content and all(isinstance(key, str) and torch.is_tensor(value) for key, value in content.items()):
        return _split_versions(content)
    nested = {
        key: _versions_in(value, visited, depth + 1)
        for key, value in content.items()
        if isinstance(key, str) and (key in WRAPPERS or AVERAGED.search(key))
    }
    versions = next((nested[key] for key in WRAPPERS if nested.get(key)), {})
    for key, own in nested.items():
        if own and AVERAGED.search(key):
            versions.setdefault("ema", own.get("ema") or own["plain"])
    return versions


def _split_versions(state_dict: Mapping[str, Tensor]) -> dict[Version, Weights]:
    """Separates the averaged weights from the plain ones in one state dict, by their keys' first part."""
    found: dict[Version, Weights] = {}
    bookkeeping = {key: value for key, value in state_dict.items() if BOOKKEEPING.fullmatch(key)}
    for key, value in state_dict.items():
        if key not in bookkeeping:
            is_averaged = "." in key and AVERAGED.search(key.partition(".")[0])
            found.setdefault("ema" if is_averaged else "plain", {})[key] = value
    if len(found) == 2 and 2 * len(found["ema"]) < len(found["plain"]):  # just a layer that is called `ema`
        found = {"plain": found["plain"] | found["ema"]}
    return {version: weights | bookkeeping for version, weights in found.items()}


def under_prefix(weights: Weights, prefix: str) -> Weights:
    """The weights whose keys start with the prefix, with it removed."""
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def under_keys_of(module: nn.Module, weights: Weights) -> Weights:
    """Renames saved weights to the module's keys. `BOOKKEEPING` is dropped, unless the module has it too."""
    expected = module.state_dict().keys()
    own = {key: value for key, value in weights.items() if not BOOKKEEPING.fullmatch(key)}
    if not any(key.endswith("_mask") and f"{key[:-5]}_orig" in expected for key in expected):
        own = _without_pruning_masks(own)
    wanted = {key: weights[key] for key in (weights.keys() - own.keys()) & expected}
    return _without_prefixes(own, expected) | wanted


def _without_pruning_masks(weights: Weights) -> Weights:
    """torch.nn.utils.prune keeps each weight as `_orig`, and a `_mask` to multiply it by."""
    found = dict(weights)
    for key in (key.removesuffix("_orig") for key in weights if key.endswith("_orig")):
        if (mask := weights.get(f"{key}_mask")) is not None and mask.shape == weights[f"{key}_orig"].shape:
            found[key] = found.pop(f"{key}_orig") * found.pop(f"{key}_mask")
    return found


def _without_prefixes(weights: Weights, expected: KeysView[str]) -> Weights:
    """Undo the prefixes of DataParallel, torch.compile, Lightning and other wrappers."""
    if not any("_orig_mod." in key for key in expected):
        weights = {key.replace("_orig_mod.", ""): value for key, value in weights.items()}
    stripped = weights
    while stripped.keys().isdisjoint(expected):
        if len({key.partition(".")[0] for key in stripped}) > 1 or not all("." in key for key in stripped):
            return weights
        stripped = {key.partition(".")[2]: value for key, value in stripped.items()}
    return stripped


def load_strictly(
    module: nn.Module, weights: Weights, file: str, arch: str, advice: str = "Check --arch and --size."
) -> None:
    expected = module.state_dict()
    needed = [key for key in expected if not key.endswith("num_batches_tracked")]
    shared = [key for key in expected if key in weights]
    faults = {
        "missing": [key for key in needed if key not in weights],
        "unexpected": [key for key in weights if key not in expected],
        "of another shape": [key for key in shared if weights[key].shape != expected[key].shape],
    }
    found = [f"{len(keys)} keys {fault} ({first_few(keys, 3)})" for fault, keys in faults.items() if keys]
    if found:
        raise InputError(f"{file} does not fit {arch}: {'; '.join(found)}. {advice}".strip())
    module.load_state_dict(expected | weights)


def check_finite(module: nn.Module, name: str) -> None:
    """Refuses NaN weights, and infinite parameters. A buffer such as a mask may be infinite on purpose."""
    broken = [key for key, value in module.named_parameters() if not value.isfinite().all()]
    broken += [key for key, value in module.named_buffers() if value.isnan().any()]
    if broken:
        keys = first_few(broken, 3)
        raise InputError(f"{name} has NaN or infinite weights, in {keys}. Its training diverged.")
