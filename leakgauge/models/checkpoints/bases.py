"""Finds a classifier's base: the weights that its training started from."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import huggingface_hub as hub
import timm
import torch
import torchvision
from torch import nn

from leakgauge.digests import digest_of, file_digest
from leakgauge.errors import InputError
from leakgauge.models.checkpoints.architectures import TORCHVISION, Architecture, find_architecture
from leakgauge.models.checkpoints.matching import match_weights
from leakgauge.models.checkpoints.reading import read_checkpoint
from leakgauge.models.checkpoints.source import HUB_NAME, HUB_SECONDS, Source, locate
from leakgauge.models.checkpoints.state_dicts import Weights
from leakgauge.models.target import Target
from leakgauge.models.training.pretrained import Pretrained, TorchvisionWeights

NO_BASE = "none"
MAX_CANDIDATES = 4  # of one architecture on the hub
MIN_WEIGHTS = 1_000_000  # no published network in `POPULAR` is smaller
MIN_SHARED_SHAPES = 0.8
# Networks that a model of unknown architecture may be built around.
POPULAR = (
    *("resnet18", "resnet34", "resnet50", "resnet101", "densenet121", "vgg16", "mobilenet_v2"),
    *("mobilenet_v3_small", "mobilenet_v3_large", "efficientnet_b0", "efficientnet_b3", "convnext_tiny"),
    *(f"timm/vit_{size}_patch16_224" for size in ("tiny", "small", "base")),
)
# By the `model_type` in a transformers config.
TRANSFORMERS = {
    "vit": ("google/vit-base-patch16-224", "google/vit-base-patch16-224-in21k"),
    "deit": ("facebook/deit-base-distilled-patch16-224",),
    "resnet": ("microsoft/resnet-18", "microsoft/resnet-50"),
    "convnext": ("facebook/convnext-tiny-224",),
    "swin": ("microsoft/swin-tiny-patch4-window7-224",),
    "dinov2": ("facebook/dinov2-small", "facebook/dinov2-base"),
}


@dataclass(frozen=True)
class Base:
    name: str  # with its revision, or `NO_BASE` for a model that was trained from scratch
    digest: str
    weights: Weights  # under the base's own keys; empty where a random start is not known

    def start_of(self, module: nn.Module) -> Weights:
        """Under the module's keys. Empty where training has left no trace of them."""
        match = match_weights(module, self.weights)
        return match.start if match.is_related else {}


SCRATCH = Base(NO_BASE, NO_BASE, {})


def name_of(source: Pretrained) -> str:
    return f"{source.name}@{source.revision}" if isinstance(source, Source) else source.name


def base_from(source: Pretrained) -> Base:
    return Base(name_of(source), digest_of(source), read_checkpoint(source.weights_file()).weights)


def named_base(name: str, target: Target) -> Base:
    """From --base: a checkpoint, a model folder, a hub name, or `none`."""
    if name == NO_BASE:
        return SCRATCH
    if (path := Path(name).expanduser()).is_file():
        digest = file_digest(path)
        base = Base(f"{path.name}@{digest}", digest, read_checkpoint(path).weights)
    else:
        base = base_from(locate(name))
    match = match_weights(target.network.module, base.weights)
    if not match.is_related:
        raise InputError(
            f"--base {name}: {target.name} was not fine-tuned from it, since only {match.share:.0%} of their "
            "weights are alike. Name the weights that training started from, or `none` if they were random."
        )
    if match.is_identical:
        raise InputError(
            f"--base {name} has the weights of {target.name} itself. Name those before training."
        )
    return base


def search_for_base(target: Target, named_in_config: object = None) -> Base | None:
    """The nearest of the public checkpoints of the target's architecture, if any is related to it."""
    module, nearest, least = target.network.module, None, float("inf")
    for candidate in _public_checkpoints(target, named_in_config):
        with suppress(InputError, OSError, httpx.HTTPError):  # it cannot be fetched here
            base = base_from(locate(candidate) if isinstance(candidate, str) else _reachable(candidate))
            match = match_weights(module, base.weights)
            if match.is_related and not match.is_identical and match.distance < least:
                nearest, least = base, match.distance
    return nearest


def _reachable(weights: TorchvisionWeights) -> TorchvisionWeights:
    """torchvision's own download would wait for minutes behind a firewall."""
    if not weights.file.exists():
        if hub.is_offline_mode():
            raise ConnectionError
        httpx.head(weights.name, timeout=HUB_SECONDS)
    return weights


def _public_checkpoints(target: Target, named_in_config: object) -> list[str | TorchvisionWeights]:
    module = target.network.module
    config = getattr(module, "config", None)  # a transformers model's
    settings = getattr(module, "pretrained_cfg", None)  # a timm model's
    settings = settings if isinstance(settings, dict) else {}
    names = [named_in_config, getattr(config, "name_or_path", None), settings.get("hf_hub_id")]
    found: list[str | TorchvisionWeights] = [
        name
        for name in names
        if isinstance(name, str) and HUB_NAME.fullmatch(name) and not Path(name).exists()
    ]
    if sum(weight.numel() for weight in module.parameters()) < MIN_WEIGHTS:
        return found
    if known := TRANSFORMERS.get(str(getattr(config, "model_type", None))):
        return list(dict.fromkeys([*found, *known]))
    try:
        name = f"timm/{settings['architecture']}" if "architecture" in settings else target.arch
        architectures = [find_architecture(name, allow_code=False)]
    except InputError:
        architectures = list(_with_its_shapes(module))
    return list(dict.fromkeys([*found, *(each for arch in architectures for each in _published(arch))]))


def _published(arch: Architecture) -> list[str | TorchvisionWeights]:
    """timm's default first. It also has copies of most of torchvision's weights, whose tags start with tv."""
    name = arch.name.removeprefix("timm/").partition(".")[0]
    tagged = timm.list_pretrained(f"{name}.*") if timm.is_model(name) else []
    default = tagged and f"{name}.{timm.models.get_pretrained_cfg(name).tag}"
    tagged.sort(key=lambda each: (each != default, f"{name}.tv" not in each))
    found: list[str | TorchvisionWeights] = [f"timm/{each}" for each in tagged[:MAX_CANDIDATES]]
    if arch.name in TORCHVISION:
        own = [TorchvisionWeights(each.url) for each in torchvision.models.get_model_weights(arch.name)]
        has_copies = any(f"{name}.tv" in each for each in tagged)
        found += [each for each in own[:2] if each.file.exists() or not has_copies]
    return found


def _with_its_shapes(module: nn.Module) -> Iterator[Architecture]:
    """The popular networks whose weights have nearly the same shapes."""

    def shapes(network: nn.Module) -> Counter[torch.Size]:
        sizes = Counter[torch.Size]()
        for weight in network.parameters():
            sizes[weight.shape] += weight.numel()
        return sizes

    own = shapes(module)
    for name in POPULAR:
        arch = find_architecture(name)
        with torch.device("meta"):
            theirs = shapes(arch.build(2, (224, 224)))
        if (own & theirs).total() >= MIN_SHARED_SHAPES * (own | theirs).total():
            yield arch
