"""Turns what the user names (a file, a folder, a hub model, a live module) into a `Target`."""

import copy
import re
import secrets
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from leakgauge.digests import digest_of, file_digest, files_digest
from leakgauge.errors import InputError, unsupported_kind
from leakgauge.models.black_box import BlackBox, Function, Onnx
from leakgauge.models.checkpoints.architectures import (
    TORCHVISION,
    Architecture,
    find_architecture,
    timm_preprocessing,
)
from leakgauge.models.checkpoints.files import ADAPTER_CONFIG, CHECKPOINT_SUFFIXES, external_data, shards_of
from leakgauge.models.checkpoints.hub_models import build_classifier
from leakgauge.models.checkpoints.reading import (
    Checkpoint,
    read_checkpoint,
    recorded_accuracy,
    weights_digest,
)
from leakgauge.models.checkpoints.source import HUB_NAME, locate
from leakgauge.models.checkpoints.state_dicts import check_finite, load_strictly
from leakgauge.models.checkpoints.trusted import run_model_file
from leakgauge.models.checkpoints.unpickling import CodeInFile, check_file
from leakgauge.models.preprocessing import Preprocessing, per_channel
from leakgauge.models.soundness import own_scaling
from leakgauge.models.stated import Stated
from leakgauge.models.target import Target, WrongSize, make_target

Live = Callable[..., Any]  # a module, or a function from images to scores or labels
# Parts of the keys of weights that are no classifier's.
OTHER_KINDS = {
    r"diffusion_model\.|^(unet\.)?down_blocks\.": "a diffusion model",
    r"(^|\.)(roi_heads|rpn|bbox_predictor|regression_head)\.": "an object detector",
}


def check_exists(model: str) -> None:
    """Refuses a path that does not exist, so that a mistyped one is not sent to the hub as a name."""
    path = Path(model).expanduser()
    is_name = HUB_NAME.fullmatch(model) and path.suffix not in CHECKPOINT_SUFFIXES
    if not (is_name or path.exists()):
        raise InputError(f"{model} does not exist.")


def load_target(model: str | Live, arch: Architecture | None, stated: Stated) -> Target:
    if isinstance(model, nn.Module):
        module, name = copy.deepcopy(model), type(model).__name__
        config = getattr(module, "pretrained_cfg", None)  # a timm model's, from before any fine-tuning
        usual = timm_preprocessing(config) if isinstance(config, dict) and "input_size" in config else None
        sha256 = weights_digest(module)
        return _target_of(module, stated.over(usual), stated, name=name, arch=name, sha256=sha256)
    if callable(model):
        return _load_function(model, stated)
    check_exists(model)
    path = Path(model).expanduser()
    if path.suffix.lower() == ".onnx" and path.is_file():
        return _load_onnx(path, stated)
    if path.is_file() or (path.is_dir() and arch and not (path / ADAPTER_CONFIG).exists()):
        return load_checkpoint(path, arch, stated)
    source = locate(model, newest=True)
    built = build_classifier(source, stated)
    return _target_of(
        built.module,
        built.preprocessing,
        stated,
        name=source.name,
        arch=built.arch,
        sha256=weights_digest(built.module),
        identity=None if stated.trusted else digest_of(built.revision, built.preprocessing.size),
        revision=source.revision,
        labels=built.labels,
        base=built.base,
        held_out_accuracy=recorded_accuracy(source.config(), source.name),
    )


