"""The one rule that turns what a section found into its verdict.

A section is `low` only when all five of these hold:

1. Nothing was detected. A detected leak is at least `medium`.
2. The intervals rule out a leak that matters.
3. The strongest attack for the attacker's access ran.
4. A positive control passed: the test saw a leak that was known to be there.
5. Something vouches for the inputs, such as the split and the preprocessing.
"""

from dataclasses import dataclass, field
from typing import Literal

from leakgauge.result import Verdict

Leak = Literal["high", "medium"]


@dataclass(frozen=True)
class Doubt:
    """A reason why the audit could have missed a leak, and what to try."""

    reason: str
    advice: str
    only_rules_out_low: bool = False  # so it goes unsaid beside a detected leak


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    reasons: list[str]
    advice: list[str] = field(default_factory=list)


def decide(
    leak: Leak | None, observed: list[str], wide_intervals: list[Doubt], blind_spots: list[Doubt]
) -> Finding:
    """`observed` says in sentences what was measured. `leak` is the size of a detected leak (condition 1),
    `wide_intervals` is what fails condition 2, and `blind_spots` is what fails conditions 3 to 5."""
    if leak == "high":
        return Finding("high", observed)
    # Beside a detected leak, only the blind spots are news: the leak could be larger than it looks.
    if leak:
        doubts = [doubt for doubt in blind_spots if not doubt.only_rules_out_low]
    else:
        doubts = wide_intervals + blind_spots
    if not leak and not doubts:
        closing = "The intervals rule out a leak that matters, and the audit passed its own controls."
        return Finding("low", [*observed, closing])
    return Finding(
        leak or "inconclusive",
        observed + [doubt.reason for doubt in doubts],
        list(dict.fromkeys(doubt.advice for doubt in doubts)),
    )
