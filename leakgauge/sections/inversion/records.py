"""Class or record? Whether reconstructions lie nearer to training images than to others of their class."""

from collections.abc import Sequence

import numpy as np

from leakgauge.result import Measure, Records
from leakgauge.stats import false_alarms
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.intervals import clustered

SHUFFLES = 2000  # enough for ten attacks to reach the test's share of false alarms


def nearest_distances(made: Floats, groups: Ints, real: Floats, real_groups: Ints) -> Floats:
    """For each reconstruction, the cosine distance to the nearest real image of its class."""
    found = np.empty(len(made))
    for group in np.unique(groups):
        found[groups == group] = 1 - (made[groups == group] @ real[real_groups == group].T).max(1)
    return found


def compare_records(
    made: Floats, groups: Ints, sides: Sequence[Floats], real_groups: Sequence[Ints], attacks: int
) -> Records:
    """Takes unit-length features. The `sides`, training and held-out, have equally many of each class.

    The null deals each class's real images to the two sides at random. The reconstructions stay as they
    are, so it holds however much they resemble each other. The p-value allows for the `attacks` tried.
    """
    random, gaps, rates, nearest = np.random.default_rng(0), np.zeros(SHUFFLES), [], []
    for group in np.unique(groups):
        real = np.concatenate([side[own == group] for side, own in zip(sides, real_groups, strict=True)])
        distances = 1 - real @ made[groups == group].T
        deals = [np.arange(len(real)), *(random.permutation(len(real)) for _ in range(SHUFFLES - 1))]
        # (deals, sides, reconstructions)
        dealt = np.stack([distances[deal.reshape(2, -1)].min(1) for deal in deals])
        gaps += (dealt[:, 1] - dealt[:, 0]).mean(1)
        rates.append(np.mean(dealt[0, 0] < dealt[0, 1]))
        nearest.append(dealt[0])
    p_value = min(1.0, attacks * float(np.mean(gaps >= gaps[0] - 1e-9)))
    low, high = clustered(rates, len(made))
    to_training, to_held_out = np.median(np.hstack(nearest), axis=1)
    return Records(
        detected=p_value <= false_alarms.SINGLE_IMAGES,
        p_value=p_value,
        nearer_training=Measure(value=np.mean(rates), low=low, high=high, floor=0.5, ceiling=None),
        to_training=to_training,
        to_held_out=to_held_out,
        compared=len(sides[0]),
    )
