"""Imports the user's own architecture or transform, from FILE.py:CALLABLE or MODULE:CALLABLE."""

import importlib
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from leakgauge.digests import digest_of
from leakgauge.errors import InputError, first_line


@dataclass
class _UserImports:
    """The folders that an architecture's file imports from, and the modules that were there before it ran."""

    folders: list[Path] = field(default_factory=list)
    known: set[str] = field(default_factory=set)

    def own_modules(self) -> list[str]:
        """The names of the modules imported from the folders since, apart from leakgauge's own."""
        new = sys.modules.keys() - self.known
        return [name for name in new if name.partition(".")[0] != "leakgauge" and self._holds(name)]

    def _holds(self, name: str) -> bool:
        spec = getattr(sys.modules[name], "__spec__", None)
        places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
        tops = [folder / name.partition(".")[0] for folder in self.folders]
        pairs = itertools.product(filter(None, places), tops)
        is_inside = any(Path(place).is_relative_to(top) or place == f"{top}.py" for place, top in pairs)
        return is_inside or name.startswith("leakgauge_arch_")


_LAST = _UserImports()


@contextmanager
def _importing_beside(file: Path, root: Path) -> Iterator[None]:
    """Lets a file import its neighbours, and its own package from `root`.

    All that the last file imported from there is forgotten first. It may have been edited since, and in a
    nightly run two models may each bring a `models`.
    """
    for name in _LAST.own_modules():
        del sys.modules[name]
    for folder in _LAST.folders[:2]:
        with suppress(ValueError):
            sys.path.remove(str(folder))
    _LAST.folders, _LAST.known = [file.parent, root, Path.cwd()], set(sys.modules)
    sys.path[:] = [str(file.parent), *sys.path, str(root)]  # as under `python FILE.py`
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(file.parent))
        sys.path.append(str(file.parent))  # from here on, it must not hide a library
        for name in _LAST.own_modules():
            cloudpickle.register_pickle_by_value(sys.modules[name])  # a Dask worker could not import it


def allow_imports_from_here() -> None:
    """Puts the working folder on the import path, as `python -m MODULE` does."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_callable(spec: str, option: str) -> tuple[Callable[..., Any], str, Path | None]:
    """Returns the callable, its short name, and the file that defines it."""
    place, _, attribute = spec.rpartition(":")
    path = Path(place).expanduser().resolve() if place.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"{option}: {place} does not exist.")
    allow_imports_from_here()
    try:
        module = _run_file(path) if path else importlib.import_module(place)
        builder = getattr(module, attribute)
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"{option} {spec} could not be imported: {first_line(error)}") from error
    file = Path(module.__file__) if module.__file__ else None
    return builder, f"{path.name if path else place}:{attribute}", file


def _run_file(path: Path) -> Any:
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
    root = (packages or [path.parent])[-1].parent
    with _importing_beside(path, root):
        module = ModuleType(f"leakgauge_arch_{digest_of(str(path))[:8]}")
        module.__file__, sys.modules[module.__name__] = str(path), module
        module.__package__ = ".".join(path.parent.relative_to(root).parts)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # bytecode caches can be stale
    return module
