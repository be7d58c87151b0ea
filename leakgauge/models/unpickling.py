"""Opens a file of weights without running anything in it, and says what is wrong with one that fails."""

import pickle
import re
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from leakgauge.errors import InputError, first_few, first_line
from leakgauge.limits import MAX_CHECKPOINT_BYTES, check_limit

TRUST = "If you trust its source, pass --trust-model-code."
EXPORT = "Export its weights with torch.save(model.state_dict(), path) and pass --arch, or export it to ONNX."
# The classes of settings and scores that are saved beside weights, and the functions that rebuild arrays.
DATA = re.compile(
    r".*\.[A-Z]\w*|(numpy|datetime|collections|functools|torch|torchvision)\..*|builtins\.(dict|list|int|float|str|bool|tuple|object)"
)
MAX_PACKING = 200  # how many times larger than its file an archive may unpack


class CodeInFile(InputError):
    """The file is a model that cannot be loaded without running it."""


class _Inert:
    """Stands in for a class that a checkpoint names. It takes any content, and does nothing with it."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _InertDict:
    def __new__(cls, *args: Any) -> Any:
        return OrderedDict()  # torch lets a pickle fill no other class


def code_kind(path: Path) -> str | None:
    """`TorchScript` or `.pt2`, for the archives that hold a program. Also checks what any file can show."""
    check_limit(path, size := path.stat().st_size, "bytes", MAX_CHECKPOINT_BYTES)
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise InputError(f"{path} is empty. Copy it again.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, and not the model. Run `git lfs pull`.")
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise InputError(f"{path} is a web page, and not the model. Download it again.")
    if not start.startswith(b"PK"):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile:
        raise InputError(f"{path} is truncated: its archive has no end. Copy it again.") from None
    limit = min(MAX_CHECKPOINT_BYTES, MAX_PACKING * size + 2**20)
    check_limit(path, sum(member.file_size for member in members), "bytes unpacked", limit)
    names = {member.filename.rpartition("/")[2] for member in members}
    is_export = not names.isdisjoint(("archive_format", "serialized_exported_program.json"))
    return ".pt2" if is_export else "TorchScript" if "constants.pkl" in names else None


def unpickle(path: Path) -> tuple[Any, bool]:
    """The content, with inert stand-ins for its classes, and whether any of those were layers."""
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        stand_ins: Any = [
            (_InertDict if re.search("([dD]ict|CfgNode)$", name) else _Inert, name)
            for name in named
            if DATA.fullmatch(name)
        ]
        with torch.serialization.safe_globals(stand_ins):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.findall(r"GLOBAL (\S+)", str(error))
        with path.open("rb") as file:
            is_pickle = file.read(2).startswith((b"\x80", b"PK"))
        if not named and not is_pickle:
            raise InputError(f"{path} is no checkpoint of PyTorch, safetensors or ONNX.") from error
        raise CodeInFile(
            f"{path} is not a file of plain weights{f' (it names {first_few(named)})' * bool(named)}, and "
            f"loading anything else could run code. {EXPORT} {TRUST}"
        ) from error
    except Exception as error:  # a damaged file fails in many ways
        raise InputError(f"{path} is truncated or damaged ({first_line(error)}). Copy it again.") from error
    return content, any(name.startswith("torch.nn.modules.") for name in named)
