"""Reads, as data, the checkpoints that PyTorch wrote before version 1.6.

Such a file is five pickles (a magic number, a protocol, facts about the system, the content, and the keys of
its storages), and then each storage as an 8-byte count and its raw bytes. A storage is the flat array of
numbers that one or more tensors look into.

The pickles are never handed to `pickle`. `_Reader` follows their instructions itself, and imports nothing.
"""

import math
import mmap
import pickletools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from torch import Tensor

from leakgauge.limits import MAX_CHECKPOINT_BYTES, MAX_PICKLE_STEPS, check_limit

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
MAX_DIMENSIONS = 16
DICTIONARY = re.compile("([dD]ict|CfgNode)$")  # the names of classes that a plain dictionary can stand for

# The closed list of names that mean anything to the reader.
STORAGE_TYPES = {
    f"{package}.{name}Storage": dtype
    for package in ("torch", "torch.cuda")
    for name, dtype in {
        "Float": torch.float32,
        "Double": torch.float64,
        "Half": torch.float16,
        "BFloat16": torch.bfloat16,
        "Long": torch.int64,
        "Int": torch.int32,
        "Short": torch.int16,
        "Char": torch.int8,
        "Byte": torch.uint8,
        "Bool": torch.bool,
    }.items()
}
TENSOR_BUILDERS = ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2")
PARAMETER_BUILDERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")

# Pickle instructions, by what they do.
LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES)\d?")
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(frozen=True)
class _Name:
    """A class or function that the file names."""

    text: str


class _Inert:
    """Stands in for an object of any other class, such as the training script's arguments."""


def read_old_format(path: Path, harmless: re.Pattern[str]) -> tuple[Any, list[str]]:
    """The content, and the names in it. A name that is not `harmless` raises `UnpicklingError`."""
    # Reading from a map never allocates more than the file holds, whatever length a pickle claims.
    with path.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as file:
        reader = _Reader(path, file, harmless)
        if reader.next_pickle() != MAGIC_NUMBER:
            raise UnpicklingError("it is a pickle that torch.save did not write")
        _protocol, _system, content, keys = (reader.next_pickle() for _ in range(4))
        reader.fill_storages(keys)
    return content, sorted(reader.names)


