"""A hash of all that a live object can run or read: its state, its code, and whatever that code refers to.

Steps are cached under it, so an edit to any of the user's code must change it. It follows references in
memory, as they are now, and does not depend on files. Where it meets something that it cannot see into,
the fingerprint is random, and nothing is reused.
"""

import dis
import functools
import hashlib
import importlib
import importlib.util
import logging
import secrets
import sys
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

# Their name and version stand for their code. Any other package is followed like the user's own.
LIBRARIES = {"PIL", "albumentations", "cv2", "einops", "kornia", "lightning", "lightning_fabric", "numpy"}
LIBRARIES |= {"opacus", "peft", "pytorch_lightning", "scipy", "timm", "torch", "torchmetrics", "torchvision"}
LIBRARIES |= {"transformers"}
# Code that uses one of these names can depend on files, the environment, or code that it finds by a name.
REACHES_OUTSIDE = {"open", "read_text", "read_bytes", "load", "loadtxt", "load_file", "safe_load", "exists"}
REACHES_OUTSIDE |= {"environ", "getenv", "exec", "globals", "__import__", "import_module"}
# What Python notes about a class or module, and no behaviour depends on.
NOTES = {"__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"}
NOTES |= {"__annotate_func__", "__annotations_cache__", "__annotations__", "__dataclass_fields__"}
MAX_OBJECTS = 1_000_000

_PLAIN = (type(None), bool, int, float, complex, str, bytes, type(Ellipsis), torch.dtype, torch.memory_format)


class _Opaque(Exception):
    """The behaviour of something cannot be told from what it holds."""


def fingerprint(*objects: object) -> str:
    digest = hashlib.sha256()
    seen: dict[int, tuple[int, object]] = {}  # holding each object keeps its id from being used again
    waiting: list[Any] = [objects]
    try:
        while waiting:
            value = waiting.pop()
            if type(value) in _PLAIN:
                digest.update(f"{value!r},".encode(errors="backslashreplace"))
            elif isinstance(value, memoryview):
                digest.update(value)
            elif id(value) in seen:
                digest.update(f"#{seen[id(value)][0]},".encode())
            elif len(seen) > MAX_OBJECTS:
                raise _Opaque
            else:
                if type(value) is not tuple:  # Python shares equal tuples as it pleases
                    seen[id(value)] = len(seen), value
                parts = list(_parts(value))
                digest.update(f"{type(value).__name__}[{len(parts)}],".encode())
                waiting += parts
    except Exception:  # an object that refuses to be looked into can raise anything
        return secrets.token_hex()
    return digest.hexdigest()


def _parts(value: Any) -> Iterable[object]:
    """What the value's behaviour depends on."""
    if type(value) in (list, tuple):
        return value
    if type(value) is dict:
        return [part for entry in value.items() for part in entry]
    if type(value) in (set, frozenset):
        return sorted(value, key=repr)
    if isinstance(value, torch.Tensor):
        numbers = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data
        return type(value), value.dtype, tuple(value.shape), numbers
    if isinstance(value, ModuleType):
        return _module_parts(value, None)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, value.co_varnames
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, logging.Logger | np.ufunc):
        return [repr(value)]
    if isinstance(value, BuiltinFunctionType) and not _is_library(value.__module__ or "builtins"):
        raise _Opaque  # the user's own compiled extension
    if isinstance(value, torch.nn.Module):  # its own way of pickling could leave state out
        return type(value), vars(value)
    return _pickled_parts(value)


def _pickled_parts(value: Any) -> Iterable[object]:
    is_descriptor = hasattr(value, "__objclass__") and hasattr(value, "__get__")
    if is_descriptor:  # a slot, or a method of a built-in class
        return value.__objclass__, value.__name__
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):  # it is found by its name
        return reduced, type(value), getattr(value, "__wrapped__", None)
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _is_library(module: str) -> bool:
    """Whether the module is Python's or one of the `LIBRARIES`, and not a user's file of the same name."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    is_python = package in sys.stdlib_module_names and (file is None or file.startswith(sys.base_prefix))
    return is_python or package in LIBRARIES


def _library_name(module: str, name: str) -> str:
    return f"{module}.{name} {getattr(sys.modules.get(module.partition('.')[0]), '__version__', '')}"


def _is_users_function(value: object) -> bool:
    return isinstance(value, FunctionType) and not _is_library(value.__globals__.get("__name__", ""))


def _module_parts(
    module: ModuleType, names: set[str] | None, above: tuple[ModuleType, ...] = ()
) -> list[object]:
    """What the module's attributes with these `names` depend on, or all its attributes without `names`."""
    is_library = _is_library(module.__name__)
    parts: list[object] = [_library_name(module.__name__, "")] if is_library else []
    for name, value in sorted(vars(module).items()) if names is None else _named(vars(module), names):
        if isinstance(value, ModuleType) and names is not None:
            if value is not module and value not in above:
                parts += _module_parts(value, names, (*above, module))
            continue
        # Of a library's attributes, only the functions that the user has patched in count.
        counts = _is_users_function(value) if is_library else not name.startswith("__")
        if counts:
            parts += [name, value]
    return parts


def _named(namespace: dict[str, Any], names: set[str]) -> list[tuple[str, Any]]:
    return [(name, namespace[name]) for name in sorted(names) if name in namespace]


def _class_parts(kind: type) -> Iterable[object]:
    if _is_library(kind.__module__):
        attributes = (value for base in kind.__mro__ for value in vars(base).values())
        patched = filter(_is_users_function, attributes)
        return _library_name(kind.__module__, kind.__qualname__), *patched
    return kind.__bases__, {name: value for name, value in vars(kind).items() if name not in NOTES}


def _function_parts(function: FunctionType) -> Iterator[object]:
    # A library's decorator keeps the user's function in its closure.
    yield [cell.cell_contents for cell in function.__closure__ or ()]
    if not _is_users_function(function):
        yield _library_name(function.__globals__["__name__"], function.__qualname__)
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
    codes = list(_with_inner_code(function.__code__))
    names = {name for code in codes for name in code.co_names}
    # What a constructor has read is in the object that it made.
    if names & REACHES_OUTSIDE and function.__name__ != "__init__":
        raise _Opaque
    instructions = (step for code in codes for step in dis.get_instructions(code))
    loaded = {step.argval for step in instructions if step.opname == "LOAD_GLOBAL"}
    referred = [value for _, value in _named(function.__globals__, loaded)]
    for code in codes:
        referred += _imported_by(code, function.__globals__.get("__package__"))
    for value in referred:
        if isinstance(value, ModuleType) and ("getattr" not in names or _is_library(value.__name__)):
            yield _module_parts(value, names)
        else:
            yield value


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _imported_by(code: CodeType, package: str | None) -> list[ModuleType]:
    """The modules that the code imports when it runs."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    modules = []
    for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            name = importlib.util.resolve_name("." * level.argval + step.argval, package)
            if not _is_library(name):
                modules.append(importlib.__import__(name, fromlist=wanted.argval or ()))
    return modules
