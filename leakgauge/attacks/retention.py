"""A check on the attack itself: real features survive changes that adversarial noise does not."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from PIL import Image, ImageFilter

from leakgauge.data.images import Pictures, open_image, pick
from leakgauge.models.target import Target


def _jpeg(image: Image.Image) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=25)
    return open_image(file)


# No attack may use these.
TRANSFORMS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG compression": _jpeg,
    "blurring": lambda image: image.filter(ImageFilter.GaussianBlur(1)),
}


def count_retained(
    target: Target, pictures: Pictures, outputs: Sequence[int], device: torch.device
) -> dict[str, int]:
    """How many pictures the target still gives to their own output, after each transform."""
    counts = {}
    # They are at the input size already, so they must not be cropped again.
    target = target.with_preprocessing(
        replace(target.preprocessing, resize="squash", crop_share=1, transform=None)
    )
    for name, transform in TRANSFORMS.items():
        logits = target.predict([transform(image) for image in pick(pictures, slice(None))], device)
        counts[name] = int((logits.argmax(1) == torch.tensor(outputs)).sum())
    return counts
