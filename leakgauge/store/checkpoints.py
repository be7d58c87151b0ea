"""Keeps checkpoints under their SHA-256, so that one can be audited after its file has been overwritten.

A model folder is kept as its files, and a JSON object that gives each file's hash.
"""

import hashlib
import json
import re
from pathlib import Path

from leakgauge.digests import file_digest
from leakgauge.errors import InputError
from leakgauge.store.base import Place
from leakgauge.store.local import inside

CHECKPOINTS = "v1/checkpoints"


def is_kept(store: Place, sha256: str) -> bool:
    return store.stat(f"{CHECKPOINTS}/{sha256}") is not None


def keep(store: Place, path: Path) -> str:
    """The hash of a file or folder that no longer changes."""
    if path.is_dir():
        listing = json.dumps(
            {file.name: keep(store, file) for file in sorted(path.iterdir()) if file.is_file()}
        ).encode()
        store.write(f"{CHECKPOINTS}/{(sha256 := hashlib.sha256(listing).hexdigest())}", listing)
    elif not is_kept(store, sha256 := file_digest(path)):
        store.upload(f"{CHECKPOINTS}/{sha256}", path)
    return sha256


def restore(store: Place, sha256: str, path: Path, is_folder: bool = False) -> None:
    """Raises `FileNotFoundError` where the copy is missing, or was damaged and has now been dropped."""
    if not re.fullmatch(r"[0-9a-f]{64}", sha256):
        raise InputError(f"{sha256[:80]!r} is not a SHA-256.")
    if entry := store.stat(f"{CHECKPOINTS}/{sha256}"):
        store.download(entry, path)
    if not entry or file_digest(path) != sha256:
        store.delete(f"{CHECKPOINTS}/{sha256}")
        path.unlink(missing_ok=True)
        raise FileNotFoundError(f"{store.address} has no whole copy of the checkpoint {sha256}.")
    if is_folder:
        listing = json.loads(path.read_bytes())
        path.unlink()
        for name, file in listing.items():
            restore(store, file, inside(path, name))