class _Reader:
    def __init__(self, path: Path, file: mmap.mmap, harmless: re.Pattern[str]) -> None:
        self.path, self.file, self.harmless = path, file, harmless
        self.names: set[str] = set()
        self.storages: dict[str, Tensor] = {}  # empty until `fill_storages`
        self.storage_bytes = self.steps = 0

    def next_pickle(self) -> Any:
        stack: list[Any] = []
        marks: list[int] = []
        memo: dict[int, Any] = {}

        def take(count: int | None = None) -> list[Any]:
            """That many values off the stack, or all since the last mark."""
            start = marks.pop() if count is None else len(stack) - count
            taken = stack[start:]
            del stack[start:]
            return taken

        for instruction, argument, _ in pickletools.genops(self.file):  # type: ignore[arg-type]
            self._count_steps(1)
            match name := instruction.name:
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case "MARK":
                    marks.append(len(stack))
                case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                    memo[len(memo) if argument is None else argument] = stack[-1]
                case "GET" | "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument])  # type: ignore[index]
                case "EMPTY_DICT":
                    stack.append({})
                case "EMPTY_LIST":
                    stack.append([])
                case "EMPTY_SET":
                    stack.append(_Inert())
                case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(take(None if name == "TUPLE" else int(name[-1]))))
                case "APPEND" | "APPENDS" | "ADDITEMS":
                    items = take(1 if name == "APPEND" else None)
                    if isinstance(stack[-1], list):
                        stack[-1].extend(items)
                case "SETITEM" | "SETITEMS":
                    items = take(2 if name == "SETITEM" else None)
                    if isinstance(stack[-1], dict):
                        stack[-1].update(_entries(zip(items[::2], items[1::2], strict=True)))
                case "GLOBAL":
                    stack.append(self._name(*str(argument).split(" ")))
                case "STACK_GLOBAL":
                    stack.append(self._name(*take(2)))
                case "REDUCE" | "NEWOBJ":
                    stack.append(self._call(*take(2)))
                case "BUILD":  # an object's attributes, which no weights are among
                    take(1)
                case "BINPERSID":
                    stack.append(self._reference(*stack.pop()))
                case _ if name in CONSTANTS:
                    stack.append(CONSTANTS[name])
                case _ if LITERAL.fullmatch(name):
                    stack.append(argument)
                case _:
                    raise ValueError(f"it has the pickle instruction {name}")
        return stack.pop()

    def _count_steps(self, steps: int) -> None:
        self.steps += steps
        check_limit(self.path, self.steps, "pickle instructions or more", MAX_PICKLE_STEPS)

    def _name(self, module: object, attribute: object) -> _Name:
        text = f"{_text(module)}.{_text(attribute)}"
        if text not in self.names and not self.harmless.fullmatch(text):
            raise UnpicklingError(f"GLOBAL {text}")
        self.names.add(text)
        return _Name(text)

    def _call(self, function: _Name, arguments: tuple[Any, ...]) -> Any:
        if function.text in TENSOR_BUILDERS:
            return self._tensor(*arguments[:4])
        if function.text in PARAMETER_BUILDERS:
            return arguments[0]
        if not DICTIONARY.search(function.text):
            return _Inert()
        # Python 2 passes an OrderedDict's entries as a list.
        entries = arguments[0] if arguments and isinstance(arguments[0], list) else []
        self._count_steps(len(entries))
        return _entries(entries)

    def _reference(self, kind: object, *details: Any) -> Any:
        """A storage, or a layer's class in a whole pickled model."""
        if kind == "module":
            return details[0]
        storage_type, key, _device, count, view = details
        if _text(key) not in self.storages:
            dtype = STORAGE_TYPES[storage_type.text]
            self.storage_bytes += _whole_number(count) * dtype.itemsize
            if self.storage_bytes > len(self.file):
                raise ValueError("its tensors are larger than the file")
            self.storages[key] = torch.empty(count, dtype=dtype)
        if view is None:
            return self.storages[key]
        _view_key, start, length = view
        return self.storages[key].narrow(0, _whole_number(start), _whole_number(length))

    def _tensor(
        self, storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Tensor:
        if not storage.is_contiguous() or storage.ndim != 1 or max(len(shape), len(strides)) > MAX_DIMENSIONS:
            raise ValueError("a tensor is malformed")
        count = math.prod(map(_whole_number, shape))
        check_limit(self.path, count * storage.itemsize, "bytes of weights", MAX_CHECKPOINT_BYTES)
        if count == 0:
            return storage.new_empty(shape)
        reach = sum((size - 1) * _whole_number(stride) for size, stride in zip(shape, strides, strict=True))
        if _whole_number(offset) + reach >= len(storage):
            raise ValueError("a tensor reaches past its storage")
        return storage.as_strided(shape, strides, int(storage.storage_offset()) + offset)

    def fill_storages(self, keys: list[str]) -> None:
        """Reads the storages' bytes. All must be there, or a tensor would show uninitialised memory."""
        if Counter(map(_text, keys)) != Counter(self.storages.keys()):
            raise ValueError("it lists other storages than its tensors use")
        for key in keys:
            storage = self.storages[key]
            count = int.from_bytes(self.file.read(8), "little")
            content = self.file.read(storage.nbytes)
            if count != len(storage) or len(content) != storage.nbytes:
                raise ValueError("a storage is not as long as it says")
            storage.view(torch.uint8).numpy().data[:] = content


def _entries(pairs: Any) -> dict[Any, Any]:
    """A dictionary of the pairs whose key is text. Hashing any other key, if nested, could take for ever."""
    return {key: value for key, value in pairs if isinstance(key, str)}


def _text(value: object) -> str:
    if not isinstance(value, str) or len(value) > 1000:
        raise ValueError("a name is not a short text")
    return value


def _whole_number(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**62:
        raise ValueError("a size or an offset is not a whole number")
    return value
