"""Keeps checkpoints under their SHA-256, so that one can be audited after its file has been overwritten.

A model folder is kept as its files, and a JSON object that gives each file's hash.
"""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path

from leakgauge.digests import file_digest
from leakgauge.errors import InputError
from leakgauge.store.base import Place
from leakgauge.store.local import inside

CHECKPOINTS = "v1/checkpoints"
SHA256 = re.compile(r"[0-9a-f]{64}")
MAX_LISTING_BYTES = 2**22


def is_kept(store: Place, sha256: str) -> bool:
    return store.stat(f"{CHECKPOINTS}/{sha256}") is not None


def keep(store: Place, path: Path, deep: bool = False) -> str:
    """Stores a file or a folder, and returns its hash. A folder's subfolders are kept only with `deep`."""
    if path.is_dir():
        files = sorted(file for file in path.glob("**/*" if deep else "*") if file.is_file())
        hashes = {file.relative_to(path).as_posix(): keep(store, file) for file in files}
        listing = json.dumps(hashes).encode()
        sha256 = hashlib.sha256(listing).hexdigest()
        store.write(f"{CHECKPOINTS}/{sha256}", listing)
    elif not is_kept(store, sha256 := file_digest(path)):
        store.upload(f"{CHECKPOINTS}/{sha256}", path)
    return sha256


def restore(store: Place, sha256: str, path: Path, is_part: bool = False) -> None:
    """Copies a kept checkpoint to `path`. A missing or damaged one is dropped: `FileNotFoundError`."""
    if not SHA256.fullmatch(sha256):
        raise InputError(f"{sha256[:80]!r} is not a SHA-256.")
    if entry := store.stat(f"{CHECKPOINTS}/{sha256}"):
        store.download(entry, path)
    if not entry or file_digest(path) != sha256:
        store.delete(f"{CHECKPOINTS}/{sha256}")
        path.unlink(missing_ok=True)
        raise FileNotFoundError(f"{store.address} has no whole copy of the checkpoint {sha256}.")
    if not is_part and (listing := _as_listing(path)):
        path.unlink()
        for name, file in listing.items():
            restore(store, file, inside(path, name), is_part=True)


def _as_listing(path: Path) -> dict[str, str] | None:
    """The hashes of a kept folder's files, or None if this is a file of weights."""
    with path.open("rb") as file, suppress(ValueError, RecursionError):
        listing = json.loads(file.read(MAX_LISTING_BYTES))
        if isinstance(listing, dict) and all(SHA256.fullmatch(str(value)) for value in listing.values()):
            return listing
    return None
