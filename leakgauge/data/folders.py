"""Reads a data set: its training images, its held-out images and their classes."""

import os
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from leakgauge.data.image_sets import ImageFile, ImageSet
from leakgauge.data.images import Size
from leakgauge.data.index import facts_of
from leakgauge.data.labels import readable
from leakgauge.data.layouts import find_held_out, find_splits
from leakgauge.data.splits import Split
from leakgauge.data.walking import image_files, name_under
from leakgauge.errors import InputError, first_few
from leakgauge.limits import MAX_OUTPUTS, check_limit

MAX_UNREADABLE = 0.05


@dataclass(frozen=True)
class Dataset:
    classes: list[str]  # of both splits, sorted as torchvision sorts folders; numbers in a manifest by value
    train: ImageSet
    held_out: ImageSet
    unreadable: list[str]
    copies: ImageSet  # held-out images that were set aside as copies of another image
    splits: tuple[Split, Split]  # what the images were read from
    root: Path  # their names are relative to this
    passed_over: list[str]  # why a held-out split that was found is not used
    held_out_only: Collection[str] = ()  # the classes that the training split does not name
    dropped: list[str] = field(default_factory=list)  # classes that the model has no output for

    @property
    def duplicates(self) -> int:
        return len(self.copies)

    @property
    def scanned(self) -> list[Path]:
        return [folder for split in self.splits for folder in split.scanned]

    def name_of(self, file: ImageFile) -> str:
        scratch = [Path(split.scratch.name) for split in self.splits if split.scratch]
        assert isinstance(file.path, Path)
        return name_under(next(filter(file.path.is_relative_to, scratch), self.root), file.path)

    def person_of(self, file: ImageFile) -> str:
        """Empty where it is not known. Names that differ only in case or spacing take one spelling."""
        return self._people.get(file.path, "")

    @cached_property
    def _people(self) -> dict[Path | bytes, str]:
        spellings: dict[str, str] = {}
        return {
            path: spellings.setdefault(" ".join(unicodedata.normalize("NFKC", name).casefold().split()), name)
            for split in self.splits
            for path, name in split.people.items()
        }

    def relabel(self, classes: list[str], new: dict[int, int]) -> Dataset:
        """Keeps the images of the classes in `new`, under their new labels."""
        train, held_out, copies = (images.relabel(new) for images in (self.train, self.held_out, self.copies))
        return replace(self, classes=classes, train=train, held_out=held_out, copies=copies)

    @property
    def common_size(self) -> Size | None:
        """The size of the training images, where nearly all have the same."""
        size, count = Counter(file.size for file in self.train.files).most_common(1)[0]
        return size if count >= 0.9 * len(self.train) else None

    def possible_class_lists(self) -> list[Dataset]:
        """Each class list that the model may have had: of both splits, of training, or without empty ones."""
        trained = {self.classes[label] for label in set(self.train.labels)}
        tested = {self.classes[label] for label in set(self.held_out.labels)}
        return [self, self.with_training_classes(), *map(self._with_classes, (trained, trained | tested))]

    def with_training_classes(self) -> Dataset:
        return self._with_classes(set(self.classes) - set(self.held_out_only))

    def _with_classes(self, kept: set[str]) -> Dataset:
        if len(kept) == len(self.classes):
            return self
        labels = [label for label, name in enumerate(self.classes) if name in kept]
        new = {label: place for place, label in enumerate(labels)}
        dropped = [name for name in self.classes if name not in kept]
        return replace(self.relabel([self.classes[label] for label in labels], new), dropped=dropped)


def read_dataset(source: Path | Split, test: Path | Split | None = None) -> Dataset:
    """`source` holds both splits, or with `test` it may be the training split itself."""
    if isinstance(source, Split):
        train, held_out, passed_over = source, Split(), list[str]()
        root = Path(os.path.commonpath([file.absolute().parent.parent for file, _ in source.files]))
    else:
        train, held_out, passed_over = find_splits(source, training_only=test is not None)
        root = source
    if test is not None:
        held_out, passed_over = (test, []) if isinstance(test, Split) else find_held_out(test, train)

    classes, training_name = _joined_classes(train, held_out)
    check_limit(root, len(classes), "classes", MAX_OUTPUTS)
    labels = {name: label for label, name in enumerate(classes)}
    listed = [(path, labels[name]) for path, name in train.files]
    listed += [(path, labels[training_name[name]]) for path, name in held_out.files]
    files, unreadable = _read(listed, root, remember=not (train.scratch or held_out.scratch))
    training = ImageSet.of(file for row, file in files.items() if row < len(train.files))
    if not training:
        raise InputError(f"{root} has no readable training images in classes, such as train/cat/1.jpg.")
    others = [file for row, file in files.items() if row >= len(train.files)]
    fresh = ImageSet.distinct(others).without_copies_of(training)
    if others and not fresh:
        passed_over.append(f"Each of the {len(others):,} held-out images is a copy of a training image.")
    copies = ImageSet.of((Counter(others) - Counter(fresh.files)).elements())
    held_out_only = set(classes) - set(train.classes)
    return Dataset(
        classes, training, fresh, unreadable, copies, (train, held_out), root, passed_over, held_out_only
    )


def read_images(root: Path, option: str) -> tuple[ImageSet, list[str]]:
    """Every image under a folder, without labels, and the names of the unreadable ones."""
    if not root.is_dir():
        raise InputError(f"{option} {root} is not a folder.")
    files, unreadable = _read(list(image_files([root])), root)
    if not files:
        raise InputError(f"{option} {root} holds no readable images.")
    return ImageSet.of(files.values()), unreadable


def _read(
    listed: list[tuple[Path, int]], root: Path, remember: bool = True
) -> tuple[dict[int, ImageFile], list[str]]:
    """The readable files by their row, and the names of the others."""
    facts = facts_of([path for path, _ in listed], root, remember)
    columns = zip(listed, facts["sha256"].tolist(), facts["size"].tolist(), facts["sketch"], strict=True)
    files = {
        row: ImageFile(path, label, sha256.decode(), tuple(size), sketch.tobytes())
        for row, ((path, label), sha256, size, sketch) in enumerate(columns)
        if sha256
    }
    names = sorted(name_under(root, path) for row, (path, _) in enumerate(listed) if row not in files)
    if len(names) > max(MAX_UNREADABLE * len(files), min(3, len(files) // 5)):
        raise InputError(
            f"{root} has {len(names)} unreadable images: {first_few(names)}. Replace or move them."
        )
    return files, names


def _joined_classes(train: Split, held_out: Split) -> tuple[list[str], dict[str, str]]:
    """All the classes, and the training split's spelling of each held-out one."""
    exact, spelling = set(train.classes), {readable(name): name for name in train.classes}
    own = {name: name if name in exact else spelling.get(readable(name), name) for name in held_out.classes}
    if own and exact and exact.isdisjoint(own.values()):
        raise InputError(
            f"The held-out classes ({first_few(list(own))}) are none of the training ones "
            f"({first_few(train.classes)}). Name them alike."
        )
    classes = exact | set(own.values())
    if train.in_output_order:
        return [*train.classes, *sorted(classes - exact)], own
    if not (train.numbered and all(map(str.isdecimal, classes))):
        return sorted(classes), own
    # Numbers from 0 are the outputs themselves, so one without images keeps its place.
    numbers = {int(name) for name in classes}
    gaps = set(range(min(max(numbers), MAX_OUTPUTS))) - numbers if 0 in numbers else set()
    return sorted(classes | set(map(str, gaps)), key=int), own
