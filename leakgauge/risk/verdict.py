"""From measures to a verdict, with its reasons in plain words."""

import math
from dataclasses import dataclass, field

from leakgauge.errors import first_few
from leakgauge.result import Band, ClassResult, Measure, Verdict
from leakgauge.risk.detection import ALPHA_MODEL
from leakgauge.risk.losses import WCAL_LOSSES, Rates

MIN_RETENTION = 0.7
MIN_SIGHT = 0.2  # of the way from chance to always right, for a judge on real images
JUDGES = {"quality": "evaluation model", "feature": "captioner", "label": "zero-shot judge"}


@dataclass
class Finding:
    verdict: Verdict
    reasons: list[str]
    advice: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Doubt:
    """A reason why the audit could have missed a leak, and what to try."""

    reason: str
    advice: str


def band(value: float, limits: tuple[float, ...]) -> Band:
    return "high" if value > limits[1] else "low" if value < limits[0] else "medium"


def judge_doubts(losses: dict[str, Rates], names: list[str] | None) -> tuple[list[str], list[Doubt]]:
    """Also gives, first, the vision-language judges that cannot read the classes."""
    if names is None:
        reason = "The classes have no names, so no guess about them could be checked."
        return [], [
            Doubt(reason, "Compare the inferred labels with what you know, or pass --labels or --data.")
        ]
    if missing := [name for name in WCAL_LOSSES if name not in losses]:
        reason = f"Without held-out images, {' and '.join(missing)} loss and the ceilings were not measured."
        return [], [Doubt(reason, "Pass --data with train/ and test/ folders, to measure all four losses.")]
    doubts = {}
    rename = "Give the classes everyday names with --labels, or choose judges that know them."
    for name, judge in JUDGES.items():
        overall = losses[name].measure()
        if losses[name].ceiling_interval()[0] < overall.floor + MIN_SIGHT * (1 - overall.floor):
            reason = (
                f"The {judge} is right on only {overall.ceiling:.0%} of real images, where chance is "
                f"{overall.floor:.0%}, so it could miss a leak."
            )
            more = "Add held-out images, or try another --evaluator."
            doubts[name] = Doubt(reason, more if name == "quality" else rename)
    ceilings = losses["label"].ceiling
    if not doubts and ceilings is not None:
        unread = [name for name, ceiling in zip(names, ceilings, strict=True) if ceiling < MIN_SIGHT]
        if unread:
            reason = f"The zero-shot judge does not recognise real images of {first_few(unread)}."
            doubts["label"] = Doubt(reason, rename)
    return [JUDGES[name] for name in doubts if name != "quality"], list(doubts.values())


def attack_doubts(retention: dict[str, float], weakness: Doubt | None) -> list[Doubt]:
    doubts = [weakness] if weakness else []
    transform = min(retention, key=lambda name: retention[name])
    if retention[transform] < MIN_RETENTION:
        reason = (
            f"Only {retention[transform]:.0%} of the reconstructions keep their class after {transform}, so "
            "the attack has not found what the model responds to."
        )
        doubts.append(Doubt(reason, "Raise --steps, and check --size, --mean and --std."))
    return doubts


def detection_doubts(classes: int, groups: int) -> list[Doubt]:
    if 1 / math.perm(groups, classes) <= ALPHA_MODEL:
        return []
    reason = "There were too few classes, and no last layer to aim decoys at, for the test to detect a leak."
    return [Doubt(reason, "Audit more classes, or end the model with a torch.nn.Linear layer.")]


def decide(
    leak: bool,
    exposure: Measure | None,
    classes: list[ClassResult],
    doubts: list[Doubt],
    limits: tuple[float, ...],
    has_ceilings: bool = True,
    allowance: float = 0,
) -> Finding:
    """`allowance` comes off the exposure of an attack that was chosen as the best of several."""
    standing_out = [
        str(result.name)
        for result in classes
        if result.leak_detected and result.exposure and result.exposure.value - allowance > limits[1]
    ]
    seen = "A leak was detected" if leak else "No leak was detected"
    if classes and classes[0].name is None:
        seen = "The test for a leak could not be run"
    if exposure:
        top = "real images" if has_ceilings else "always recognised"
        seen += f". Exposure is {exposure.value:.0%}, on a scale from no information (0%) to {top} (100%)"
    reasons = [seen + "."]
    if exposure and exposure.value > 1:
        reasons.append("The judges recognise the reconstructions more often than they do real images.")
    caveats, advice = (
        [doubt.reason for doubt in doubts],
        list(dict.fromkeys(doubt.advice for doubt in doubts)),
    )
    if leak and exposure and (level := band(exposure.value - allowance, limits)) != "low":
        return Finding(level, reasons + caveats, advice)
    if standing_out:
        reasons.append(f"Single classes leak with exposure over {limits[1]:.0%}: {first_few(standing_out)}.")
        return Finding("medium", reasons + caveats, advice)
    if exposure and exposure.high < limits[0] and not doubts:
        reasons.append(
            f"Its whole interval lies under {limits[0]:.0%}, and the audit passed its own controls."
        )
        return Finding("low", reasons)
    if exposure and exposure.high >= limits[0]:
        reasons.append(
            f"Its interval reaches {exposure.high:.0%}, and low risk needs it under {limits[0]:.0%}."
        )
        advice.append(
            "The interval is wide where classes differ, so read their figures one by one. "
            "More classes narrow it, and a longer attack (--steps) may recover more."
        )
    if not exposure and not doubts:
        reasons.append("Real images score hardly more than the floor, so exposure cannot be measured.")
        advice.append("Give more weight to quality, feature or label loss with --weights.")
    return Finding("inconclusive", reasons + caveats, advice)


def without_an_attack(
    attack: str, objection: str | None, exposure: Measure | None, doubts: list[Doubt]
) -> Finding:
    """Where no attack may set a verdict. `attack` is the strongest of them."""
    reached = f" reached an exposure of {exposure.value:.0%}, but" if exposure else ""
    advice = (
        "Pass --public with images unrelated to the classes, or add an attack that has seen no images: "
        "fv, or one with --prior smooth."
    )
    return Finding(
        "inconclusive",
        [
            f"The attack {attack}{reached} cannot set a verdict. {objection}",
            *(doubt.reason for doubt in doubts),
        ],
        list(dict.fromkeys([advice, *(doubt.advice for doubt in doubts)])),
    )


def explain_band(verdict: Verdict, paper_band: Band, wcal: Measure) -> str:
    """Why the verdict is not the paper's band."""
    if verdict == "inconclusive":
        return (
            f"The paper's band for a WCAL of {wcal.value:.0%} is {paper_band}, but that band has no controls."
        )
    return (
        f"The paper's band for a WCAL of {wcal.value:.0%} is {paper_band}; the verdict differs because it "
        f"allows for this audit's floor ({wcal.floor:.0%}) and ceiling ({wcal.ceiling:.0%}), "
        "and for single classes."
    )
