"""Decodes images, and turns them into tensors and back."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps
from torch import Tensor

from leakgauge.errors import InputError
from leakgauge.limits import MAX_PIXELS, check_limit

Size = tuple[int, int]  # height, width
# Pillow has others, of which EPS would start Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")


class Pictures(Protocol):
    """Anything that a judge can read: real images or reconstructions."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Image.Image: ...


@dataclass(frozen=True)
class Selection:
    """A selection from other pictures. Each is read only when it is asked for."""

    pictures: Pictures
    rows: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Image.Image:
        return self.pictures[self.rows[index]]


def open_stored(file: Path | BinaryIO, name: object = "An image") -> Image.Image:
    """Opens an image and checks its size, without decoding the pixels."""
    try:
        stored = Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError:
        raise InputError(f"{name} has far more pixels than the limit of {MAX_PIXELS:,}.") from None
    check_limit(name, stored.width * stored.height, "pixels", MAX_PIXELS)
    return stored


def shown_size(stored: Image.Image) -> Size:
    """The size that a viewer shows, after the EXIF rotation. Pillow has already applied that to a TIFF."""
    is_turned = stored.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8) and stored.format != "TIFF"
    return (stored.width, stored.height) if is_turned else (stored.height, stored.width)


def to_rgb(stored: Image.Image) -> Image.Image:
    """The picture that a viewer shows."""
    image = ImageOps.exif_transpose(stored)
    if image.mode.startswith(("I", "F")):  # 16-bit integers, or floats of unknown range
        levels = np.nan_to_num(np.asarray(image))
        white = 65535
        if image.mode == "F" and levels.max() <= 256:
            white = 255 if levels.max() > 2 else 1
        image = Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def depends_on_viewer(content: bytes) -> bool:
    """Whether the picture that a viewer shows differs from the pixels as they are stored."""
    with open_stored(io.BytesIO(content)) as stored:
        return stored.has_transparency_data or stored.getexif().get(ExifTags.Base.Orientation, 1) > 1


def open_image(file: Path | BinaryIO, as_stored: bool = False) -> Image.Image:
    """`as_stored` ignores the EXIF rotation and any transparency, as torchvision's `ImageFolder` does."""
    with open_stored(file) as stored:
        return stored.convert("RGB") if as_stored else to_rgb(stored)


def pick(pictures: Pictures, rows: slice | Iterable[int]) -> Iterator[Image.Image]:
    return (pictures[row] for row in (range(len(pictures))[rows] if isinstance(rows, slice) else rows))


def to_tensor(images: Iterable[Image.Image], size: Size) -> Tensor:
    """Scales and centre-crops the images to (n, 3, height, width), from 0 to 1."""
    return stack_images(ImageOps.fit(image, size[::-1], Image.Resampling.BICUBIC) for image in images)


def stack_images(images: Iterable[Image.Image]) -> Tensor:
    """Joins RGB images of one size into (n, 3, height, width), from 0 to 1."""
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2) / 255


def channels_first(image: Tensor, source: str) -> Tensor:
    """Gives (channels, height, width), from that shape, (height, width) or (height, width, channels)."""
    planes = image[None] if image.ndim == 2 else image
    if planes.ndim == 3 and len(planes) not in (1, 3):
        planes = planes.movedim(2, 0)
    if planes.ndim != 3 or len(planes) not in (1, 3):
        raise InputError(
            f"{source} gives a tensor of shape {tuple(image.shape)}, which is no grey or RGB image."
        )
    return planes


def channel_tensor(values: Sequence[float]) -> Tensor:
    """One value for each channel as (channels, 1, 1), which broadcasts over images."""
    return torch.tensor(values).view(-1, 1, 1)


def to_pixels(images: Tensor) -> NDArray[np.uint8]:
    """From the form of `to_tensor` to (n, height, width, 3)."""
    return (images * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
