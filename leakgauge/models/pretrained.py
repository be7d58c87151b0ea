"""The weights that training starts from: random ones, or ImageNet's under a new last layer."""

from dataclasses import dataclass

import timm
import torch
import torchvision
from torch import nn

from leakgauge.errors import InputError, first_line
from leakgauge.models.architectures import Architecture
from leakgauge.models.checkpoints import read_checkpoint
from leakgauge.models.device import seeded
from leakgauge.models.network import Preprocessing
from leakgauge.models.source import Source, locate
from leakgauge.models.state_dicts import Weights, load_strictly

# Both libraries name these networks' weights alike, and timm's on the hub are the better trained.
SHARED_WITH_TIMM = ("resnet", "wide_resnet", "resnext50", "densenet")


@dataclass(frozen=True)
class TorchvisionWeights:
    name: str  # a URL whose file name holds the content's hash

    def read(self) -> Weights:
        try:
            return torch.hub.load_state_dict_from_url(
                self.name, map_location="cpu", check_hash=True, weights_only=True
            )
        except OSError as error:
            raise InputError(
                f"--pretrained: {self.name} could not be fetched ({first_line(error)}). "
                f"Download it elsewhere, and put it in {torch.hub.get_dir()}/checkpoints."
            ) from error


Pretrained = Source | TorchvisionWeights


def find_pretrained(arch: Architecture) -> Pretrained:
    if arch.in_timm or (not arch.builder and arch.name.startswith(SHARED_WITH_TIMM)):
        config = timm.models.get_pretrained_cfg(arch.name.removeprefix("timm/"))
        if config and config.hf_hub_id:
            return locate(config.hf_hub_id)
    elif not arch.builder:
        return TorchvisionWeights(torchvision.models.get_model_weights(arch.name).DEFAULT.url)
    raise InputError(f"--pretrained: no published weights are known for {arch.name}. Train it from scratch.")


def start_module(
    arch: Architecture, outputs: int, preprocessing: Preprocessing, pretrained: Pretrained | None, seed: int
) -> nn.Module:
    options = {}
    if arch.in_timm and isinstance(pretrained, Source):
        # timm fits the weights to another size, channel count and class count.
        file = {"file": str(pretrained.weights_file()), "custom_load": False}
        options = {"pretrained": True, "pretrained_cfg_overlay": file}
    with seeded(seed):
        module = arch.build(outputs, preprocessing.size, preprocessing.channels, **options)
    if pretrained and not options:
        own = module.state_dict()
        found = (
            read_checkpoint(pretrained.weights_file())[0]
            if isinstance(pretrained, Source)
            else pretrained.read()
        )
        weights = {key: value for key, value in found.items() if key in own}
        head = [key for key in weights if weights[key].shape != own[key].shape and len(own[key]) == outputs]
        load_strictly(module, weights | {key: own[key] for key in head}, pretrained.name, arch.name)
    return module
