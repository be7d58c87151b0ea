"""The demo's data set: six shapes, drawn in random colours, sizes and places."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SIZE = 32
CANVAS = 4 * SIZE  # drawn large and scaled down, for smooth edges


def _around(radii: list[float], turn: float = 0) -> NDArray[np.complex128]:
    return -1j * np.array(radii) * np.exp(2j * np.pi * (np.arange(len(radii)) / len(radii) + turn))


def _heart() -> NDArray[np.complex128]:
    t = np.linspace(0, 2 * np.pi, 60)
    height = 13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t)
    return np.sin(t) ** 3 - 1j * (height + 2) / 16


# Corners as points of the complex plane, within the unit circle.
OUTLINES = {
    "circle": _around([0.9] * 48),
    "cross": np.outer(1j ** np.arange(4), [1 - 0.28j, 1 + 0.28j, 0.28 + 0.28j]).ravel(),
    "heart": _heart(),
    "square": _around([1.05] * 4, turn=1 / 8),
    "star": _around([1.1, 0.44] * 5),
    "triangle": _around([1.1] * 3),
}


def draw_dataset(root: Path, train: int = 200, test: int = 45) -> None:
    """Write that many images of each shape to `train/<shape>/` and `test/<shape>/`."""
    random = np.random.default_rng(0)
    for name, outline in OUTLINES.items():
        for split, count in (("train", train), ("test", test)):
            (root / split / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                _draw(outline, random).save(root / split / name / f"{number}.png")


def _draw(outline: NDArray[np.complex128], random: np.random.Generator) -> Image.Image:
    """Stray lines and grain make a model learn whole shapes, rather than one telling edge of each."""
    image = Image.new("RGB", (CANVAS, CANVAS), tuple(random.integers(0, 80, 3)))
    pen = ImageDraw.Draw(image)
    for _ in range(10):
        bends = random.uniform(0, CANVAS, 2) + random.uniform(-25, 25, (3, 2))
        pen.line(bends.ravel().tolist(), tuple(random.integers(60, 200, 3)), width=6)
    placed = outline * random.uniform(0.32, 0.38) * np.exp(1j * random.uniform(-0.1, 0.1))
    corners = CANVAS * (placed + complex(*random.uniform(0.46, 0.54, 2)))
    pen.polygon([(z.real, z.imag) for z in corners], tuple(random.integers(150, 256, 3)))
    pixels = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.LANCZOS))
    return Image.fromarray(random.normal(pixels, 20).clip(0, 255).astype(np.uint8))
