"""What changed between two audits, and whether they can be ranked at all."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from leakgauge.errors import InputError
from leakgauge.result import SECTIONS, AuditResult, Check, EarlierAudit, Gate, Inversion, Measure, Verdict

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


def changes(old: AuditResult, new: AuditResult, among: Collection[str] = SECTIONS) -> list[Change]:
    """In every measure of those sections and of each class, for audits of one set-up."""
    before, after = (result.measures(by_class=True, among=among) for result in (old, new))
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


def new_risks(baseline: AuditResult, result: AuditResult, section: str) -> list[str]:
    """Sentences on what is worse than in the baseline, in one section or `overall`."""
    names = result.counted_sections() if section == "overall" else [section]
    verdicts, earlier = _verdicts(result), _verdicts(baseline)
    said = [
        f"The {name} verdict went from {earlier[name]} to {verdicts[name]}."
        for name in dict.fromkeys([section, *names])
        if name in earlier and SEVERITY[verdicts[name]] > SEVERITY[earlier[name]]
    ]
    said += [
        f"{change.name} rose from {change.old.value:.0%} to {change.new.value:.0%}, beyond the intervals."
        for change in changes(baseline, result, names)
        if change.direction == "worse"
    ]
    if (old := baseline.inversion) and (new := result.inversion):
        if "inversion" in names:
            said += _newly_exposed_classes(old, new, result.options["exposure_bands"])
        # Single images count overall even where the classes are public.
        if section != "membership" and new.shows_single_images and not old.shows_single_images:
            said.append("The reconstructions now resemble single training images.")
    return said


def _verdicts(result: AuditResult) -> dict[str, Verdict]:
    return {"overall": result.verdict} | {name: part.verdict for name, part in result.sections().items()}


def _newly_exposed_classes(old: Inversion, new: Inversion, bands: list[float]) -> list[str]:
    """One class has few images and so wide intervals. It also counts as worse where it is now detected on
    its own, and has crossed from the low band to the high one."""
    said = []
    for before, after in zip(old.classes, new.classes, strict=True):
        if not before.exposure or not after.exposure:
            continue
        crossed = after.leak_detected and before.exposure.value < bands[0] and after.exposure.value > bands[1]
        if crossed or Change("", before.exposure, after.exposure).direction == "worse":
            said.append(
                f"The exposure of {after.name} rose from {before.exposure.value:.0%} "
                f"to {after.exposure.value:.0%}."
            )
    return said


def judge_gate(
    result: AuditResult, fail_on: Mapping[Any, Verdict], baseline: AuditResult | None
) -> Gate | None:
    """With both a limit and a baseline, a verdict at the limit passes only if the baseline had that risk."""
    if not fail_on and not baseline:
        return None
    if baseline and (differs := differences(baseline, result)):
        message = f"The baseline has other {', '.join(differs)}, so the two cannot be ranked. Make a new one."
        return Gate(passed=False, checks=[Check(name="baseline", outcome="error", message=message)])
    checks = [_check(result, section, fail_on.get(section), baseline) for section in fail_on or ["overall"]]
    return Gate(passed=all(check.outcome == "passed" for check in checks), checks=checks)


def _check(result: AuditResult, section: str, limit: Verdict | None, baseline: AuditResult | None) -> Check:
    if (verdict := _verdicts(result).get(section)) is None:
        return Check(
            name=section, outcome="failed", message="The verdict is missing: this section did not run."
        )
    said = [f"The verdict is {verdict}."]
    fails = limit is None or verdict == "inconclusive" or SEVERITY[verdict] >= SEVERITY[limit]
    if limit:
        said.append(
            f"The limit is {limit}" + (", and inconclusive fails too." if verdict == "inconclusive" else ".")
        )
    if baseline:
        risks = new_risks(baseline, result, section)
        fails = fails and bool(risks)
        said += risks or ["Nothing is worse than the baseline beyond the intervals."]
    return Check(name=section, outcome="failed" if fails else "passed", message=" ".join(said))


def raise_gate_errors(gate: Gate | None) -> None:
    if errors := [check.message for check in (gate.checks if gate else []) if check.outcome == "error"]:
        raise InputError(*errors)
