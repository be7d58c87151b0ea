"""Finds the checkpoints in a watched folder or bucket, and copies each to the store once it is whole."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from leakgauge.data.walking import is_junk
from leakgauge.digests import digest_of
from leakgauge.errors import InputError
from leakgauge.models.checkpoints import files
from leakgauge.store.base import Entry, Place
from leakgauge.store.checkpoints import keep, restore
from leakgauge.store.folder import Folder
from leakgauge.store.local import inside

SEEN = "v1/seen"
# What a trainer saves beside a model, in files that look like checkpoints.
COMPANIONS = ["optimizer.*", "scheduler.*", "scaler.*", "rng_state*", "training_args.*"]


class Checkpoint(NamedTuple):
    place: Place
    name: str  # within the place; a model folder's ends with a slash
    files: tuple[Entry, ...]
    awaited: tuple[str, ...] = ()  # the names of further files of the model, which are not there yet

    @property
    def modified(self) -> float:
        return max(file.modified for file in self.files)

    @property
    def is_folder(self) -> bool:
        return self.name.endswith("/")

    @property
    def settling(self) -> float:
        """Seconds without change before it counts as written. An object in a bucket appears whole."""
        if self.is_folder or len(self.files) > 1:
            return 8
        return 2 if isinstance(self.place, Folder) else 0

    def may_be_unfinished(self) -> bool:
        paths = [PurePosixPath(file.name) for file in self.files]
        if self.awaited or (self.is_folder and not files.makes_a_model([path.name for path in paths])):
            return True
        if not isinstance(self.place, Folder):
            return False
        weights = [path for path in paths if path.suffix in files.CHECKPOINT_SUFFIXES]
        return any(files.may_be_unfinished(self.place.root / path) for path in weights)


def find_checkpoints(place: Place) -> list[Checkpoint]:
    """The checkpoints at any depth in the place, oldest first."""
    folders: dict[str, dict[str, Entry]] = defaultdict(dict)
    listed = {entry.name: entry for entry in place.entries()}
    for entry in listed.values():
        if not any(is_junk(part) or part.startswith("tmp-checkpoint") for part in entry.name.split("/")):
            folder, _, name = entry.name.rpartition("/")
            folders[folder][name] = entry
    found = []
    for folder, entries in folders.items():
        weights = files.matching(entries, files.WEIGHTS)
        if weights and any(name in entries for name in files.CONFIGS):
            names = weights + files.matching(entries, files.SETTINGS_FILES)
            found.append(Checkpoint(place, f"{folder}/", tuple(entries[name] for name in names)))
            continue
        for name, entry in entries.items():
            is_checkpoint = PurePosixPath(name).suffix.lower() in files.CHECKPOINT_SUFFIXES
            if is_checkpoint and not files.matching([name], COMPANIONS):
                found.append(_with_its_parts(place, entry, listed))
    # Each shard has led to the same checkpoint, and an ONNX file's weights are no checkpoint of their own.
    parts = {file for checkpoint in found for file in checkpoint.files[1:]}
    found = [checkpoint for checkpoint in set(found) if checkpoint.files[0] not in parts]
    return sorted(found, key=lambda checkpoint: (checkpoint.modified, checkpoint.name))


def _with_its_parts(place: Place, entry: Entry, listed: dict[str, Entry]) -> Checkpoint:
    path = PurePosixPath(entry.name)
    names = files.shard_names(path.name)
    if path.suffix.lower() == ".onnx" and entry.size <= files.MAX_GRAPH_BYTES:
        names = [path.name, *_external_data(place, entry)]
    names = [str(path.parent / name) for name in names]
    present = tuple(listed[name] for name in names if name in listed) or (entry,)
    return Checkpoint(place, present[0].name, present, tuple(name for name in names if name not in listed))


@lru_cache(maxsize=10_000)
def _external_data(place: Place, entry: Entry) -> list[str]:
    """Each version of a file is read once, although the place is listed every few seconds."""
    return files.external_data(place.read(entry.name) or b"")


def take_copy(checkpoint: Checkpoint, store: Place, again: bool = False) -> str:
    """Keeps the checkpoint in the store and returns its SHA-256, which is noted to save a second read."""
    note = f"{SEEN}/{digest_of(checkpoint.place.address, checkpoint.files)}"
    if not again and (known := store.read(note)) and len(known) == 64 and known.isalnum():
        return known.decode()
    with tempfile.TemporaryDirectory() as folder:
        top = PurePosixPath(checkpoint.files[0].name).parent
        for file in checkpoint.files:
            path = inside(Path(folder), str(PurePosixPath(file.name).relative_to(top)))
            checkpoint.place.download(file, path)
        is_several = checkpoint.is_folder or len(checkpoint.files) > 1
        sha256 = keep(store, Path(folder), deep=True) if is_several else keep(store, path)
    store.write(note, sha256.encode())
    return sha256


@contextmanager
def kept_copy(watched: Place, name: str, sha256: str, store: Place) -> Iterator[Path]:
    """A temporary copy of the checkpoint as it landed: from the store, or else from the watched place."""
    with tempfile.TemporaryDirectory() as folder:
        own_name = PurePosixPath(f"{watched.address}/{name}").name
        try:
            restore(store, sha256, path := inside(Path(folder), own_name))
        except FileNotFoundError:
            current = next((each for each in find_checkpoints(watched) if each.name == name), None)
            if not current or take_copy(current, store, again=True) != sha256:
                problem = f"Neither the store nor {watched.address} holds {name} ({sha256})."
                raise InputError(problem) from None
            restore(store, sha256, path := inside(Path(folder, "again"), own_name))
        # A file that was kept with its parts has come back as a folder of them.
        yield path / own_name if path.is_dir() and not name.endswith("/") else path
