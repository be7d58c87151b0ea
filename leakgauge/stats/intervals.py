"""95% intervals for rates."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from leakgauge.result import Measure

Z = float(ndtri(0.975))


def wilson(rate: float, count: float) -> tuple[float, float]:
    spread = Z**2 / count
    centre = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(max(0.0, spread * rate * (1 - rate)) + spread**2 / 4) / (1 + spread)
    return min(rate, max(0.0, centre - half)), max(rate, min(1.0, centre + half))


def clustered(rates: ArrayLike, count: float) -> tuple[float, float]:
    """For the mean of the classes' rates, measured on `count` images in all.

    Images of one class resemble each other, so the count shrinks to match the spread between classes
    (Korn and Graubard 1998). At worst, each class counts as one observation. A single class has only
    the attack's own randomness to vary, and keeps its count.
    """
    values = np.asarray(rates, dtype=float)
    mean, classes = float(values.mean()), len(values)
    if classes == 1:
        return wilson(mean, count)
    variance = float(values.var(ddof=1)) / classes * (float(stdtrit(classes - 1, 0.975)) / Z) ** 2
    if not 1e-9 < mean < 1 - 1e-9:  # all right or all wrong says nothing of how alike the images are
        return wilson(mean, classes)
    return wilson(mean, max(classes, min(count, mean * (1 - mean) / max(variance, 1e-12))))


def paired(one: ArrayLike, other: ArrayLike, level: float = 0.95) -> tuple[float, float, float]:
    """The mean gap between the rates of the same classes, two or more, and its Student interval."""
    gaps = np.asarray(one, dtype=float) - np.asarray(other, dtype=float)
    half = float(stdtrit(len(gaps) - 1, (1 + level) / 2) * gaps.std(ddof=1)) / math.sqrt(len(gaps))
    return (mean := float(gaps.mean())), mean - half, mean + half


def measured_rate(right: NDArray[Any], floor: float) -> Measure:
    """The share of independent tries that are `right`."""
    value = float(np.mean(right))
    low, high = wilson(value, len(right))
    return Measure(value=value, low=low, high=high, floor=floor, ceiling=None)
