"""Reads each image file once, and remembers what it found until the file changes."""

import hashlib
import io
import math
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from leakgauge.addresses import cache_folder
from leakgauge.data.copies import SKETCH_LENGTH, sketch
from leakgauge.data.images import open_stored, shown_size, to_rgb
from leakgauge.digests import digest_of
from leakgauge.errors import InputError
from leakgauge.limits import MAX_IMAGE_BYTES, check_limit
from leakgauge.private_files import replacing
from leakgauge.progress import track

# `key` stands for the file's name, size and times. An unreadable file has an empty `sha256`.
FACTS = np.dtype([("key", "S32"), ("sha256", "S64"), ("size", "i4", 2), ("sketch", "u1", SKETCH_LENGTH)])
FILES_AT_ONCE = 200


def facts_of(paths: list[Path], root: Path, remember: bool) -> NDArray[Any]:
    """A row of `FACTS` for each path. With `remember`, they are saved in the index of the folder `root`."""
    file = cache_folder() / "image-index" / digest_of(str(root.absolute()), str(FACTS))
    facts = np.zeros(len(paths), FACTS)
    facts["key"] = [_key(path) for path in paths]
    stored = np.zeros(0, FACTS)
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(file) as archive:
        stored = archive["facts"]
    places = {key: place for place, key in enumerate(stored["key"].tolist())}
    found = np.array([places.get(key, -1) for key in facts["key"].tolist()], int)
    facts[found >= 0] = stored[found[found >= 0]]
    missing = np.flatnonzero((found < 0) & (facts["key"] != b""))
    if not len(missing):
        return facts

    def read(row: int) -> None:
        try:
            facts[row] = facts["key"][row], *_read(paths[row])
        except InputError:
            raise
        except Exception:  # a damaged image fails in many ways
            return

    groups = np.array_split(missing, math.ceil(len(missing) / FILES_AT_ONCE))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for rows in track(groups, f"Reading {root.name}"):
            list(pool.map(read, rows))
    if remember:
        with suppress(OSError), replacing(file) as new, new.open("wb") as opened:  # it only saves time
            np.savez(opened, facts=facts[facts["sha256"] != b""])
    return facts


def _key(path: Path) -> bytes:
    """Changes whenever the file does. It has the ctime, because a copy can keep the size and the mtime."""
    try:
        found = path.stat()
    except OSError, ValueError:
        return b""
    check_limit(path, found.st_size, "bytes", MAX_IMAGE_BYTES)
    named = f"{path!r} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}".encode()
    return hashlib.blake2b(named, digest_size=16).hexdigest().encode() if stat.S_ISREG(found.st_mode) else b""


def _read(path: Path) -> tuple[str, tuple[int, int], NDArray[np.uint8]]:
    content = path.read_bytes()
    stored = open_stored(io.BytesIO(content), path)
    size = shown_size(stored)
    stored.draft("RGB", (128, 128))  # a large JPEG decodes several times faster at a fraction of its size
    return hashlib.sha256(content).hexdigest(), size, sketch(to_rgb(stored))
