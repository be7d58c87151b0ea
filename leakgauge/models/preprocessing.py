"""How a photo becomes a classifier's input, and where each of those settings came from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import Pictures, Size, channel_tensor, channels_first, stack_images
from leakgauge.data.resizing import Interpolation, Mode, resized
from leakgauge.errors import InputError, first_line
from leakgauge.models.fingerprint import fingerprint

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
GEOMETRY = ("size", "resize", "crop_share", "interpolation")
SETTINGS = (*GEOMETRY, "bgr", "mean", "std")

# Where a setting came from. One that has none of these origins is a guess.
Origin = Literal["options", "model", "transform", "search"]
ORIGIN_WORDS: dict[Origin | None, str] = {
    "options": "given by you",
    "model": "stated by the model",
    "transform": "taken from your transform or data set",
    "search": "found by the loss on training images",
    None: "assumed",
}
SETTING_WORDS = {
    "size": "size",
    "resize": "resize mode",
    "crop_share": "crop share",
    "interpolation": "interpolation",
    "bgr": "channel order",
    "mean": "mean and deviation",
}


@dataclass(frozen=True)
class Preprocessing:
    """Resizing gives RGB pixels from 0 to 1, which attacks work on. `Network` then applies the colour
    settings: `bgr`, `mean` and `std`."""

    size: Size
    mean: tuple[float, ...] = IMAGENET_MEAN  # in the model's channel order; one value for grey images
    std: tuple[float, ...] = IMAGENET_STD
    bgr: bool = False
    resize: Mode = "crop"
    crop_share: float = 1.0
    interpolation: Interpolation = "bicubic"
    as_stored: bool = False  # without the EXIF rotation and the transparency that a viewer applies
    transform: Transform | None = None  # where there is one, it does the resizing
    origins: dict[str, Origin] = field(default_factory=dict, compare=False, repr=False)

    @property
    def channels(self) -> int:
        return len(self.mean)

    def is_guess(self, setting: str) -> bool:
        return setting not in self.origins

    def with_settings(self, origin: Origin, **settings: Any) -> Preprocessing:
        """A copy with these settings changed, and marked as coming from `origin`."""
        origins = self.origins | {name: origin for name in settings if name in SETTINGS}
        return replace(self, **settings, origins=origins)

    def stated_by(self, origin: Origin) -> Preprocessing:
        """A copy with every setting marked as coming from `origin`."""
        return replace(self, origins=dict.fromkeys(SETTINGS, origin))

    def with_pixels(self, mean: float, std: float) -> Preprocessing:
        """A copy with this mean and deviation for every channel."""
        return replace(self, mean=(float(mean),) * self.channels, std=(float(std),) * self.channels)

    def describe(self) -> str:
        def numbers(values: tuple[float, ...]) -> str:
            return ",".join(f"{value:.4g}" for value in (values[:1] if len(set(values)) == 1 else values))

        if self.transform and self.origins.get("resize") == "transform":
            fitted = "from your transform"
        else:
            share = f" to the central {self.crop_share:.1%}" if self.crop_share < 1 else ""
            fitted = f"({self.resize}{share}, {self.interpolation})"
        colours = "grey" if self.channels == 1 else "BGR" if self.bgr else "RGB"
        stored = ", ignoring EXIF rotation and transparency" if self.as_stored else ""
        return (
            f"{self.size[0]}×{self.size[1]} pixels {fitted}{stored}, {colours}, "
            f"with mean {numbers(self.mean)} and deviation {numbers(self.std)}"
        )

    def describe_origins(self) -> str:
        by_origin: dict[str, list[str]] = {}
        for setting, word in SETTING_WORDS.items():
            by_origin.setdefault(ORIGIN_WORDS[self.origins.get(setting)], []).append(word)
        if len(by_origin) == 1:
            return f"All of it is {next(iter(by_origin))}."
        return " ".join(f"{origin.capitalize()}: {', '.join(words)}." for origin, words in by_origin.items())

    def opened(self, pictures: Pictures) -> Pictures:
        return replace(pictures, as_stored=self.as_stored) if isinstance(pictures, ImageSet) else pictures

    def pixels(self, images: Iterable[Image.Image]) -> Tensor:
        """The images at the model's input size: (n, 3, height, width), RGB from 0 to 1."""
        if self.transform:
            return torch.stack([self.transform.pixels(image) for image in images])
        settings = self.size, self.resize, self.crop_share, self.interpolation
        return stack_images(resized(image, *settings) for image in images)


def per_channel(values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    """One value for each channel, from one value or three."""
    return values if len(values) == channels else (sum(values) / len(values),) * channels


@dataclass(frozen=True)
class Transform:
    """Someone else's function from a photo to a model's input: the user's, or a library's.

    Its colour handling is undone here and done again by `Network`. So real images get exactly the input that
    the function gives, and an attack still has plain pixels to work on.
    """

    call: Callable[[Image.Image], Any]
    size: Size
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool
    digest: str

    def pixels(self, image: Image.Image) -> Tensor:
        planes = _apply(self.call, image)
        if planes.shape != (len(self.mean), *self.size):
            raise InputError(
                f"The transform gives images of the shapes {(len(self.mean), *self.size)} and "
                f"{tuple(planes.shape)}. It must give them all one size."
            )
        pixels = planes * channel_tensor(self.std) + channel_tensor(self.mean)
        return (pixels.flip(0) if self.bgr else pixels).expand(3, -1, -1)


class RandomTransform(InputError):
    """The transform gives another result each time, so the model cannot have been evaluated with it."""


def from_transform(
    call: Callable[..., Any], photo_size: Size, origin: Origin, digest: str | None = None
) -> Preprocessing:
    """Learns the size and the colour handling by trying the transform on plain images of `photo_size`."""
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(*photo_size, 3), dtype=np.uint8))
    with torch.random.fork_rng([]):
        first, *others = (_apply(call, noise) for _ in range(16))
    if not all(torch.equal(first, other) for other in others):
        raise RandomTransform(
            "The transform is random. Pass the one that you evaluate with, without augmentation."
        )

    channels, height, width = first.shape
    black, white, red = (
        _apply(call, Image.new("RGB", noise.size, colour))[:, height // 2, width // 2].double()
        for colour in ("black", "white", "red")
    )
    spans = white - black
    if (spans.abs() > 1e-6).all():
        mean, std = _rounded(-black / spans), _rounded(1 / spans)
    else:  # it normalises each image by its own pixels, as if all had about this mean and deviation
        mean, std = (0.5,) * channels, (0.25,) * channels
    bgr = channels == 3 and int((red - black).abs().argmax()) == 2
    transform = Transform(call, (height, width), mean, std, bgr, digest or fingerprint(call))
    found = Preprocessing((height, width), mean, std, bgr, transform=transform).stated_by(origin)
    if isinstance(call(noise), Image.Image):  # it only resizes
        return replace(found, origins=dict.fromkeys(GEOMETRY, origin))
    return found


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(round(value, 7) + 0.0 for value in values.tolist())  # adding 0.0 turns -0.0 into 0.0


def _apply(call: Callable[..., Any], image: Image.Image) -> Tensor:
    """The transform's output for one image, as (channels, height, width)."""
    try:
        output = call(image)
        values = np.asarray(output)
        planes = torch.tensor(values / 255 if isinstance(output, Image.Image) else values.copy())
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"The transform must turn a PIL image into a tensor: {first_line(error)}") from error
    if planes.ndim == 4 and len(planes) == 1:
        planes = planes[0]
    return channels_first(planes, "The transform").float()
