"""Pairs a model's weights with those of a checkpoint that it may have been fine-tuned from.

They are paired by their values. Libraries and wrappers rename keys, while fine-tuning leaves each tensor
close to where it began, and unrelated to every other.
"""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from leakgauge.models.checkpoints.state_dicts import Weights

SAMPLE = 4096  # values of each tensor that are compared
MIN_CORRELATION = 0.3  # beyond three deviations of what unrelated values give
MIN_SHARE = 0.5  # of the model's weights must have a partner
BESIDE_A_WEIGHT = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Match:
    start: Weights  # the checkpoint's tensors, under the model's keys
    share: float  # of the model's weights that have a partner
    distance: float  # 1 − the correlation with that partner, on average
    is_identical: bool  # every weight is the checkpoint's, so the model is that checkpoint

    @property
    def is_related(self) -> bool:
        return self.share >= MIN_SHARE


def match_weights(module: nn.Module, checkpoint: Weights) -> Match:
    own = {key: value for key, value in module.state_dict().items() if torch.is_tensor(value)}
    theirs = _by_shape(checkpoint)
    start: Weights = {}
    total, paired, distance = 0, 0, 0.0
    for shape, keys in _by_shape(own).items():
        total += len(keys) * shape.numel()
        if not (candidates := theirs.get(shape)):
            continue
        samples = _samples(own, keys)
        correlations, partners = (samples @ _samples(checkpoint, candidates).T).max(1)
        for key, correlation, partner in zip(keys, correlations.tolist(), partners.tolist(), strict=True):
            if correlation < MIN_CORRELATION + 3 / samples.shape[1] ** 0.5:
                continue
            paired += shape.numel()
            distance += (1 - correlation) * shape.numel()
            for name in BESIDE_A_WEIGHT:
                mine, other = (each.removesuffix("weight") + name for each in (key, candidates[partner]))
                if mine in own and other in checkpoint and own[mine].shape == checkpoint[other].shape:
                    start[mine] = checkpoint[other]
    matrices = [key for key, value in own.items() if key.endswith("weight") and value.ndim > 1]
    is_identical = all(key in start and not has_changed(own[key], start[key]) for key in matrices)
    return Match(start, paired / max(1, total), distance / max(1, paired), is_identical)


def has_changed(now: Tensor, before: Tensor) -> bool:
    """Saving in half precision is no change."""
    now = now.detach().float().cpu()
    precisions = torch.float32, torch.float16, torch.bfloat16
    return not any(torch.equal(now, before.cpu().to(precision).float()) for precision in precisions)


def _by_shape(weights: Weights) -> dict[torch.Size, list[str]]:
    keys = defaultdict(list)
    for key, value in weights.items():
        if (
            key.endswith("weight")
            and isinstance(value, Tensor)
            and value.is_floating_point()
            and value.numel()
        ):
            keys[value.shape].append(key)
    return keys


def _samples(weights: Weights, keys: list[str]) -> Tensor:
    """(keys, values), centred and of unit length, at the same random places of each tensor."""
    count = weights[keys[0]].numel()
    places = torch.arange(count)
    if count > SAMPLE:
        places = torch.randint(count, (SAMPLE,), generator=torch.Generator().manual_seed(0))
    values = torch.stack([weights[key].cpu().take(places).double() for key in keys]).nan_to_num(0, 0, 0)
    return nn.functional.normalize(values - values.mean(1, keepdim=True))
