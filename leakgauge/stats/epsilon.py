"""A measured lower bound on ε, the privacy loss of differential privacy (Steinke, Nasr and Jagielski 2023).

A fair coin decides whether each record is trained on. An attack guesses the coins of the records that it is
surest of. Training with a small ε limits how many guesses can be right, so many right ones rule that ε out.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

from leakgauge.stats.arrays import Floats
from leakgauge.stats.roc import Bools

DELTA = 1e-5
LARGEST_EPSILON = 20.0  # more than any number of guesses could show
SHARES = (0.02, 0.05, 0.1, 0.25, 0.5)  # of the records, at one end of a ranking


class Guesses(NamedTuple):
    coins: int
    made: int
    right: int

    def p_value(self, epsilon: float) -> float:
        """The chance of so many right guesses, at most, if training was (ε, δ)-private."""
        right = binom(self.made, expit(epsilon))
        as_many = right.sf(self.right - 1)
        fewer_by = np.arange(1, self.right + 1)
        nearly_as_many = right.sf(self.right - fewer_by - 1) - as_many
        return float(as_many + 2 * self.coins * DELTA * np.max(nearly_as_many / fewer_by, initial=0))

    def lower_bound(self, level: float = 0.05) -> float:
        """The largest ε that these guesses rule out."""
        if self.p_value(0) >= level:
            return 0.0
        return float(brentq(lambda epsilon: self.p_value(epsilon) - level, 0, LARGEST_EPSILON, xtol=1e-4))


class Strategy(NamedTuple):
    """Guess "trained on" for a share of the highest scores, and "not" for a share of the lowest."""

    highest: float
    lowest: float

    def guess(self, scores: Floats, is_member: Bools) -> Guesses:
        # Ties are broken at random: the order of the records may follow their coins.
        order = np.lexsort([np.random.default_rng(0).random(len(scores)), scores])
        coins = is_member[order]
        high, low = int(self.highest * len(coins)), int(self.lowest * len(coins))
        right = coins[len(coins) - high :].sum() + (~coins[:low]).sum()
        return Guesses(len(coins), high + low, int(right))


STRATEGIES = [Strategy(share, lowest) for share in SHARES for lowest in (0, share)]
