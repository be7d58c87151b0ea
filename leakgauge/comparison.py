"""What changed between two audits, and whether they can be ranked at all."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from leakgauge.errors import InputError, first_few
from leakgauge.result import SECTIONS, AuditResult, Check, EarlierAudit, Gate, Inversion, Measure, Verdict

SEVERITY: dict[Verdict, int] = {"low": 0, "inconclusive": 1, "medium": 2, "high": 3}
COMBINATIONS = ("combined", "combined_with_captions")  # they are made of whichever other attacks ran
WITH_REFERENCES = ("rmia", "lira")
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
            result.membership and options("instruction", "tiles"),
        ],
        "scoring": options("weights", "exposure_bands", "membership_bands", "classes_are_public"),
    }


def differences(old: AuditResult, new: AuditResult) -> list[str]:
    """The parts of the set-up that differ. Audits can be ranked only where there are none."""
    one, other = _setup(old), _setup(new)
    if _ran_other_attacks(old, new) and not shared_attacks(old, new):
        one["attacks"] = None
    return [part for part in one if one[part] != other[part]]


def _ran_other_attacks(old: AuditResult, new: AuditResult) -> bool:
    if not (old.membership and new.membership):
        return False
    same_references = old.options.get("reference_models") == new.options.get("reference_models")
    return old.membership.attacks.keys() != new.membership.attacks.keys() or not same_references


def shared_attacks(old: AuditResult, new: AuditResult) -> list[str] | None:
    """The membership attacks that two audits are ranked on, where they did not run the same ones."""
    if not (old.membership and new.membership and _ran_other_attacks(old, new)):
        return None
    unlike = set(COMBINATIONS)
    if old.options.get("reference_models") != new.options.get("reference_models"):
        unlike |= set(WITH_REFERENCES)
    return sorted((old.membership.attacks.keys() & new.membership.attacks.keys()) - unlike)


def _on_shared_attacks(old: AuditResult, new: AuditResult) -> tuple[AuditResult, AuditResult]:
    """Both audits as if they had run only those, so that a new attack does not pass for a worse model."""
    if not (shared := shared_attacks(old, new)):
        return old, new
    return _limited_to(old, shared), _limited_to(new, shared)


def _limited_to(result: AuditResult, names: list[str]) -> AuditResult:
    assert result.membership
    attacks = [result.membership.attacks[name] for name in names]
    leaking = [attack for attack in attacks if attack.leak_detected]
    best = max(leaking or attacks, key=lambda attack: attack.auc.value)
    verdict: Verdict = "medium" if leaking else "inconclusive"  # fewer attacks can rule nothing out
    if any(attack.tpr_at_5_fpr.low > result.options["membership_bands"][0] for attack in leaking):
        verdict = "high"
    figures = {name: getattr(best, name) for name in result.membership.measures(by_class=False)}
    membership = result.membership.model_copy(update=figures | {"verdict": verdict})
    limited = result.model_copy(update={"membership": membership})
    verdicts = [limited.sections()[name].verdict for name in limited.counted_sections()]
    return limited.model_copy(update={"verdict": max(verdicts, key=SEVERITY.__getitem__)})


def changes(old: AuditResult, new: AuditResult, among: Collection[str] = SECTIONS) -> list[Change]:
    """In every measure of those sections and of each class, for audits of one set-up."""
    before, after = (result.measures(by_class=True, among=among) for result in _on_shared_attacks(old, new))
    return [Change(name, before[name], measure) for name, measure in after.items() if name in before]


def as_earlier(old: AuditResult, new: AuditResult) -> EarlierAudit:
    differs = differences(old, new)
    measures = {} if differs else old.headlines()
    if _ran_other_attacks(old, new):
        measures.pop("membership.auc", None)
    return EarlierAudit(
        id=old.id,
        created=old.created,
        checkpoint=old.target.name,
        sha256=old.target.sha256,
        verdict=old.verdict,
        differs=differs,
        measures=measures,
    )


def new_risks(baseline: AuditResult, result: AuditResult, section: str) -> list[str]:
    """Sentences on what is worse than in the baseline, in one section or `overall`."""
    names = result.counted_sections() if section == "overall" else [section]
    earlier, verdicts = map(_verdicts, _on_shared_attacks(baseline, result))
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
        if section != "inversion" and (shared := shared_attacks(baseline, result)):
            said += [describe_shared(shared), "A new baseline would also gate on the others."]
    return Check(name=section, outcome="failed" if fails else "passed", message=" ".join(said))


def describe_shared(attacks: list[str]) -> str:
    return f"Membership is ranked on the attacks that both audits ran: {first_few(attacks)}."


def raise_gate_errors(gate: Gate | None) -> None:
    if errors := [check.message for check in (gate.checks if gate else []) if check.outcome == "error"]:
        raise InputError(*errors)
