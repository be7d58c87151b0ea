"""What this machine keeps for itself: copies of inputs that lie in a bucket, and locks."""

import os
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

import filelock

from leakgauge.addresses import cache_folder, is_bucket
from leakgauge.digests import digest_of
from leakgauge.errors import InputError
from leakgauge.private_files import UNFINISHED, make_private
from leakgauge.store.base import Entry, for_each
from leakgauge.store.places import split_address


def copies_folder() -> Path:
    return cache_folder() / "copies"


def lock(*subject: object) -> filelock.BaseFileLock:
    """A lock among the processes of one machine. It is released when its holder ends, even by a crash."""
    return filelock.FileLock(make_private(cache_folder() / "locks") / digest_of(*subject), mode=0o600)


def inside(folder: Path, name: str) -> Path:
    """`folder / name`, unless the name leads outside. Anyone who can write to a bucket chooses its names."""
    parts = PurePosixPath(name.replace("\\", "/")).parts
    if not parts or parts[0].startswith("/") or ".." in parts:
        raise InputError(f"The file name {name!r} leads out of its folder. Remove it from the bucket.")
    return folder.joinpath(*parts)


def local_path(address: str, beside: Collection[str] = ()) -> Path:
    """The file or folder at an address, on this machine. Only what has changed is downloaded.

    A copy never changes afterwards, so audits can share it while the bucket moves on. `beside` names
    more files to put next to it, where they exist.
    """
    if not is_bucket(address):
        return Path(address).expanduser()
    place, name = split_address(address)
    entries = [file] if name and (file := place.stat(name)) else place.entries(name)
    if not entries:
        raise InputError(f"{address} does not exist.")
    for other in beside:
        inside(Path(), other)  # refuses a name that leads outside
        entries += filter(None, [place.stat(other)])
    versions = {entry: digest_of(place.address, entry.name, entry.size, entry.version) for entry in entries}
    copy = make_private(copies_folder() / "trees") / digest_of(list(versions.values()))
    if not copy.exists():
        with tempfile.TemporaryDirectory(dir=copy.parent, prefix=UNFINISHED) as building:

            def link(entry: Entry) -> None:
                path = inside(Path(building, "tree"), entry.name)
                file = copies_folder() / "files" / versions[entry]
                if not file.exists():
                    place.download(entry, file)
                make_private(path.parent)
                if entry.name in beside:  # ONNX refuses weights in a file that has a second link
                    shutil.copy(file, path)
                else:
                    path.hardlink_to(file)

            for_each(link, entries)
            with suppress(OSError):  # another audit was quicker
                Path(building, "tree").rename(copy)
    os.utime(copy)  # `prune` goes by the last use
    return copy / name
