"""Puts the figures, the controls and the answers for single records together, with the verdict."""

from typing import Any

from leakgauge.result import Membership
from leakgauge.sections.membership.cohort import Cohort, Scored
from leakgauge.sections.membership.controls import control_doubts, describe_control, judge_control
from leakgauge.sections.membership.exposure import Answers, describe_answers
from leakgauge.sections.membership.guarantee import LEVEL, bound_from_images, canary_doubts, measure_canaries
from leakgauge.sections.membership.sample import Measured
from leakgauge.sections.membership.selection import Selection
from leakgauge.sections.membership.verdict import membership_finding


def conclude(
    cohort: Cohort,
    scored: Scored,
    kept: Selection,
    measured: Measured,
    answers: Answers | None,
    bands: tuple[float, ...],
) -> dict[str, Any]:
    """The fields of a `Membership` that rest on both members and non-members."""
    control = judge_control(scored.planted) if scored.planted else None
    level = LEVEL / 2 if cohort.canaries else LEVEL  # the larger of two bounds is reported
    canaries = measure_canaries(cohort, scored, level)
    bounds = [canaries.epsilon_lower_bound] if canaries else []
    if not measured.confounded:
        people = cohort.person_numbers[kept.rows]
        bounds.append(bound_from_images(kept.of(scored.own), kept.is_member, people, level))

    doubts = cohort.doubts + kept.doubts() + control_doubts(cohort, control) + canary_doubts(canaries)
    finding = membership_finding(measured, kept.sizes, doubts, bands)
    if answers:
        finding.reasons.extend(describe_answers(answers, measured.leak_detected))
    if control and control.passed and not measured.leak_detected:
        finding.reasons.append(describe_control(control))
    if cohort.taken_on_trust:
        finding.reasons.append("Which images are members was taken on trust.")

    fields = vars(finding) | {name: value for name, value in measured if name in Membership.model_fields}
    fields |= {
        "positive_control": control,
        "canaries": canaries,
        "epsilon_lower_bound": max(bounds, default=None),
    }
    if answers:
        fields |= {
            "exposure": answers.summary,
            "most_exposed": answers.most_exposed,
            "people": answers.people,
        }
    return fields
