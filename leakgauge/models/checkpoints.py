"""Reads and writes checkpoint files. Nothing in one is ever run."""

import hashlib
import json
import pickle
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from leakgauge.errors import InputError, first_few, first_line
from leakgauge.models.target import Preprocessing

Weights = dict[str, Tensor]
WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
PREFIXES = ("module.", "_orig_mod.", "model.")


@dataclass(frozen=True)
class Card:
    """What `leakgauge train` writes beside the weights, so that an audit needs no flags."""

    arch: str | None  # a torchvision or timm name; never code to import
    labels: list[str]
    preprocessing: Preprocessing
    trained_on: str  # the digest of the training images
    recipe: dict[str, Any]  # the training options, for reference models to follow


def serialise(weights: Weights, card: Card) -> bytes:
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in weights.items()}
    return safetensors.torch.save(tensors, {"leakgauge": json.dumps(asdict(card), sort_keys=True)})


def read_checkpoint(path: Path) -> tuple[Weights, Card | None]:
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        if is_safetensors:
            with safetensors.safe_open(path, "pt") as opened:
                card = (opened.metadata() or {}).get("leakgauge")
            return safetensors.torch.load_file(path), _read_card(card) if card else None
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not a file of plain weights, and loading anything else could run code. "
            "Export it with torch.save(model.state_dict(), path)."
        ) from error
    except Exception as error:  # a damaged file fails in many ways
        raise InputError(
            f"{path} cannot be read as a state dict or safetensors: {first_line(error)}"
        ) from error
    while isinstance(content, Mapping) and (
        inner := [k for k in WRAPPERS if isinstance(content.get(k), Mapping)]
    ):
        content = content[inner[0]]
    if not isinstance(content, Mapping) or not content or not all(map(torch.is_tensor, content.values())):
        raise InputError(f"{path} holds no state dict, at the top or under {', '.join(WRAPPERS)}.")
    return dict(content), None


def _read_card(text: str) -> Card:
    card = json.loads(text)
    height, width = map(int, card["preprocessing"]["size"])
    mean, std = (tuple(map(float, card["preprocessing"][key])) for key in ("mean", "std"))
    arch, labels = card["arch"] and str(card["arch"]), list(map(str, card["labels"]))
    return Card(
        arch,
        labels,
        Preprocessing((height, width), mean, std),
        str(card["trained_on"]),
        dict(card.get("recipe", {})),
    )


def without_prefixes(weights: Weights, module: nn.Module) -> Weights:
    """Undo the prefixes of DataParallel, torch.compile and Lightning, which the module does not have."""
    expected = module.state_dict().keys()
    while weights.keys().isdisjoint(expected):
        prefix = next((p for p in PREFIXES if all(key.startswith(p) for key in weights)), None)
        if prefix is None:
            break
        weights = {key.removeprefix(prefix): value for key, value in weights.items()}
    return weights


def load_strictly(
    module: nn.Module, weights: Weights, file: str, arch: str, advice: str = "Check --arch and --size."
) -> None:
    expected = module.state_dict()
    faults = {
        "missing": [
            key for key in expected if key not in weights and not key.endswith("num_batches_tracked")
        ],
        "unexpected": [key for key in weights if key not in expected],
        "of another shape": [
            key for key in expected if key in weights and weights[key].shape != expected[key].shape
        ],
    }
    if found := [
        f"{len(keys)} keys {fault} ({first_few(keys, 3)})" for fault, keys in faults.items() if keys
    ]:
        raise InputError(f"{file} does not fit {arch}: {'; '.join(found)}. {advice}".strip())
    module.load_state_dict(expected | weights)


def weights_digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for key, value in module.state_dict().items():
        digest.update(f"{key}{list(value.shape)}".encode())
        digest.update(value.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()
