"""Makes files and folders that only their owner can read."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

UNFINISHED = ".writing-"  # starts the name of anything that is not whole yet


def make_private(folder: Path) -> Path:
    """Creates the folder and its missing parents, for their owner alone."""
    for path in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        path.mkdir(mode=0o700, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary file to write, which then replaces `path` atomically."""
    handle, name = tempfile.mkstemp(dir=make_private(path.parent), prefix=UNFINISHED)
    os.close(handle)
    try:
        yield Path(name)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
