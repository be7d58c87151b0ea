"""Brings a photo to a model's input size, pixel for pixel as torchvision and timm do."""

import math
from typing import Literal

import numpy as np
from PIL import Image

from leakgauge.data.images import Size

Mode = Literal["crop", "squash", "pad"]
# Pillow's filters smooth an image as they shrink it. OpenCV's do not, which gives other pixels.
Interpolation = Literal[
    "bilinear", "bicubic", "nearest", "lanczos", "box", "hamming", "opencv-linear", "opencv-cubic"
]


def resized(
    image: Image.Image, size: Size, mode: Mode, crop_share: float, interpolation: Interpolation
) -> Image.Image:
    """Scales the image to a frame of `size / crop_share`, and keeps the centre.

    `crop` scales it until it covers the frame, `pad` until it fits inside, on black, and `squash` ignores
    its proportions.
    """
    frame_height, frame_width = (math.floor(side / crop_share + 1e-6) for side in size)
    is_wider = image.width * frame_height > image.height * frame_width
    fits_height = is_wider if mode == "crop" else not is_wider
    rounded = round if mode == "pad" else int
    if mode == "squash":
        height, width = frame_height, frame_width
    elif fits_height:
        height, width = frame_height, max(1, rounded(frame_height * image.width / image.height))
    else:
        height, width = max(1, rounded(frame_width * image.height / image.width)), frame_width
    top, left = _centred(height, size[0]), _centred(width, size[1])
    bottom, right = top + size[0], left + size[1]
    if height * width > 100 * frame_height * frame_width:  # a thin strip would grow past any memory
        scale = image.width / width
        box = (left * scale, top * scale, min(image.width, right * scale), min(image.height, bottom * scale))
        return image.resize(size[::-1], Image.Resampling.BILINEAR, box)
    return _scaled(image, (height, width), interpolation).crop((left, top, right, bottom))


def _centred(length: int, wanted: int) -> int:
    """Where a centre crop starts, rounded as torchvision does. A negative start pads the image."""
    return round((length - wanted) / 2) if length >= wanted else -((wanted - length) // 2)


def _scaled(image: Image.Image, size: Size, interpolation: Interpolation) -> Image.Image:
    if not interpolation.startswith("opencv"):
        return image.resize(size[::-1], Image.Resampling[interpolation.upper()])
    import cv2

    method = cv2.INTER_LINEAR if interpolation == "opencv-linear" else cv2.INTER_CUBIC
    return Image.fromarray(cv2.resize(np.asarray(image), size[::-1], interpolation=method))
