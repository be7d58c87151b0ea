"""Brings what earlier releases stored up to date."""

import shutil
from pathlib import Path

import filelock

from leakgauge.addresses import cache_folder, data_folder
from leakgauge.private_files import UNFINISHED, make_private, replacing
from leakgauge.progress import console
from leakgauge.store.artifacts import STEPS
from leakgauge.store.base import Place

MOVED = "STORE-MOVED.txt"


def current_folder(root: Path) -> Path:
    """Where a store's files are now. The default store was once in the cache folder, which gets wiped.

    It moves when the default store is first opened. A configuration that names the old folder follows it.
    """
    is_default = root == data_folder() and root != cache_folder()
    if is_default and (cache_folder() / "v1").is_dir():
        _move_default_store()
    return data_folder() if root == cache_folder() and (root / MOVED).exists() else root


def _move_default_store() -> None:
    """The old files go only once all of them have arrived, so an interrupted move starts again."""
    old, new = cache_folder() / "v1", make_private(data_folder()) / "v1"
    with filelock.FileLock(make_private(cache_folder() / "locks") / "moving", mode=0o600):
        if not old.is_dir():  # another process was quicker
            return
        try:
            old.rename(new)
        except OSError:  # another disk, or a store that is in use already
            leftover = old.with_name(f"{UNFINISHED}v1")
            shutil.copytree(old, new, copy_function=_copy_whole, dirs_exist_ok=True)
            shutil.rmtree(leftover, ignore_errors=True)
            shutil.rmtree(old.rename(leftover))
        with replacing(cache_folder() / MOVED) as note:
            note.write_text(f"The history and the stored steps are now in {data_folder()}.\n")
    console.print(f"The store has moved from {cache_folder()} to {data_folder()}.", soft_wrap=True)


def _copy_whole(source: str, target: str) -> None:
    with replacing(Path(target)) as copy:
        shutil.copy2(source, copy)


def delete_thumbnails(store: Place) -> None:
    """The step `measure_images` stored numbers from which small copies of private images can be rebuilt."""
    store.delete_folder(f"{STEPS}/measure_images")
