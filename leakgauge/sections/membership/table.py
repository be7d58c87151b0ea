"""The rows of scores.csv."""

from typing import Any

from leakgauge.sections.membership.cohort import SETS, Cohort, Scored
from leakgauge.sections.membership.exposure import Answers
from leakgauge.sections.membership.selection import Selection
from leakgauge.stats.arrays import Floats

SET_NAMES = dict(zip(SETS, ("member", "non-member", "query", "member", "canary"), strict=True))


def score_table(
    cohort: Cohort, scored: Scored, learned: dict[str, Floats], kept: Selection, answers: Answers | None
) -> list[list[Any]]:
    """`learned` has the scores that only the kept images have."""
    columns: dict[str, dict[int, Any]] = {
        name: dict(zip(kept.rows, values.tolist(), strict=True)) for name, values in learned.items()
    }
    columns |= {name: dict(enumerate(values.tolist())) for name, values in scored.own.items()}
    columns |= {f"sweep/{name}": dict(enumerate(values.tolist())) for name, values in scored.sweeps.items()}
    columns = dict(sorted(columns.items()))
    if answers:
        columns["p_value"] = dict(zip(answers.rows, answers.p_values.tolist(), strict=True))
        columns["exposed"] = dict(zip(answers.rows, map(_yes_or_no, answers.is_exposed), strict=True))
    if cohort.other_members:
        columns["in_verdict"] = {row: _yes_or_no(row < cohort.known) for row in range(len(cohort.names))}
    if cohort.canaries:
        coins = map(_yes_or_no, cohort.canary_coins)
        columns["canary_trained_on"] = dict(zip(cohort.rows("canaries"), coins, strict=True))
    if cohort.people:
        columns["person"] = dict(enumerate(cohort.people))
    sets = [SET_NAMES[name] for name in SETS for _ in cohort.rows(name)]
    return [["file", "set", "left_out", *columns]] + [
        [file, sets[row], note, *("" if note else column.get(row, "") for column in columns.values())]
        for row, (file, note) in enumerate(zip(cohort.names, kept.notes, strict=True))
    ]


def _yes_or_no(answer: bool) -> str:
    return "yes" if answer else "no"
