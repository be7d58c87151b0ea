"""Finds class folders and image files, past junk and links that lead in circles."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from leakgauge.limits import MAX_FILES, check_limit

SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jp2",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
SUFFIXES |= {".dcm", ".heic", ".heif"}  # not readable, and so counted and named rather than passed over
JUNK = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def is_junk(name: str) -> bool:
    return name.startswith(".") or name in JUNK


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def name_under(root: Path, path: Path) -> str:
    """The path relative to `root`, as text that any report can hold even if the name is not UTF-8."""
    name = Path(os.path.relpath(path, root if root.is_dir() else root.parent)).as_posix()
    return name.encode(errors="replace").decode()


def folders_in(parent: Path) -> list[Path]:
    """The subfolders, sorted as torchvision sorts them, without junk and without links that lead back up."""
    real_parent = parent.resolve()
    found = (path for path in parent.iterdir() if os.path.isdir(path) and not is_junk(path.name))  # noqa: PTH112
    found = (path for path in found if not real_parent.is_relative_to(path.resolve()))
    return sorted(found, key=lambda path: path.name)


def image_files(folders: list[Path], others: Collection[Path] = ()) -> Iterator[tuple[Path, int]]:
    """Each image under the folders, with the index of its folder among them.

    A link is not followed to a folder that is read anyway, that holds one, or that is among the `others`.
    """
    known, count = {path.resolve() for path in (*folders, *others)}, 0
    above = {parent for path in known for parent in path.parents}

    def should_follow(link: Path) -> bool:
        real = link.resolve()
        if real in above or not known.isdisjoint((real, *real.parents)):
            return False
        known.add(real)
        above.update(real.parents)
        return True

    for place, top in enumerate(folders):
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            with os.scandir(folder) as listing:
                for entry in listing:
                    count += 1
                    check_limit(top.parent, count, "files or more", MAX_FILES)
                    if is_junk(entry.name):
                        continue
                    is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
                    if is_folder and (not entry.is_symlink() or should_follow(folder / entry.name)):
                        waiting.append(folder / entry.name)
                    elif not is_folder and is_image_name(entry.name):
                        yield folder / entry.name, place
