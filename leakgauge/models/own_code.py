"""Imports the user's own architecture, from FILE.py:CALLABLE or MODULE:CALLABLE."""

import importlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle

from leakgauge.digests import digest_of
from leakgauge.errors import InputError, first_line

# What the last file added to the path and to the modules.
_FOLDERS: list[str] = []
_MODULES: list[str] = []


@contextmanager
def _beside(file: Path, root: Path) -> Iterator[None]:
    """Lets a file import its neighbours, and its own package from `root`.

    Those of the last file are forgotten first: in a nightly run, two models may each bring a `models`.
    """
    for folder in _FOLDERS:
        with suppress(ValueError):
            sys.path.remove(folder)
    for name in _MODULES:
        sys.modules.pop(name, None)
    _FOLDERS[:], _MODULES[:], known = [str(file.parent), str(root)], [], set(sys.modules)
    sys.path[:] = [_FOLDERS[0], *sys.path, _FOLDERS[1]]  # as under `python FILE.py`
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.append(sys.path.pop(sys.path.index(_FOLDERS[0])))  # from here on, it must not hide a library
        for name in sys.modules.keys() - known:
            spec = getattr(sys.modules[name], "__spec__", None)
            places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
            tops = tuple(
                f"{Path(folder, name.partition('.')[0])}{end}"
                for folder in _FOLDERS
                for end in (os.sep, ".py")
            )
            if name.startswith("leakgauge_arch_") or any(
                f"{place}{os.sep}".startswith(tops) for place in places
            ):
                _MODULES.append(name)
                cloudpickle.register_pickle_by_value(sys.modules[name])  # a Dask worker could not import it


def allow_imports_from_here() -> None:
    """As under `python -m MODULE`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_builder(spec: str) -> tuple[Callable[..., Any], str, Path | None]:
    """The callable, its short name, and its file."""
    place, _, attribute = spec.rpartition(":")
    path = Path(place).expanduser().resolve() if place.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"--arch: {place} does not exist.")
    allow_imports_from_here()
    try:
        module = _run_file(path) if path else importlib.import_module(place)
        builder = getattr(module, attribute)
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"--arch {spec} could not be imported: {first_line(error)}") from error
    return (
        builder,
        f"{path.name if path else place}:{attribute}",
        Path(module.__file__) if module.__file__ else None,
    )


def _run_file(path: Path) -> Any:
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
    root = (packages or [path.parent])[-1].parent
    with _beside(path, root):
        module = type(sys)(f"leakgauge_arch_{digest_of(str(path))[:8]}")
        module.__file__, sys.modules[module.__name__] = str(path), module
        module.__package__ = ".".join(path.parent.relative_to(root).parts)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # bytecode caches can be stale
    return module
