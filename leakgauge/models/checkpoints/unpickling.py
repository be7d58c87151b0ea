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
from leakgauge.models.checkpoints.files import first_bytes, is_archive
from leakgauge.models.checkpoints.old_format import DICTIONARY, read_old_format

HOW_TO_LOAD = (
    "Export its weights with torch.save(model.state_dict(), path) and pass --arch, or export it to ONNX. "
    "If you trust its source, pass --trust-model-code."
)
# The classes of settings and scores that are saved beside weights, and the functions that rebuild arrays.
DATA = re.compile(
    r".*\.[A-Z]\w*|(numpy|datetime|collections|functools|torch|torchvision)\..*"
    r"|(builtins|__builtin__)\.(dict|list|set|int|long|float|str|unicode|bool|tuple|object)"
    r"|_codecs\.encode|copy_?reg\._reconstructor"
)
MAX_PACKING = 200  # how many times larger than its file an archive may unpack


class CodeInFile(InputError):
    """The file is a model that cannot be loaded without running it."""

    @classmethod
    def because(cls, problem: str) -> CodeInFile:
        return cls(f"{problem} {HOW_TO_LOAD}")


def damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is truncated or damaged ({first_line(error)}). Copy it again.")


class _Inert:
    """Stands in for a class that a checkpoint names. It takes any content, and does nothing with it."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _InertDict:
    def __new__(cls, *args: Any) -> Any:
        return OrderedDict()  # torch lets a pickle fill no other class


def check_file(path: Path) -> None:
    """Refuses a file whose size, first bytes or list of contents show that it cannot be loaded."""
    size, start = path.stat().st_size, first_bytes(path, 64)
    check_limit(path, size, "bytes", MAX_CHECKPOINT_BYTES)
    if not start:
        raise InputError(f"{path} is empty. Copy it again.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, and not the model. Run `git lfs pull`.")
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise InputError(f"{path} is a web page, and not the model. Download it again.")
    members = _archive_members(path)
    limit = min(MAX_CHECKPOINT_BYTES, MAX_PACKING * size + 2**20)
    check_limit(path, sum(member.file_size for member in members), "bytes unpacked", limit)
    if any(member.filename.endswith("/constants.pkl") for member in members):
        raise InputError(
            f"{path} is a TorchScript file, which PyTorch no longer loads. With the PyTorch that saved it, "
            "run torch.save(torch.jit.load(FILE).state_dict(), 'weights.pt') and pass --arch, or export it "
            "to ONNX."
        )


def is_exported_program(path: Path) -> bool:
    """Whether torch.export wrote it. Such a file usually ends in .pt2."""
    return any(member.filename.endswith("/archive_format") for member in _archive_members(path))


def _archive_members(path: Path) -> list[zipfile.ZipInfo]:
    if not is_archive(path):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.infolist()
    except zipfile.BadZipFile:
        raise InputError(f"{path} is truncated: its archive has no end. Copy it again.") from None


def unpickle(path: Path) -> tuple[Any, bool]:
    """Returns the content, with inert stand-ins for its classes, and whether any of those were layers."""
    if not is_archive(path) and first_bytes(path, 1) != b"\x80":
        raise InputError(f"{path} is no checkpoint of PyTorch 0.3 or later, safetensors or ONNX.")
    try:
        content, named = _read_archive(path) if is_archive(path) else read_old_format(path, DATA)
    except pickle.UnpicklingError as error:
        named = re.findall(r"GLOBAL (\S+)", str(error))
        detail = f" (it names {first_few(named)})" if named else ""
        problem = f"{path} is not a file of plain weights{detail}, and loading anything else could run code."
        raise CodeInFile.because(problem) from error
    except InputError:
        raise
    except Exception as error:  # a damaged file fails in many ways
        raise damaged(path, error) from error
    return content, any(name.startswith("torch.nn.modules.") for name in named)


def _read_archive(path: Path) -> tuple[Any, list[str]]:
    named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins: Any = [
        (_InertDict if DICTIONARY.search(name) else _Inert, name) for name in named if DATA.fullmatch(name)
    ]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True), named
