"""Labelled images on disk, read one at a time so that memory does not grow with a data set."""

import hashlib
import io
import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from leakgauge.data.copies import SKETCH_LENGTH, Sketches, has_copy
from leakgauge.data.images import Size, open_image
from leakgauge.digests import digest_of
from leakgauge.errors import InputError


class ImageFile(NamedTuple):
    path: Path | bytes  # the content itself, on a machine that lacks the file
    label: int
    sha256: str
    size: Size
    sketch: bytes  # see `copies.sketch`. It is a thumbnail, so it must never reach a store.

    def content(self) -> bytes:
        """The file's bytes. Steps are cached under its hash, so a file that has changed since is refused."""
        content = self.path if isinstance(self.path, bytes) else self.path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise InputError("An image was changed during the audit. Run it again.")
        return content


@dataclass(frozen=True)
class ImageSet:
    """Labelled files, kept in the order of their hashes: names and places never change a result."""

    files: tuple[ImageFile, ...] = ()
    as_stored: bool = False  # see `open_image`

    @classmethod
    def of(cls, files: Iterable[ImageFile]) -> ImageSet:
        return cls(tuple(sorted(files, key=lambda file: (file.sha256, file.label))))

    @classmethod
    def distinct(cls, files: Iterable[ImageFile]) -> ImageSet:
        """Keeps one of the files that have the same bytes."""
        return cls.of({file.sha256: file for file in cls.of(files).files}.values())

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Image.Image:
        return open_image(io.BytesIO(self.files[index].content()), self.as_stored)

    @cached_property
    def digest(self) -> str:
        return digest_of([(file.sha256, file.label) for file in self.files])

    @property
    def labels(self) -> list[int]:
        return [file.label for file in self.files]

    @property
    def sketches(self) -> Sketches:
        joined = b"".join(file.sketch for file in self.files)
        return np.frombuffer(joined, np.uint8).reshape(-1, SKETCH_LENGTH)

    def without_copies_of(self, others: ImageSet) -> ImageSet:
        """Drops the pictures that `others` has too, even if recompressed, resized or mirrored."""
        copied = has_copy(self.sketches, others.sketches)
        return ImageSet(tuple(itertools.compress(self.files, ~copied)))

    def _numbered_by_class(self) -> Iterator[tuple[int, ImageFile]]:
        seen: Counter[int] = Counter()
        for file in self.files:
            yield seen[file.label], file
            seen[file.label] += 1

    def per_class(self, count: int) -> ImageSet:
        return self.up_to(Counter(dict.fromkeys(self.labels, count)))

    def up_to(self, counts: Counter[int]) -> ImageSet:
        return ImageSet.of(file for rank, file in self._numbered_by_class() if rank < counts[file.label])

    def up_to_from_parts(self, counts: Counter[int], parts: int) -> ImageSet:
        """Up to `counts` images of each class, from the first `parts` thirds of the set, in that order.

        The first third trains the evaluation model, so its features are in the store already.
        """
        files: tuple[ImageFile, ...] = ()
        for number in range(parts):
            files += self.part(number, of=3).up_to(counts - Counter(file.label for file in files)).files
        return ImageSet.of(files)

    def sample(self, total: int) -> ImageSet:
        """About `total` images, and equally many of each class that has enough."""
        return self.per_class(math.ceil(total / max(1, len(set(self.labels)))))

    def part(self, number: int, of: int) -> ImageSet:
        """One of several disjoint parts, which share each class evenly."""
        return ImageSet.of(file for rank, file in self._numbered_by_class() if rank % of == number)

    def batches(self, size: int) -> list[ImageSet]:
        return [ImageSet(self.files[start : start + size]) for start in range(0, len(self), size)]

    def only(self, labels: Collection[int]) -> ImageSet:
        wanted = set(labels)
        return ImageSet(tuple(file for file in self.files if file.label in wanted))

    def without(self, hashes: Collection[str]) -> ImageSet:
        return ImageSet(tuple(file for file in self.files if file.sha256 not in hashes))

    def relabel(self, new: dict[int, int]) -> ImageSet:
        """The images of the classes in `new`, under their new labels."""
        return ImageSet.of(file._replace(label=new[file.label]) for file in self.files if file.label in new)
