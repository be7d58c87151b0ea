"""Artifacts by content, on top of any place that can hold named bytes."""

from leakgauge.store.artifacts import Artifact, Payload, Store, decode, encode
from leakgauge.store.folder import Folder, write_atomically

__all__ = ["Artifact", "Folder", "Payload", "Store", "decode", "encode", "write_atomically"]
