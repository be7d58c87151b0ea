"""Simple properties of images and captions, from which the blind baseline guesses without the target."""

import io
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from leakgauge.data.images import open_image

SIDE = 224
BANDS = (4, 8, 16, 32, 48, 64, 88, 112)  # cycles across the image
# How members are described where a property is higher for them, and where it is lower.
WORDS = {
    "pixels": ("larger", "smaller"),
    "aspect": ("wider", "taller"),
    "bytes": ("less compressed", "more compressed"),
    "quantisation": ("more compressed", "less compressed"),
    "blocks": ("more compressed", "less compressed"),
    "is_jpeg": ("more often JPEG files", "less often JPEG files"),
    "edges": ("harsher from pixel to pixel", "smoother from pixel to pixel"),
    "brightness": ("brighter", "darker"),
    "contrast": ("higher in contrast", "lower in contrast"),
    "saturation": ("more colourful", "less colourful"),
    "warmth": ("redder", "bluer"),
    "green": ("greener", "less green"),
    **{f"band_{band}": ("sharper", "blurrier") for band in BANDS[1:]},
    "caption_length": ("given longer captions", "given shorter captions"),
    "caption_count": ("given more captions", "given fewer captions"),
    "caption_style": ("captioned more often in whole sentences", "captioned less often in whole sentences"),
}


def image_properties(content: bytes) -> dict[str, float]:
    """The properties by name. They are stored, so none may reveal where things are in the picture."""
    with Image.open(io.BytesIO(content)) as stored:
        tables = getattr(stored, "quantization", None)
    image = open_image(io.BytesIO(content))
    corner = np.asarray(image.crop((0, 0, min(image.width, 512), min(image.height, 512))).convert("L"), float)
    steps = np.abs(np.diff(corner, axis=1, prepend=corner[:, :1])).mean(0) + 0.01
    side = SIDE if min(image.size) > 64 else 64
    even = image.resize((side, side), Image.Resampling.BICUBIC)
    colours, grey = np.asarray(even, float) / 255, np.asarray(even.convert("L"), float) / 255
    red, green, blue = colours.mean((0, 1))
    window, rings = _rings(side)
    spectrum = np.abs(np.fft.rfft2((grey - grey.mean()) * window)) ** 2
    power = np.bincount(rings, spectrum.ravel(), len(BANDS) + 1) + 1e-6
    found = {
        "pixels": np.log(image.width * image.height),
        "aspect": np.log(image.width / image.height),
        "bytes": np.log(len(content) / (image.width * image.height)),
        "quantisation": np.log1p(np.mean(tables[0])) if tables and 0 in tables else 0,
        "blocks": np.log(steps[8::8].mean() / steps.mean()) if len(steps) > 8 else 0,
        "is_jpeg": bool(tables),
        "edges": np.log(steps.mean()),
        "brightness": grey.mean(),
        "contrast": grey.std(),
        "saturation": np.ptp(colours, axis=2).mean(),
        "warmth": red - blue,
        "green": green - (red + blue) / 2,
    }
    for n in range(1, len(BANDS)):
        found[f"band_{BANDS[n]}"] = np.log(power[n] / power[n - 1])
    return {name: float(value) for name, value in found.items()}


def caption_properties(captions: Sequence[str]) -> dict[str, float]:
    return {
        "caption_length": float(np.mean([np.log1p(len(text)) for text in captions])),
        "caption_count": len(captions),
        "caption_style": float(np.mean([text[0].isupper() + text.endswith(".") for text in captions])),
    }


@cache
def _rings(side: int) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """A window against edge effects, and the band of each frequency."""
    cycles = np.hypot(*np.meshgrid(np.fft.rfftfreq(side, 1 / side), np.fft.fftfreq(side, 1 / side)))
    return np.outer(np.hanning(side), np.hanning(side)), np.searchsorted(BANDS, cycles.ravel())
