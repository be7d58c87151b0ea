"""The format of cached steps. It holds arrays and JSON alone, so that nothing in it can run code.

v1/steps/<key> holds a checksum of the key and the artifact, and then the artifact: a safetensors file
whose metadata carries the values that are not arrays.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from leakgauge.store.base import Place

Payload = dict[str, Any]  # arrays and JSON values, by name
STEPS = "v1/steps"
CHECKSUM_BYTES = 32


class ArtifactLost(LookupError):
    """An artifact was removed or changed after the run had found it."""


def encode(payload: Payload) -> bytes:
    arrays = {k: np.asarray(v, order="C") for k, v in payload.items() if isinstance(v, np.ndarray)}
    rest = {k: v for k, v in payload.items() if k not in arrays}
    return safetensors.numpy.save(arrays, {"leakgauge": json.dumps(rest, sort_keys=True, allow_nan=False)})


def decode(content: bytes) -> Payload:
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"]["leakgauge"]) | safetensors.numpy.load(content)


def checksum(key: str, digest: str) -> bytes:
    """Covers the key as well as the content, so that an artifact copied to another key is rejected."""
    return hashlib.sha256(f"{key}:{digest}".encode()).digest()


@dataclass(frozen=True)
class Artifact:
    """A reference to a stored payload, which is read only by `load`. `digest` is the payload's hash."""

    store: Store
    key: str
    digest: str

    def load(self) -> Payload:
        found = self.store.read(self.key)
        if found is None or found[0] != self.digest:
            raise ArtifactLost(f"The stored step {self.key} was removed or changed during the run.")
        return found[1]


@dataclass(frozen=True)
class Store:
    place: Place

    def read(self, key: str) -> tuple[str, Payload] | None:
        """The digest and payload under a key, unless they are missing or damaged."""
        record = self.place.read(f"{STEPS}/{key}") or b""
        content = record[CHECKSUM_BYTES:]
        digest = hashlib.sha256(content).hexdigest()
        try:
            return (digest, decode(content)) if record[:CHECKSUM_BYTES] == checksum(key, digest) else None
        except ValueError, TypeError, KeyError, safetensors.SafetensorError:
            return None

    def find(self, key: str) -> Artifact | None:
        found = self.read(key)
        return Artifact(self, key, found[0]) if found else None

    def put(self, key: str, payload: Payload) -> Artifact:
        content = encode(payload)
        digest = hashlib.sha256(content).hexdigest()
        self.place.write(f"{STEPS}/{key}", checksum(key, digest) + content)
        return Artifact(self, key, digest)

    def delete(self, key: str) -> None:
        self.place.delete(f"{STEPS}/{key}")
