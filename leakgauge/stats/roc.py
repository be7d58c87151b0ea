"""AUC and true-positive rates, for a sample and for many resamples or shuffles of it at once."""

import numpy as np
from numpy.typing import NDArray

from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.intervals import Z, wilson

Bools = NDArray[np.bool_]
RATES = (0.05, 0.01, 0.001)
MIN_FALSE_POSITIVES = 5  # that a rate must allow before it is reported
DRAWS = 1999


def supported_rates(non_members: int) -> list[float]:
    return [rate for rate in RATES if rate == RATES[0] or rate * non_members >= MIN_FALSE_POSITIVES]


def _counts_above(scores: Floats, weights: Floats) -> Floats:
    """(thresholds, draws): the weight at or above each distinct score, from the top, after a row of zeros."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(scores[order]) != 0, True))
    return np.vstack([np.zeros_like(weights[:1]), weights[order].cumsum(0)[ends]])


def figures(scores: Floats, members: Floats, others: Floats, rates: list[float]) -> Floats:
    """(1 + rates, draws): the AUC, then the best TPR whose FPR is within each rate.

    `members` and `others` are (images, draws): how often each image counts on each side in each draw.
    """
    hits, alarms = _counts_above(scores, members), _counts_above(scores, others)
    area = (np.diff(alarms, axis=0) * (hits[1:] + hits[:-1])).sum(0, dtype=float) / (2 * alarms[-1])
    last = [(alarms <= np.floor(rate * alarms[-1].astype(float) + 1e-9)).sum(0) - 1 for rate in rates]
    return np.vstack([area, *(hits[row, np.arange(len(row))] for row in last)]) / hits[-1]


def curve(scores: Floats, is_member: Bools, points: int = 80) -> list[tuple[float, float]]:
    """(FPR, TPR) at counts of false positives that are evenly spaced on a log axis."""
    hits, alarms = (
        _counts_above(scores, side[:, None].astype(float))[:, 0] for side in (is_member, ~is_member)
    )
    wanted = np.unique(np.append(0, np.geomspace(1, alarms[-1], points).round()))
    rows = np.unique(np.searchsorted(alarms, wanted, side="right") - 1)
    return [(round(alarms[row] / alarms[-1], 6), round(hits[row] / hits[-1], 6)) for row in rows]


def auc(scores: Floats, is_member: Bools) -> float:
    members = is_member[:, None].astype(float)
    return float(figures(scores, members, 1 - members, [])[0, 0])


class Draws:
    """The same resamples and shuffles for every attack, so that they can be compared in pairs.

    One person's images are alike, so they are drawn together. `people` has a number for each image's person.
    """

    def __init__(
        self,
        is_member: Bools,
        people: Ints | None = None,
        rates: list[float] | None = None,
        count: int = DRAWS,
    ) -> None:
        generator = np.random.default_rng(0)
        self.sizes = int(is_member.sum()), int((~is_member).sum())
        self.rates = rates or supported_rates(self.sizes[1])
        self.chance = np.array([0.5, *self.rates])  # each figure, for scores that know nothing
        person = np.arange(len(is_member)) if people is None else np.unique(people, return_inverse=True)[1]
        has_members, has_others = (np.bincount(person, side) > 0 for side in (is_member, ~is_member))
        in_both = has_members & has_others

        times_drawn = np.ones((len(in_both), count + 1), np.float32)
        for group in has_members & ~in_both, has_others & ~in_both, in_both:
            if size := int(group.sum()):
                times_drawn[group, 1:] = generator.multinomial(size, np.full(size, 1 / size), count).T
        self.resampled = [times_drawn[person] * side[:, None] for side in (is_member, ~is_member)]

        # People with images in one set change sets whole. The images of the others change among themselves.
        sides = np.tile(has_members, (count, 1))
        sides[:, ~in_both] = generator.permuted(sides[:, ~in_both], axis=1)
        shuffles = sides[:, person]
        for number in np.flatnonzero(in_both):
            rows = np.flatnonzero(person == number)
            shuffles[:, rows] = generator.permuted(np.tile(is_member[rows], (count, 1)), axis=1)
        self.shuffled = shuffles.T.astype(np.float32, order="C")

    def bootstrap(self, scores: Floats) -> Floats:
        """The first draw is the sample itself."""
        return figures(scores, self.resampled[0], self.resampled[1], self.rates)

    def by_chance(self, scores: Floats) -> Floats:
        return figures(scores, self.shuffled, 1 - self.shuffled, self.rates)

    def interval(self, draws: Floats, figure: int, z: float = Z, widen: float = 1) -> tuple[float, float]:
        """Wilson's, on a count that shrinks to match the bootstrap's spread. It stays open at 0 and 1."""
        count = self.sizes[0] if figure else 3 / (1 / self.sizes[0] + 1 / self.sizes[1])
        mean, variance = float(draws[figure].mean()), float(draws[figure].var())
        if variance > 1e-12:
            count = min(count, mean * (1 - mean) / variance)
        return wilson(float(draws[figure, 0]), count * (Z / z / widen) ** 2)
