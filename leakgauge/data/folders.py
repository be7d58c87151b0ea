"""Reads folders of images: `train/<class>/` and `test/<class>/`, or one without classes."""

import hashlib
import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from leakgauge.data.images import ImageFile, ImageSet, Size, open_image
from leakgauge.errors import InputError, first_few
from leakgauge.progress import track

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
HELD_OUT = ("test", "val", "valid", "validation")
MAX_UNREADABLE = 0.05


@dataclass(frozen=True)
class Dataset:
    classes: list[str]  # the training folders, sorted as torchvision sorts them
    train: ImageSet
    held_out: ImageSet
    unreadable: list[str]
    duplicates: int  # held-out images that were dropped as copies of another image

    @property
    def common_size(self) -> Size | None:
        """The size of the training images, where nearly all have the same."""
        size, count = Counter(file.size for file in self.train.files).most_common(1)[0]
        return size if count >= 0.9 * len(self.train) else None


def read_dataset(root: Path) -> Dataset:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. --data takes one with train/<class>/ and test/<class>/.")
    splits = {folder.name.lower(): folder for folder in _folders(root)}
    if "train" not in splits:
        raise InputError(f"{root} has no train/ folder. Lay it out as train/<class>/ and test/<class>/.")
    classes = [folder.name for folder in _folders(splits["train"])]
    train, unreadable = _read_split(splits["train"], classes)
    if not train:
        raise InputError(f"{splits['train']} has no readable images in class folders, such as train/cat/.")
    held_out: list[ImageFile] = []
    if folder := next((splits[name] for name in HELD_OUT if name in splits), None):
        if extra := [child.name for child in _folders(folder) if child.name not in classes]:
            raise InputError(
                f"{folder} has classes that train/ lacks: {first_few(extra)}. Rename or move them."
            )
        held_out, more = _read_split(folder, classes)
        unreadable += more
    names = _few_unreadable(root, unreadable, len(train) + len(held_out))
    private = {file.sha256 for file in train}
    fresh = {file.sha256: file for file in held_out if file.sha256 not in private}
    return Dataset(
        classes, ImageSet.of(train), ImageSet.of(fresh.values()), names, len(held_out) - len(fresh)
    )


def read_images(root: Path, option: str) -> tuple[ImageSet, list[str]]:
    """Every image under a folder, without labels, and the names of the unreadable ones."""
    if not root.is_dir():
        raise InputError(f"{option} {root} is not a folder.")
    files, unreadable = _read_split(root, [""])
    if not files:
        raise InputError(f"{option} {root} holds no readable images.")
    return ImageSet.of(files), _few_unreadable(root, unreadable, len(files))


def _few_unreadable(root: Path, unreadable: list[Path], readable: int) -> list[str]:
    names = [path.relative_to(root).as_posix() for path in unreadable]
    if len(names) > MAX_UNREADABLE * readable:
        raise InputError(
            f"{root} has {len(names)} unreadable images: {first_few(names)}. Replace or move them."
        )
    return names


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.iterdir() if path.is_dir() and not _is_junk(path.name))


def _read_split(split: Path, classes: list[str]) -> tuple[list[ImageFile], list[Path]]:
    found = [
        (path, label)
        for label, name in enumerate(classes)
        for path in sorted((split / name).rglob("*"))
        if path.suffix.lower() in SUFFIXES and not any(map(_is_junk, path.relative_to(split).parts))
    ]
    files, unreadable = [], []
    for path, label in track(found, f"Reading {split.name}/"):
        try:
            content = path.read_bytes()
            width, height = open_image(io.BytesIO(content)).size
            files.append(ImageFile(path, label, hashlib.sha256(content).hexdigest(), (height, width)))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
            unreadable.append(path)
    return files, unreadable
