"""Reads and writes checkpoint files. Nothing in one is ever run."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args

import safetensors
import safetensors.torch
import torch
from torch import nn

from leakgauge.data.resizing import Interpolation, Mode
from leakgauge.errors import InputError, first_line
from leakgauge.limits import MAX_CHECKPOINT_BYTES, MAX_SIDE, check_limit
from leakgauge.models.checkpoints.files import is_safetensors, shards_of
from leakgauge.models.checkpoints.state_dicts import WRAPPERS, Version, Weights, find_versions
from leakgauge.models.checkpoints.unpickling import (
    CodeInFile,
    check_file,
    damaged,
    is_exported_program,
    unpickle,
)
from leakgauge.models.preprocessing import SETTINGS, Preprocessing


@dataclass(frozen=True)
class Card:
    """What `leakgauge train` writes beside the weights, so that an audit needs no flags."""

    arch: str | None  # a torchvision or timm name; never code to import
    labels: list[str]
    preprocessing: Preprocessing
    trained_on: str  # the digest of the training images
    recipe: dict[str, Any]  # the training options, for reference models to follow


class Checkpoint(NamedTuple):
    weights: Weights
    card: Card | None
    version: Version | None  # which weights these are, where the file has an average
    settings: dict[str, Any]  # Lightning's hyperparameters: numbers and flags only, as text could name code
    held_out_accuracy: float | None


def serialise(weights: Weights, card: Card) -> bytes:
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in weights.items()}
    written = vars(card) | {"preprocessing": {name: getattr(card.preprocessing, name) for name in SETTINGS}}
    return safetensors.torch.save(tensors, {"leakgauge": json.dumps(written, sort_keys=True)})


def recorded_accuracy(entries: Mapping[Any, Any], file: object) -> float | None:
    """The held-out accuracy that training saved in the model's own file, if it did."""
    if (value := entries.get("held_out_accuracy")) is None:
        return None
    with suppress(TypeError, ValueError, RuntimeError):
        if 0 <= float(value) <= 1:
            return round(float(value), 6)
    raise InputError(f"{file} records a held_out_accuracy that is not a plain number from 0 to 1.")


def read_checkpoint(path: Path, wanted: Version | None = None) -> Checkpoint:
    """Reads a file with all its fellow shards. Averaged (EMA) weights are preferred, unless not `wanted`."""
    content, notes = dict[Any, Any](), dict[str, str]()
    for shard in shards_of(path):
        part, own_notes = _read_file(shard)
        content, notes = content | part, notes | own_notes
    if "held_out_accuracy" in content:
        notes["held_out_accuracy"] = content.pop("held_out_accuracy")
    accuracy = recorded_accuracy(notes, path)
    try:
        card = _read_card(notes["leakgauge"]) if "leakgauge" in notes else None
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} has damaged notes from `leakgauge train` ({first_line(error)}).") from error
    if not (versions := find_versions(content)):
        raise InputError(f"{path} holds no state dict, at the top or under {', '.join(WRAPPERS[:4])}.")
    if wanted and wanted not in versions:
        raise InputError(f"--checkpoint-weights {wanted}: {path} has only {next(iter(versions))} weights.")
    version: Version = wanted or ("ema" if "ema" in versions else "plain")
    # A small file can describe a vast tensor by repeating one number.
    size = sum(value.nbytes for value in versions[version].values())
    check_limit(path, size, "bytes of weights", MAX_CHECKPOINT_BYTES)
    settings = {}
    if isinstance(saved := content.get("hyper_parameters"), Mapping):
        settings = {key: value for key, value in saved.items() if isinstance(value, int | float)}
    return Checkpoint(versions[version], card, version if "ema" in versions else None, settings, accuracy)


def _read_file(path: Path) -> tuple[dict[Any, Any], dict[str, str]]:
    """Returns a file's content, and its metadata if it is a safetensors file."""
    try:
        check_file(path)
        if is_exported_program(path):
            raise CodeInFile.because(f"{path} is a .pt2 program, and loading it could run code.")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if is_safetensors(path):
        try:
            with safetensors.safe_open(path, "pt") as opened:
                notes = opened.metadata() or {}
            return safetensors.torch.load_file(path), notes
        except Exception as error:  # a damaged file fails in many ways
            raise damaged(path, error) from error
    content, has_layers = unpickle(path)
    if has_layers and not find_versions(content):
        raise CodeInFile.because(f"{path} is a whole pickled model, and loading it could run code.")
    return dict(content) if isinstance(content, Mapping) else {}, {}


def _read_card(text: str) -> Card:
    card = json.loads(text)
    # Older checkpoints record only the size, the mean and the deviation.
    saved: dict[str, Any] = {"bgr": False, "resize": "crop", "crop_share": 1, "interpolation": "bicubic"}
    saved |= card["preprocessing"]
    height, width = map(int, saved["size"])
    check_limit("Its input", max(height, width), "pixels on a side", MAX_SIDE)
    mean, std = tuple(map(float, saved["mean"])), tuple(map(float, saved["std"]))
    resize, share, interpolation = saved["resize"], float(saved["crop_share"]), saved["interpolation"]
    if resize not in get_args(Mode) or interpolation not in get_args(Interpolation) or not 0.1 <= share <= 1:
        raise ValueError("an unknown way to resize")
    preprocessing = Preprocessing(
        (height, width), mean, std, bool(saved["bgr"]), resize, share, interpolation
    )
    return Card(
        arch=str(card["arch"]) if card["arch"] else None,
        labels=list(map(str, card["labels"])),
        preprocessing=preprocessing.stated_by("model"),
        trained_on=str(card["trained_on"]),
        recipe=dict(card.get("recipe", {})),
    )


def weights_digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for key, value in module.state_dict().items():
        digest.update(f"{key}{list(value.shape)}".encode())
        digest.update(value.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()
