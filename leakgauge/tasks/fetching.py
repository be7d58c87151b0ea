"""Checks the places that an audit writes to, and brings its inputs from buckets to this machine."""

from pathlib import Path
from typing import TypeVar

from leakgauge.addresses import is_bucket
from leakgauge.config import FILE_OR_NAME, PATH_OPTIONS, CommonOptions
from leakgauge.errors import Problems
from leakgauge.store import open_place
from leakgauge.store.local import local_path

Options = TypeVar("Options", bound=CommonOptions)
INPUTS = (PATH_OPTIONS | FILE_OR_NAME) - {"store", "out", "watch", "baseline"}


def with_local_copies(options: Options, problems: Problems, model: Path | None = None) -> Options:
    """The same options, with a local path for each input in a bucket. `model` is at hand already."""
    local = {"model": str(model)} if model else {}
    wanted = {
        name: value for name, value in options if name in INPUTS and name not in local and is_bucket(value)
    }
    paths = {name: problems.attempt(local_path, address) for name, address in wanted.items()}
    problems.attempt(open_place(options.store).check_writable)
    if not all(paths.values()):
        raise problems.error()
    return options.model_copy(update=local | {name: str(path) for name, path in paths.items()})
