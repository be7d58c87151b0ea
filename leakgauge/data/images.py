"""Images on disk, read one at a time so that memory does not grow with a data set."""

import hashlib
import io
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps
from torch import Tensor

from leakgauge.digests import digest_of
from leakgauge.errors import InputError
from leakgauge.limits import MAX_PIXELS, check_limit

Size = tuple[int, int]  # height, width
# Pillow has others, of which EPS would start Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")


class Pictures(Protocol):
    """Anything that a judge can read: real images or reconstructions."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Image.Image: ...


def open_stored(file: Path | BinaryIO, name: object = "An image") -> Image.Image:
    """Reads no more than the header."""
    try:
        stored = Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        raise InputError(f"{name} has far more pixels than the limit of {MAX_PIXELS:,}.") from None
    check_limit(name, stored.width * stored.height, "pixels", MAX_PIXELS)
    return stored


def shown_size(stored: Image.Image) -> Size:
    turned = stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return stored.size if turned and stored.format != "TIFF" else stored.size[::-1]  # Pillow turns a TIFF


def to_rgb(stored: Image.Image) -> Image.Image:
    """The picture that a viewer shows."""
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):  # 16 bits, or fractions
        levels = np.nan_to_num(np.asarray(image))
        white = 65535 if image.mode != "F" or levels.max() > 256 else 255 if levels.max() > 2 else 1
        image = Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = (
            ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
            or image
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def open_image(file: Path | BinaryIO) -> Image.Image:
    with open_stored(file) as stored:
        return to_rgb(stored)


def pick(pictures: Pictures, rows: slice | Iterable[int]) -> Iterator[Image.Image]:
    return (pictures[row] for row in (range(len(pictures))[rows] if isinstance(rows, slice) else rows))


def to_tensor(images: Iterable[Image.Image], size: Size) -> Tensor:
    """Scale and centre-crop to (n, 3, height, width), from 0 to 1."""
    fitted = [np.asarray(ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC)) for image in images]
    return torch.from_numpy(np.stack(fitted)).permute(0, 3, 1, 2) / 255


def to_pixels(images: Tensor) -> NDArray[np.uint8]:
    """From the form of `to_tensor` to (n, height, width, 3)."""
    return (images * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()


class ImageFile(NamedTuple):
    path: Path | bytes  # the content itself, on a machine that lacks the file
    label: int
    sha256: str
    size: Size

    def content(self) -> bytes:
        """Steps are cached under the hash, so a file that has changed since must not be used."""
        content = self.path if isinstance(self.path, bytes) else self.path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise InputError("An image was changed during the audit. Run it again.")
        return content


@dataclass(frozen=True)
class ImageSet:
    """Labelled files, kept in the order of their hashes: names and places never change a result."""

    files: tuple[ImageFile, ...] = ()

    @classmethod
    def of(cls, files: Iterable[ImageFile]) -> "ImageSet":
        return cls(tuple(sorted(files, key=lambda file: (file.sha256, file.label))))

    @classmethod
    def distinct(cls, files: Iterable[ImageFile]) -> "ImageSet":
        """One of each content."""
        return cls.of({file.sha256: file for file in cls.of(files).files}.values())

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Image.Image:
        return open_image(io.BytesIO(self.files[index].content()))

    @cached_property
    def digest(self) -> str:
        return digest_of([(file.sha256, file.label) for file in self.files])

    @property
    def labels(self) -> list[int]:
        return [file.label for file in self.files]

    def _ranked(self) -> Iterator[tuple[int, ImageFile]]:
        seen: Counter[int] = Counter()
        for file in self.files:
            yield seen[file.label], file
            seen[file.label] += 1

    def per_class(self, count: int) -> "ImageSet":
        return self.up_to(Counter(dict.fromkeys(self.labels, count)))

    def up_to(self, counts: Counter[int]) -> "ImageSet":
        return ImageSet.of(file for rank, file in self._ranked() if rank < counts[file.label])

    def sample(self, total: int) -> "ImageSet":
        """About `total` images, and equally many of each class that has enough."""
        return self.per_class(-(-total // max(1, len(set(self.labels)))))

    def part(self, number: int, of: int) -> "ImageSet":
        """One of several disjoint parts, which share each class evenly."""
        return ImageSet.of(file for rank, file in self._ranked() if rank % of == number)

    def batches(self, size: int) -> list["ImageSet"]:
        return [ImageSet(self.files[start : start + size]) for start in range(0, len(self), size)]

    def only(self, labels: Collection[int]) -> "ImageSet":
        wanted = set(labels)
        return ImageSet(tuple(file for file in self.files if file.label in wanted))

    def without(self, hashes: Collection[str]) -> "ImageSet":
        return ImageSet(tuple(file for file in self.files if file.sha256 not in hashes))

    def relabel(self, new: dict[int, int]) -> "ImageSet":
        """The images of the classes in `new`, under their new labels."""
        return ImageSet.of(file._replace(label=new[file.label]) for file in self.files if file.label in new)
