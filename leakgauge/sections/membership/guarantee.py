"""The lower bound on ε that an audit's attacks prove, from ordinary images and from canaries."""

import numpy as np
from scipy.special import ndtri

from leakgauge.result import Canaries, Measure
from leakgauge.sections.membership.cohort import Cohort, Scored
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.epsilon import STRATEGIES, Strategy
from leakgauge.stats.roc import Bools, Draws, auc
from leakgauge.stats.rule import Doubt

LEVEL = 0.05  # how often the bound may lie above the true ε
CANARY_STRATEGIES = [each for each in STRATEGIES if each.highest == each.lowest >= 0.1]
MIN_CANARIES = 5  # on each side of the coin


def bound_from_images(scores: dict[str, Floats], is_member: Bools, people: Ints, level: float) -> float:
    """A random split stands in for the coins: one image of each person, and equally many of each set.

    A third of them choose the attack and how many guesses it makes. The others give the bound.
    """
    shuffled = np.random.default_rng(0).permutation(len(is_member))
    one_each = shuffled[np.sort(np.unique(people[shuffled], return_index=True)[1])]
    members, others = one_each[is_member[one_each]], one_each[~is_member[one_each]]
    pairs = np.array(list(zip(members, others, strict=False)), int).reshape(-1, 2)
    choosing, testing = (part.ravel() for part in np.split(pairs, [len(pairs) // 3]))
    if not len(choosing):
        return 0.0
    values = max(scores.values(), key=lambda each: auc(each[choosing], is_member[choosing]))

    def promise(strategy: Strategy) -> tuple[float, float]:
        guesses = strategy.guess(values[choosing], is_member[choosing])
        return guesses.lower_bound(level), -guesses.p_value(0)

    strategy = max(STRATEGIES, key=promise)
    return strategy.guess(values[testing], is_member[testing]).lower_bound(level)


def measure_canaries(cohort: Cohort, scored: Scored, level: float) -> Canaries | None:
    """The bound and the intervals allow for every attack and every number of guesses that was tried."""
    rows, coins = cohort.rows("canaries"), np.array(cohort.canary_coins, bool)
    if min(coins.sum(), (~coins).sum()) < MIN_CANARIES:
        return None
    scores = {name: values[rows] for name, values in scored.own.items() if len(values) > rows.max()}
    if not scores:
        return None
    share = level / (len(scores) * len(CANARY_STRATEGIES))
    bounds = [
        strategy.guess(values, coins).lower_bound(share)
        for values in scores.values()
        for strategy in CANARY_STRATEGIES
    ]
    attack, draws = max(scores, key=lambda name: auc(scores[name], coins)), Draws(coins)
    figures = draws.bootstrap(scores[attack])

    def measure(figure: int) -> Measure:
        low, high = draws.interval(figures, figure, z=float(-ndtri(LEVEL / 2 / len(scores))))
        return Measure(value=figures[figure, 0], low=low, high=high, floor=draws.chance[figure], ceiling=1)

    return Canaries(
        trained_on=int(coins.sum()),
        left_out=int((~coins).sum()),
        attack=attack,
        auc=measure(0),
        tpr_at_5_fpr=measure(1),
        epsilon_lower_bound=max(bounds),
    )


def canary_doubts(canaries: Canaries | None) -> list[Doubt]:
    if not canaries or not canaries.epsilon_lower_bound:
        return []
    reason = (
        f"An attack finds {canaries.tpr_at_5_fpr.value:.0%} of the canaries at 5% false positives, so an "
        "unusual training image can be exposed."
    )
    return [Doubt(reason, "Train with differential privacy, which also protects unusual images.")]
