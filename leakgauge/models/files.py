"""Knows the files of a model by their names and first bytes. It is quick to import."""

import re
import zipfile
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path

import safetensors

from leakgauge.errors import InputError

CHECKPOINT_SUFFIXES = {".bin", ".ckpt", ".onnx", ".pt", ".pt2", ".pth", ".safetensors", ".tar", ".th"}
CONFIGS = ("adapter_config.json", "config.json")
SETTINGS = ["*.json", "*.txt", "*.model", "*.jinja"]
# In order of preference.
WEIGHTS = ["adapter_model.safetensors", "adapter_model.bin", "model*.safetensors", "pytorch_model*.bin"]


def matching(names: Collection[str], patterns: list[str]) -> list[str]:
    return [name for pattern in patterns for name in sorted(names) if fnmatch(name, pattern)]


def makes_a_model(names: Collection[str]) -> bool:
    """Whether a folder with these files has its settings and every shard of its weights."""
    weights = matching(names, WEIGHTS)
    shards = re.search(r"-of-(\d+)", weights[0]) if weights else None
    return any(name in names for name in CONFIGS) and len(weights) >= (int(shards[1]) if shards else 1)


def may_be_unfinished(path: Path) -> bool:
    """Whether the file starts as a checkpoint does, and lacks its end."""
    with path.open("rb") as file:
        start = file.read(9)
    try:
        if start[8:] == b"{":
            safetensors.safe_open(path, "numpy")
        elif start.startswith(b"PK"):
            zipfile.ZipFile(path).close()
        elif start.startswith(b"\x80"):  # torch's old format has no index to check
            from leakgauge.models.checkpoints import read_checkpoint

            read_checkpoint(path)
    except (safetensors.SafetensorError, zipfile.BadZipFile, InputError):
        return True
    return len(start) < 9 or not any(start)
