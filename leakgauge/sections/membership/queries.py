"""The answers to --query: whether each of some images was trained on."""

import math

import numpy as np

from leakgauge.config import AuditOptions
from leakgauge.errors import InputError, first_few
from leakgauge.result import Queries, Query
from leakgauge.sections.membership.cohort import Cohort, Scored
from leakgauge.sections.membership.selection import Selection
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.roc import Bools, auc

# Where no members are known, the first of these that ran.
PREFERRED = (
    "weight_change",
    "caption_ratio",
    "caption",
    "caption_similarity",
    "rmia",
    "loss",
    "perplexity/desp",
)


def choose_attack(scores: dict[str, Floats], is_member: Bools, people: Ints) -> tuple[str, Bools]:
    """The attack, and the non-members that played no part in choosing it: only they can set its threshold.

    One person's images are alike, so they all go to the same side.
    """
    if len(scores) == 1 or not is_member.any() or is_member.all():
        return next((name for name in PREFERRED if name in scores), next(iter(scores))), ~is_member
    choosing = is_member | np.isin(people, np.unique(people[~is_member])[::3])
    return max(scores, key=lambda name: auc(scores[name][choosing], is_member[choosing])), ~choosing


def p_values(scores: Floats, known: Floats) -> Floats:
    """Conformal: a non-member from the same source falls at or under p with probability at most p."""
    return np.asarray((1 + len(known) - np.searchsorted(np.sort(known), scores)) / (1 + len(known)))


def threshold(known: Floats, rate: float) -> float | None:
    """Scores above it have a p-value of at most `rate`. None where too few non-members are known."""
    allowed = math.floor(rate * (len(known) + 1) + 1e-9)
    return float(np.sort(known)[-allowed]) if allowed else None


def answer_queries(options: AuditOptions, cohort: Cohort, scored: Scored, kept: Selection) -> Queries:
    """By where each query's score falls among those of known non-members."""
    count = cohort.known + len(cohort.queries)
    usable = {name: scores for name, scores in scored.own.items() if len(scores) >= count}
    if not usable or (options.query_attack and options.query_attack not in usable):
        raise InputError(
            f"--query-attack: the queries have scores from {first_few(list(usable), 70) or 'no attack'}."
        )
    if options.query_attack:
        usable = {options.query_attack: usable[options.query_attack]}
    attack, calibrating = choose_attack(kept.of(usable), kept.is_member, cohort.person_numbers[kept.rows])
    scores, known = usable[attack], usable[attack][kept.rows][calibrating]
    limit = threshold(known, options.query_fpr) if options.threshold is None else options.threshold

    def answer(row: int) -> Query:
        if kept.notes[row]:
            return Query(file=cohort.names[row], score=None, p_value=None, member=None)
        p_value = float(p_values(scores[row], known)) if len(known) else None
        member = None if limit is None else bool(scores[row] > limit)
        return Query(file=cohort.names[row], score=scores[row], p_value=p_value, member=member)

    highest_first = sorted(range(cohort.known, count), key=lambda row: (bool(kept.notes[row]), -scores[row]))
    return Queries(
        attack=attack,
        threshold=limit,
        false_positive_rate=options.query_fpr if options.threshold is None else None,
        non_members=len(known),
        images=list(map(answer, highest_first)),
    )
