"""The weights that training starts from: random ones, or ImageNet's under a new last layer."""

from dataclasses import dataclass
from pathlib import Path

import timm
import torch
import torchvision
from torch import nn

from leakgauge.errors import InputError, first_line
from leakgauge.models.checkpoints.architectures import Architecture
from leakgauge.models.checkpoints.reading import read_checkpoint
from leakgauge.models.checkpoints.source import Source, locate
from leakgauge.models.checkpoints.state_dicts import load_strictly
from leakgauge.models.device import seeded
from leakgauge.models.preprocessing import Preprocessing

# Both libraries name these networks' weights alike, and timm's on the hub are the better trained.
SHARED_WITH_TIMM = ("resnet", "wide_resnet", "resnext50", "densenet")


@dataclass(frozen=True)
class TorchvisionWeights:
    name: str  # a URL whose file name holds the content's hash

    @property
    def file(self) -> Path:
        """In torchvision's own download folder."""
        return Path(torch.hub.get_dir(), "checkpoints", self.name.rpartition("/")[2])

    def weights_file(self) -> Path:
        """Fetched if it is not there yet."""
        file = self.file
        if not file.exists():
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                torch.hub.download_url_to_file(self.name, str(file), hash_prefix=file.stem.rpartition("-")[2])
            except OSError as error:
                raise InputError(
                    f"--pretrained: {self.name} could not be fetched ({first_line(error)}). "
                    f"Download it elsewhere, and put it in {file.parent}."
                ) from error
        return file


Pretrained = Source | TorchvisionWeights


def find_pretrained(arch: Architecture) -> Pretrained:
    if arch.in_timm or (not arch.builder and arch.name.startswith(SHARED_WITH_TIMM)):
        config = timm.models.get_pretrained_cfg(arch.library_name)
        if config and config.hf_hub_id:
            return locate(config.hf_hub_id)
    elif not arch.builder:
        return TorchvisionWeights(torchvision.models.get_model_weights(arch.name).DEFAULT.url)
    raise InputError(f"--pretrained: no published weights are known for {arch.name}. Train it from scratch.")


def start_module(
    arch: Architecture, outputs: int, preprocessing: Preprocessing, pretrained: Pretrained | None, seed: int
) -> nn.Module:
    options = {}
    found = read_checkpoint(pretrained.weights_file()).weights if pretrained else {}
    if arch.in_timm and pretrained:
        # timm fits the weights to another size, channel count and class count.
        options = {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": found, "custom_load": False}}
    with seeded(seed):
        module = arch.build(outputs, preprocessing.size, preprocessing.channels, **options)
    if pretrained and not options:
        own = module.state_dict()
        weights = {key: value for key, value in found.items() if key in own}
        head = [key for key in weights if weights[key].shape != own[key].shape and len(own[key]) == outputs]
        load_strictly(module, weights | {key: own[key] for key in head}, pretrained.name, arch.name)
    return module