def load_checkpoint(path: Path, arch: Architecture | None, stated: Stated) -> Target:
    try:
        saved = read_checkpoint(path, stated.version)
    except CodeInFile:
        if not stated.trusted:
            raise
        module = run_model_file(path)
        kind, sha256 = type(module).__name__.strip("_"), file_digest(path)
        return _target_of(module, stated.over(None), stated, name=path.name, arch=kind, sha256=sha256)
    if (card := saved.card) and card.arch and arch is None:
        arch = find_architecture(card.arch, allow_code=False)
    if arch is None or not arch.builder:
        for pattern, kind in OTHER_KINDS.items():
            if any(re.search(pattern, key) for key in saved.weights):
                raise unsupported_kind(path, kind)
    if arch is None:
        raise InputError(f"{path} does not name its architecture. Pass --arch NAME or FILE.py:CALLABLE.")

    preprocessing = stated.over(card.preprocessing if card else arch.defaults())
    try:
        module, weights, assumed = arch.build_for(saved, preprocessing.size, preprocessing.channels)
        load_strictly(module, weights, str(path), arch.name, _advice(arch, saved))
    except InputError as error:
        raise WrongSize(*error.args) if arch.is_built_for_one_size else error from None
    return _target_of(
        module,
        preprocessing,
        stated,
        name=path.name,
        arch=arch.name,
        sha256=files_digest(shards_of(path)),
        arch_sha256=arch.sha256,
        version=saved.version,
        labels=card and card.labels,
        trained_on=card and card.trained_on,
        recipe=card and card.recipe,
        has_recorded_input=bool(card and card.preprocessing == fit_channels(preprocessing, module)),
        held_out_accuracy=saved.held_out_accuracy,
        assumed=tuple(assumed),
    )


def _advice(arch: Architecture, saved: Checkpoint) -> str:
    advice = "Check --arch and --size."
    if not arch.builder:
        advice += " If your script changed the network, pass the code that builds it:"
        advice += " --arch FILE.py:CALLABLE."
    if saved.version == "ema":
        advice += " Or try --checkpoint-weights plain."
    return advice


def _target_of(module: nn.Module, preprocessing: Preprocessing, stated: Stated, **details: Any) -> Target:
    """Makes the target. A module that normalises its own input gets plain pixels, unless a mean is stated."""
    check_finite(module, details["name"])
    preprocessing = fit_channels(preprocessing, module)
    may_normalise = details["arch"] not in TORCHVISION and not isinstance(module, BlackBox)
    if may_normalise and preprocessing.is_guess("mean"):
        scale = own_scaling(module.float().cpu().eval(), preprocessing.channels, preprocessing.size)
        if scale:
            preprocessing = preprocessing.with_pixels(0, 1 if scale > 0.1 else 1 / 255)
    names = stated.names or details.get("labels")
    return make_target(module, preprocessing, classes=len(names) if names else None, **details)


def _load_function(function: Live, stated: Stated) -> Target:
    """Nothing shows whether a function has changed, so its steps are never taken from an earlier audit."""
    box, name = Function(function, stated.names), getattr(function, "__name__", type(function).__name__)
    target = _target_of(box, stated.over(None), stated, name=name, arch="function", sha256="", identity=name)
    return replace(target, sha256=target.behaviour, behaviour=secrets.token_hex(), access=box.access)


def _load_onnx(path: Path, stated: Stated) -> Target:
    check_file(path)
    box = Onnx(path, stated.names)
    own = Preprocessing((0, 0), interpolation="bilinear")
    if box.size:
        own = own.with_settings("model", size=box.size)
    if box.input_type == "uint8":  # it takes whole pixels
        own = own.with_settings("model", mean=(0.0,), std=(1 / 255,))
    sha256 = files_digest([path, *(path.parent / name for name in external_data(path.read_bytes()))])
    target = _target_of(
        box,
        stated.over(own),
        stated,
        name=path.name,
        arch="onnx",
        sha256=sha256,
        identity=sha256,
        labels=box.own_names,
        held_out_accuracy=recorded_accuracy(box.metadata, path),
    )
    is_named = box.own_names and len(box.own_names) == target.outputs
    return replace(target, access=box.access, labels=box.own_names if is_named else None)


def fit_channels(preprocessing: Preprocessing, module: nn.Module) -> Preprocessing:
    """Give the mean and deviation as many values as the first convolution has inputs."""
    usual = module.channels if isinstance(module, BlackBox) else 3
    first = next((layer.in_channels for layer in module.modules() if isinstance(layer, nn.Conv2d)), usual)
    if first not in (1, 3) or first == len(preprocessing.mean) == len(preprocessing.std):
        return preprocessing
    mean, std = per_channel(preprocessing.mean, first), per_channel(preprocessing.std, first)
    return replace(preprocessing, mean=mean, std=std)
