"""The store's format. It holds arrays and JSON alone, so that nothing in it can run code.

v1/<key> holds the SHA-256 of an artifact, and then the artifact: a safetensors file whose metadata
carries the values that are not arrays.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import safetensors.numpy

Payload = dict[str, Any]  # arrays and JSON values, by name
DIGEST_BYTES = 32


class Backend(Protocol):
    def read(self, name: str) -> bytes | None: ...
    def write(self, name: str, content: bytes) -> None: ...
    def delete(self, name: str) -> None: ...


def encode(payload: Payload) -> bytes:
    arrays = {k: np.asarray(v, order="C") for k, v in payload.items() if isinstance(v, np.ndarray)}
    rest = {k: v for k, v in payload.items() if k not in arrays}
    return safetensors.numpy.save(arrays, {"leakgauge": json.dumps(rest, sort_keys=True, allow_nan=False)})


def decode(content: bytes) -> Payload:
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"]["leakgauge"]) | safetensors.numpy.load(content)


@dataclass(frozen=True)
class Artifact:
    """A stored payload. Holding one costs no memory; `digest` names its content."""

    store: "Store"
    key: str
    digest: str

    def read(self) -> bytes:
        found = self.store.read(self.key)
        if found is None:
            raise OSError(f"The stored artifact {self.key} was removed or damaged during the run.")
        return found[1]

    def load(self) -> Payload:
        return decode(self.read())


class Store:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def read(self, key: str) -> tuple[str, bytes] | None:
        """The digest and content under a key, unless they are missing or damaged."""
        record = self.backend.read(f"v1/{key}") or b""
        digest, content = record[:DIGEST_BYTES], record[DIGEST_BYTES:]
        return (digest.hex(), content) if hashlib.sha256(content).digest() == digest else None

    def find(self, key: str) -> Artifact | None:
        found = self.read(key)
        return Artifact(self, key, found[0]) if found else None

    def put(self, key: str, payload: Payload) -> Artifact:
        content = encode(payload)
        digest = hashlib.sha256(content).digest()
        self.backend.write(f"v1/{key}", digest + content)
        return Artifact(self, key, digest.hex())

    def delete(self, key: str) -> None:
        self.backend.delete(f"v1/{key}")
