"""Cached steps, checkpoints and past audits, in a folder or a bucket."""

from leakgauge.store.artifacts import Artifact, ArtifactLost, Payload, Store
from leakgauge.store.folder import Folder
from leakgauge.store.places import open_place, open_store, split_address

__all__ = [
    "Artifact",
    "ArtifactLost",
    "Folder",
    "Payload",
    "Store",
    "open_place",
    "open_store",
    "split_address",
]
