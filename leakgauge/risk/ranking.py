"""Ranks the audits of a study."""

from leakgauge.result import Inversion
from leakgauge.risk.intervals import paired
from leakgauge.study_result import Gap


def ranks(sections: list[Inversion]) -> list[int]:
    """By exposure, which allows for each audit's own floor and ceiling."""
    values = [section.exposure.value if section.exposure else -float("inf") for section in sections]
    return [1 + sum(other > value for other in values) for value in values]


def gap(own: Inversion, other: Inversion) -> Gap | None:
    """Classes differ far more than set-ups do, so pairing them shows what the two intervals would hide."""
    sides = [{entry.name: entry.wcal.value for entry in each.classes if entry.wcal} for each in (own, other)]
    if own is other or sides[0].keys() != sides[1].keys() or len(sides[0]) < 2:
        return None
    value, low, high = paired(list(sides[0].values()), [sides[1][name] for name in sides[0]])
    return Gap(value=value, low=low, high=high)
