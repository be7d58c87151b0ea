"""What changed between two audits, and whether they can be ranked at all."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from leakgauge.errors import InputError
from leakgauge.result import AuditResult, Check, EarlierAudit, Gate, Measure, Verdict

SEVERITY: dict[Verdict, int] = {"low": 0, "inconclusive": 1, "medium": 2, "high": 3}
Direction = Literal["worse", "better", "within the intervals"]


class Change(NamedTuple):
    name: str
    old: Measure
    new: Measure

    @property
    def direction(self) -> Direction:
        """Higher means that more leaked. Intervals that overlap show no change."""
        if self.new.low > self.old.high:
            return "worse"
        return "better" if self.new.high < self.old.low else "within the intervals"


def _setup(result: AuditResult) -> dict[str, Any]:
    """All that moves a figure apart from the model and the seed."""

    def options(*names: str) -> list[Any]:
        return [result.options.get(name) for name in names]

    inversion, sets = result.inversion, result.data.sets if result.data else {}
    membership = result.membership and [
        sorted(result.membership.attacks),
        options("instruction", "tiles", "reference_models"),
    ]
    return {
        "data": [sets.get(name) for name in ("train", "held_out", "members", "non_members", "captions")],
        "classes": inversion and [(entry.index, entry.name) for entry in inversion.classes],
        "judges": [
            {role: judge.revision for role, judge in result.judges.items()},
            inversion and options("prompt", "evaluator", "evaluator_epochs", "proxy_steps"),
            inversion and inversion.tuning and options("tune_judges", "tune_images", "tune_epochs"),
        ],
        "attacks": [
            result.target.access,
            inversion and sorted((attack.name, attack.steps) for attack in inversion.attacks),
            inversion and options("per_class", "trials", "layer"),
            inversion and inversion.prior and [inversion.prior, options("prior_steps", "prior_size")],
            membership,
        ],
        "scoring": options("weights", "exposure_bands", "membership_bands", "classes_are_public"),
    }


def differences(old: AuditResult, new: AuditResult) -> list[str]:
    """The parts of the set-up that differ. Audits can be ranked only where there are none."""
    one, other = _setup(old), _setup(new)
    return [part for part in one if one[part] != other[part]]


def changes(old: AuditResult, new: AuditResult, by_class: bool = False) -> list[Change]:
    """For audits of one set-up."""
    before, after = old.measures(by_class), new.measures(by_class)
    return [Change(name, before[name], measure) for name, measure in after.items() if name in before]


def as_earlier(old: AuditResult, new: AuditResult) -> EarlierAudit:
    differs = differences(old, new)
    return EarlierAudit(
        id=old.id,
        created=old.created,
        checkpoint=old.target.name,
        sha256=old.target.sha256,
        verdict=old.verdict,
        differs=differs,
        measures={} if differs else old.headlines(),
    )


def judge_gate(
    result: AuditResult, fail_on: Mapping[Any, Verdict], baseline: AuditResult | None
) -> Gate | None:
    """With both a limit and a baseline, a verdict at the limit fails only where a measure has worsened."""
    if not fail_on and not baseline:
        return None
    if baseline and (differs := differences(baseline, result)):
        message = f"The baseline has other {', '.join(differs)}, so the two cannot be ranked. Make a new one."
        return Gate(passed=False, checks=[Check(name="baseline", outcome="error", message=message)])
    worse = (
        [change for change in changes(baseline, result) if change.direction == "worse"] if baseline else []
    )
    verdicts = {"overall": result.verdict} | {name: part.verdict for name, part in result.sections().items()}
    checks = []
    for section in fail_on or ["overall"]:
        verdict, limit = verdicts.get(section), fail_on.get(section)
        said = [f"The verdict is {verdict or 'missing: this section did not run'}."]
        fails = (
            limit is None
            or verdict in (None, "inconclusive")
            or SEVERITY[verdict or "high"] >= SEVERITY[limit]
        )
        if limit:
            said.append(
                f"The limit is {limit}"
                + (", and inconclusive fails too." if verdict == "inconclusive" else ".")
            )
        if baseline and verdict:
            counted = result.counted_sections() if section == "overall" else [section]
            own = [change for change in worse if change.name.partition(".")[0] in counted]
            fails = fails and bool(own)
            said += [
                f"{name} rose from {old.value:.0%} to {new.value:.0%}, beyond the intervals."
                for name, old, new in own
            ]
            said += [] if own else ["Nothing is worse than the baseline beyond the intervals."]
        checks.append(Check(name=section, outcome="failed" if fails else "passed", message=" ".join(said)))
    return Gate(passed=all(check.outcome == "passed" for check in checks), checks=checks)


def raise_gate_errors(gate: Gate | None) -> None:
    if errors := [check.message for check in (gate.checks if gate else []) if check.outcome == "error"]:
        raise InputError(*errors)
