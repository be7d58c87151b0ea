"""Coordinates for the report's SVG plots, in a box from 0 to 100 with y pointing down."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from leakgauge.result import Histogram


def log_position(rate: float, decades: int) -> float:
    return round(100 * (1 + math.log10(max(rate, 10.0**-decades)) / decades), 2)


def decades(count: int) -> int:
    """Enough to show one image in `count`."""
    return max(1, math.ceil(math.log10(max(count, 1))))


def points(pairs: Iterable[tuple[float, float]]) -> str:
    return " ".join(f"{x:.2f},{100 - y:.2f}" for x, y in pairs)


def roc_points(curve: Sequence[tuple[float, float]], span: int) -> str:
    """In steps: between two thresholds, the rate is that of the stricter one."""
    corners = []
    for (x, y), (next_x, _) in pairwise([*curve, (1, 1)]):
        corners += [(x, y), (next_x, y)]
    return points((log_position(x, span), log_position(y, span)) for x, y in corners)


def histogram_points(histogram: Histogram) -> list[str]:
    """Members, then non-members, each as shares of its own set."""
    sides = [
        [count / max(1, sum(side)) for count in side] for side in (histogram.members, histogram.non_members)
    ]
    scale, width = 95 / (max(map(max, sides)) or 1), 100 / len(histogram.members)
    outlines = []
    for side in sides:
        tops = [(width * (n + end), share * scale) for n, share in enumerate(side) for end in (0, 1)]
        outlines.append(points([(0, 0), *tops, (100, 0)]))
    return outlines


def even_points(values: Sequence[float]) -> str:
    """Fractions at even steps across the box."""
    return points((100 * (n + 0.5) / len(values), 100 * value) for n, value in enumerate(values))
