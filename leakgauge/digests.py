"""Content hashes: the identity of every input and artifact."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_digest(paths: list[Path]) -> str:
    """Of one file, or of the hashes of several."""
    digests = list(map(file_digest, paths))
    return digests[0] if len(digests) == 1 else digest_of(digests)


def digest_of(*parts: object) -> str:
    """Hash JSON values, arrays, dataclasses of them, and objects that carry a `digest` of their content.

    A field that a dataclass keeps out of its `repr` is only a note, and does not count.
    """
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=content_of).encode()).hexdigest()


def content_of(part: Any) -> dict[str, Any]:
    if isinstance(part, np.ndarray | np.generic):
        return {"array": [part.dtype.str, part.shape, hashlib.sha256(part.tobytes()).hexdigest()]}
    if hasattr(part, "digest"):
        return {"digest": part.digest}
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.repr}


def seed_of(*parts: object) -> int:
    """A random seed that is fixed by the parts, and unrelated to that of any other parts."""
    return int(digest_of(*parts)[:8], 16)
