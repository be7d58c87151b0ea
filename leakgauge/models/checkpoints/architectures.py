"""Builds a network from `--arch`: a torchvision or timm name, or the user's own code."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, get_args

import timm
import torchvision
from torch import nn

from leakgauge.data.images import Size
from leakgauge.data.resizing import Interpolation, Mode
from leakgauge.digests import digest_of, file_digest
from leakgauge.errors import InputError, did_you_mean, first_line
from leakgauge.limits import MAX_OUTPUTS, check_limit
from leakgauge.models.checkpoints.layers import fit_layers
from leakgauge.models.checkpoints.own_code import import_callable
from leakgauge.models.checkpoints.reading import Checkpoint
from leakgauge.models.checkpoints.state_dicts import Weights, under_keys_of
from leakgauge.models.preprocessing import Preprocessing

CLASS_COUNTS = ("num_classes", "n_classes", "nb_classes", "num_class", "num_labels", "num_outputs")
GOOGLE_NETWORKS = ("inception_v3", "googlenet")
TORCHVISION = torchvision.models.list_models(torchvision.models)


@dataclass(frozen=True)
class Architecture:
    name: str
    builder: Callable[..., nn.Module] | None = None  # the user's own code
    sha256: str | None = None  # of its file
    arguments: dict[str, Any] = field(default_factory=dict)  # from --arch-args

    @property
    def digest(self) -> str:
        """A hash of the options. The code that a built network runs is covered by its own fingerprint."""
        return digest_of(self.name, self.sha256, self.arguments)

    @property
    def in_timm(self) -> bool:
        return self.name.startswith("timm/")

    @property
    def library_name(self) -> str:
        return self.name.removeprefix("timm/")

    @property
    def is_built_for_one_size(self) -> bool:
        if self.in_timm:
            return bool(timm.models.get_pretrained_cfg_value(self.library_name, "fixed_input_size"))
        return not self.builder and self.name.startswith("vit_")

    @property
    def can_adjust_input(self) -> bool:
        """Whether it has torchvision's `transform_input`, which published weights need but do not record."""
        return not self.builder and self.name in GOOGLE_NETWORKS and "transform_input" not in self.arguments

    def defaults(self) -> Preprocessing | None:
        """The preprocessing of the weights that the architecture's library publishes."""
        if self.builder:
            return None
        if self.in_timm:
            config = timm.models.get_pretrained_cfg(self.library_name)
            return timm_preprocessing(config.to_dict()) if config else Preprocessing((224, 224))
        published = torchvision.models.get_model_weights(self.name)
        if not len(published):
            return Preprocessing((224, 224))
        usual = published.DEFAULT.transforms()
        side = usual.crop_size[0]
        share, interpolation = side / usual.resize_size[0], usual.interpolation.value
        mean, std = tuple(usual.mean), tuple(usual.std)
        return Preprocessing((side, side), mean, std, crop_share=share, interpolation=interpolation)

    def build(self, outputs: int, size: Size, channels: int = 3, **options: Any) -> nn.Module:
        """Builds the network with random weights. The user's code gets the options that it has names for."""
        options = options | {"num_classes": outputs} | self.arguments
        try:
            if self.builder:
                takes = inspect.signature(self.builder).parameters
                offered = dict.fromkeys(CLASS_COUNTS, outputs) | options
                accepted = {key: value for key, value in offered.items() if key in takes}
                module = self.builder(**accepted | self.arguments)
            elif self.in_timm:
                if self.is_built_for_one_size:
                    options["img_size"] = size
                module = timm.create_model(self.library_name, **{"in_chans": channels} | options)
            else:
                if self.is_built_for_one_size:
                    options["image_size"] = size[0]
                if self.name in GOOGLE_NETWORKS:
                    options = {"aux_logits": False, "init_weights": True} | options
                module = torchvision.models.get_model(self.name, **options)
        except Exception as error:  # the user's code can raise anything
            hint = " Check --arch-args." if isinstance(error, TypeError) else ""
            raise InputError(f"--arch {self.name} could not be built: {first_line(error)}{hint}") from error
        if not isinstance(module, nn.Module):
            raise InputError(f"--arch {self.name} returned a {type(module).__name__}, not a torch.nn.Module.")
        return module

    def build_for(self, saved: Checkpoint, size: Size, channels: int) -> tuple[nn.Module, Weights, list[str]]:
        """A module whose layers fit the weights, the weights under its keys, and what had to be assumed."""
        has_aux = any("AuxLogits." in key or "aux1." in key for key in saved.weights)
        options: dict[str, Any] = {"aux_logits": True} if has_aux and self.name in TORCHVISION else {}
        if self.can_adjust_input and not saved.card:
            options["transform_input"] = True
        if self.builder:
            options |= {key: value for key, value in saved.settings.items() if key not in CLASS_COUNTS}
        # Built for two classes, the last layer is the one that has two rows where the saved one has not.
        module = self.build(2, size, channels, **options)
        weights = under_keys_of(module, saved.weights)
        two_rows = [key for key, value in module.state_dict().items() if value.shape[:1] == (2,)]
        heads = [key for key in two_rows if key in weights and weights[key].shape[:1] != (2,)]
        if heads:
            outputs = weights[heads[-1]].shape[:1].numel()
            check_limit("The checkpoint", outputs, "outputs", MAX_OUTPUTS)
            module = self.build(outputs, size, channels, **options)
        return module, weights, fit_layers(module, weights)


def timm_preprocessing(config: dict[str, Any]) -> Preprocessing:
    """The preprocessing that a timm model's `pretrained_cfg` describes."""
    _, height, width = config["input_size"]
    interpolation = config.get("interpolation", "bicubic")
    modes: dict[Any, Mode] = {"squash": "squash", "border": "pad"}
    return Preprocessing(
        (height, width),
        tuple(config["mean"]),
        tuple(config["std"]),
        resize=modes.get(config.get("crop_mode"), "crop"),
        crop_share=float(config.get("crop_pct") or 0.875),
        interpolation=interpolation if interpolation in get_args(Interpolation) else "bicubic",
    )


def find_architecture(
    spec: str, allow_code: bool = True, arguments: dict[str, Any] | None = None
) -> Architecture:
    """A name means torchvision's model where both libraries have one; `timm/NAME` means timm's."""
    if ":" in spec and allow_code:
        builder, name, file = import_callable(spec, "--arch")
        return Architecture(name, builder, file_digest(file) if file else None, arguments or {})
    if spec in TORCHVISION:
        return Architecture(spec, arguments=arguments or {})
    name = spec.removeprefix("timm/")
    if ":" not in name and timm.is_model(name):
        with suppress(RuntimeError):  # an unknown tag
            timm.models.get_pretrained_cfg(name)
            return Architecture(f"timm/{name}", arguments=arguments or {})
    own = "For your own code, pass --arch FILE.py:CALLABLE."
    hint = did_you_mean(name.lower(), TORCHVISION + timm.list_models(), own)
    raise InputError(f"{spec} is not an architecture in torchvision or timm.{hint}")
