"""Knows the files of a model by their names and first bytes. It is quick to import."""

import re
import zipfile
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path

import safetensors

from leakgauge.errors import InputError, first_few

CHECKPOINT_SUFFIXES = {".bin", ".ckpt", ".onnx", ".pt", ".pt2", ".pth", ".safetensors", ".tar", ".th"}
SHARD = re.compile(r"-(\d{1,5})-of-(\d{1,5})(?=\.)")
MAX_GRAPH_BYTES = 2**28  # a larger ONNX file holds its weights itself
ADAPTER_CONFIG, MODEL_CONFIG = CONFIGS = ("adapter_config.json", "config.json")
SETTINGS_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
# In order of preference.
WEIGHTS = ["adapter_model.safetensors", "adapter_model.bin", "model*.safetensors", "pytorch_model*.bin"]


def matching(names: Collection[str], patterns: list[str]) -> list[str]:
    return [name for pattern in patterns for name in sorted(names) if fnmatch(name, pattern)]


def makes_a_model(names: Collection[str]) -> bool:
    """Whether a folder with these files has its settings and every shard of its weights."""
    weights = matching(names, WEIGHTS)
    shards = SHARD.search(weights[0]) if weights else None
    return any(name in names for name in CONFIGS) and len(weights) >= (int(shards[2]) if shards else 1)


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def is_safetensors(path: Path) -> bool:
    return first_bytes(path, 9)[8:] == b"{"


def is_archive(path: Path) -> bool:
    """Whether it starts as a zip archive does, which is the format of PyTorch 1.6 and later."""
    return first_bytes(path, 2) == b"PK"


def is_old_format(path: Path) -> bool:
    """Whether it starts as the checkpoints from before PyTorch 1.6 do: with a bare pickle."""
    return first_bytes(path, 1) == b"\x80" and not is_safetensors(path)


def shards_of(path: Path) -> list[Path]:
    """All the files of a checkpoint, given one of them, their index or their folder."""
    if path.is_dir() or path.name.endswith(".index.json"):
        folder, start = (path, "") if path.is_dir() else (path.parent, path.name.partition(".")[0])
        visible = (file for file in folder.iterdir() if not file.name.startswith("."))
        weights = (file for file in visible if file.suffix in CHECKPOINT_SUFFIXES)
        found = sorted(file for file in weights if file.name.startswith(start))
        if len({SHARD.sub("", file.name) for file in found}) != 1:
            raise InputError(f"{path} has {len(found)} files of weights. Name the one to audit.")
        path = found[0]
    shards = [path.with_name(name) for name in shard_names(path.name)]
    if len(shards) > 1 and (missing := [file.name for file in shards if not file.is_file()]):
        raise InputError(f"{path} is one of {len(shards)} shards, and {first_few(missing, 2)} is missing.")
    return shards


def external_data(onnx_file: bytes) -> list[str]:
    """The files in which an ONNX model keeps its weights, relative to its folder. Torch exports with one."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load_model_from_string(onnx_file).graph
    except DecodeError:  # loading it will say so
        return []
    tensors = [*graph.initializer, *(setting.t for node in graph.node for setting in node.attribute)]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def shard_names(name: str) -> list[str]:
    """The names of all the shards that a file is one of, or else its own."""
    if not (shard := SHARD.search(name)):
        return [name]
    numbers = (f"-{number:0{len(shard[1])}}-of-{shard[2]}" for number in range(1, int(shard[2]) + 1))
    return [SHARD.sub(number, name) for number in numbers] or [name]


def may_be_unfinished(path: Path) -> bool:
    """Whether the file starts as a checkpoint does, and lacks its end."""
    start = first_bytes(path, 9)
    try:
        if is_safetensors(path):
            safetensors.safe_open(path, "numpy")
        elif is_archive(path):
            zipfile.ZipFile(path).close()
        elif is_old_format(path):  # it has no index to check
            from leakgauge.models.checkpoints.reading import read_checkpoint

            read_checkpoint(path)
    except safetensors.SafetensorError, zipfile.BadZipFile, InputError:
        return True
    return len(start) < 9 or not any(start)
