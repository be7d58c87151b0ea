"""Builds a network from `--arch`: a torchvision or timm name, or the user's own code."""

import difflib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import timm
import torchvision
from torch import nn

from leakgauge.data.images import Size
from leakgauge.digests import digest_of, file_digest
from leakgauge.errors import InputError, first_line
from leakgauge.models.checkpoints import Weights, without_prefixes
from leakgauge.models.target import IMAGENET_MEAN, IMAGENET_STD, Preprocessing

_NEIGHBOURS: dict[str, list[str]] = {}  # the folder that `_beside` put on the path, and its modules
TORCHVISION = torchvision.models.list_models(torchvision.models)


@dataclass(frozen=True)
class Architecture:
    name: str
    builder: Callable[..., nn.Module] | None = None  # the user's own code
    sha256: str | None = None  # of its file

    @property
    def digest(self) -> str:
        return digest_of(self.name, self.sha256)

    @property
    def in_timm(self) -> bool:
        return self.name.startswith("timm/")

    def defaults(self) -> Preprocessing | None:
        """The preprocessing that the architecture's library uses."""
        if self.builder:
            return None
        if self.in_timm and (config := timm.models.get_pretrained_cfg(self.name.removeprefix("timm/"))):
            return Preprocessing(tuple(config.input_size[1:]), tuple(config.mean), tuple(config.std))
        side = 299 if self.name == "inception_v3" else 224
        return Preprocessing((side, side), IMAGENET_MEAN, IMAGENET_STD)

    def build(self, outputs: int, size: Size, channels: int = 3, **options: Any) -> nn.Module:
        """With random weights. `outputs` reaches the user's code where that takes `num_classes`."""
        options["num_classes"] = outputs
        try:
            if self.builder:
                takes = inspect.signature(self.builder).parameters
                module = self.builder(**{key: value for key, value in options.items() if key in takes})
            elif self.in_timm:
                name = self.name.removeprefix("timm/")
                if timm.models.get_pretrained_cfg_value(name, "fixed_input_size"):
                    options["img_size"] = size
                module = timm.create_model(name, in_chans=channels, **options)
            else:
                if self.name.startswith("vit_"):
                    options["image_size"] = size[0]
                if self.name in ("inception_v3", "googlenet"):
                    options = {"aux_logits": False, "init_weights": True} | options
                module = torchvision.models.get_model(self.name, **options)
        except Exception as error:  # the user's code can raise anything
            raise InputError(f"--arch {self.name} could not be built: {first_line(error)}") from error
        if not isinstance(module, nn.Module):
            raise InputError(f"--arch {self.name} returned a {type(module).__name__}, not a torch.nn.Module.")
        return module

    def build_for(self, weights: Weights, size: Size, channels: int) -> tuple[nn.Module, Weights]:
        """A module with as many outputs as the weights have, and the weights under its keys."""
        has_aux = any("AuxLogits." in key or "aux1." in key for key in weights)
        options = {"aux_logits": True} if has_aux and self.name in TORCHVISION else {}
        module = self.build(2, size, channels, **options)
        weights, own = without_prefixes(weights, module), module.state_dict()
        heads = [
            key for key in own if key in weights and own[key].shape[:1] == (2,) != weights[key].shape[:1]
        ]
        if heads:
            module = self.build(weights[heads[-1]].shape[:1].numel(), size, channels, **options)
        return module, weights


def find_architecture(spec: str, allow_code: bool = True) -> Architecture:
    """A name means torchvision's model where both libraries have one; `timm/NAME` means timm's."""
    if ":" in spec and allow_code:
        return _import_architecture(spec)
    if spec in TORCHVISION:
        return Architecture(spec)
    name = spec.removeprefix("timm/")
    if ":" not in name and timm.is_model(name):
        with suppress(RuntimeError):  # an unknown tag
            timm.models.get_pretrained_cfg(name)
            return Architecture(f"timm/{name}")
    near = difflib.get_close_matches(name.lower(), TORCHVISION + timm.list_models(), n=1)
    hint = f"Did you mean {near[0]}?" if near else "For your own code, pass --arch FILE.py:CALLABLE."
    raise InputError(f"{spec} is not an architecture in torchvision or timm. {hint}")


@contextmanager
def _beside(file: Path) -> Iterator[None]:
    """Lets a file import its neighbours. Those of the last one are forgotten first: in a nightly run, two
    models may each bring a `layers.py`."""
    for folder, names in _NEIGHBOURS.items():
        with suppress(ValueError):
            sys.path.remove(folder)
        for name in names:
            sys.modules.pop(name, None)
    _NEIGHBOURS.clear()
    folder, known, own = str(file.parent), set(sys.modules), list[str]()
    sys.path.insert(0, folder)  # as under `python FILE.py`
    _NEIGHBOURS[folder] = own
    try:
        yield
    finally:
        sys.path.append(sys.path.pop(sys.path.index(folder)))  # from here on, it must not hide a library
        for name in sys.modules.keys() - known:
            spec, top = (
                getattr(sys.modules[name], "__spec__", None),
                str(file.parent / name.partition(".")[0]),
            )
            places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
            if name.startswith("leakgauge_arch_") or any(str(place).startswith(top) for place in places):
                own.append(name)
                cloudpickle.register_pickle_by_value(sys.modules[name])  # a Dask worker could not import it


def _import_architecture(spec: str) -> Architecture:
    place, _, attribute = spec.rpartition(":")
    path = Path(place).expanduser().resolve() if place.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"--arch: {place} does not exist.")
    if str(Path.cwd()) not in sys.path:  # as under `python -m MODULE`
        sys.path.append(str(Path.cwd()))
    try:
        with _beside(path) if path else nullcontext():
            if path:
                module = type(sys)(f"leakgauge_arch_{digest_of(str(path))[:8]}")
                module.__file__, sys.modules[module.__name__] = str(path), module
                exec(compile(path.read_bytes(), path, "exec"), vars(module))  # bytecode caches can be stale
            else:
                module = importlib.import_module(place)
        builder = getattr(module, attribute)
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"--arch {spec} could not be imported: {first_line(error)}") from error
    sha256 = file_digest(Path(module.__file__)) if module.__file__ else None
    return Architecture(f"{path.name if path else place}:{attribute}", builder, sha256)
