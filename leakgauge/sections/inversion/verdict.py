"""What an inversion audit found, and what it could have missed, in plain words."""

import math

from leakgauge.errors import first_few
from leakgauge.result import Band, ClassResult, Measure, Verdict
from leakgauge.sections.inversion.losses import WCAL_LOSSES, Rates
from leakgauge.stats import false_alarms
from leakgauge.stats.rule import Doubt, Finding, Leak, decide

MIN_RETENTION = 0.7
MIN_SIGHT = 0.2  # of the way from chance to always right, for a judge on real images
JUDGES = {"quality": "evaluation model", "feature": "captioner", "label": "zero-shot judge"}
SINGLE_IMAGES = "The reconstructions resemble single training images."


def band(value: float, limits: tuple[float, ...]) -> Band:
    return "high" if value > limits[1] else "low" if value < limits[0] else "medium"


def judge_doubts(losses: dict[str, Rates], names: list[str] | None) -> tuple[list[str], list[Doubt]]:
    """Also gives, first, the vision-language judges that cannot read the classes."""
    if names is None:
        reason = "The classes have no names, so no guess about them could be checked."
        advice = "Compare the inferred labels with what you know, or pass --labels or --data."
        return [], [Doubt(reason, advice)]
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
    if 1 / math.perm(groups, classes) <= false_alarms.WHOLE_MODEL:
        return []
    reason = "There were too few classes, and no last layer to aim decoys at, for the test to detect a leak."
    return [Doubt(reason, "Audit more classes, or end the model with a torch.nn.Linear layer.")]


def inversion_finding(
    detected: bool,
    exposure: Measure | None,
    classes: list[ClassResult],
    blind_spots: list[Doubt],
    limits: tuple[float, ...],
    *,
    has_ceilings: bool = True,
    allowance: float = 0,
    shows_single_images: bool = False,
) -> Finding:
    """`allowance` comes off the exposure of an attack that was chosen as the best of several."""
    if detected or shows_single_images:
        observed = ["A leak was detected."]
    elif classes and classes[0].name is None:
        observed = ["The test for a leak could not be run."]
    else:
        observed = ["No leak was detected."]
    if shows_single_images:
        observed.append(SINGLE_IMAGES)
    if exposure:
        top = "real images" if has_ceilings else "always recognised"
        observed.append(
            f"Exposure is {exposure.value:.0%}, on a scale from no information (0%) to {top} (100%)."
        )
        if exposure.value > 1:
            observed.append("The judges recognise the reconstructions more often than they do real images.")

    leak: Leak | None = "medium" if detected or shows_single_images else None
    if detected and exposure and exposure.value - allowance > limits[1]:
        leak = "high"
    standing_out = [
        str(result.name)
        for result in classes
        if result.leak_detected and result.exposure and result.exposure.value - allowance > limits[1]
    ]
    if standing_out and leak == "medium":
        observed.append(f"Single classes leak with exposure over {limits[1]:.0%}: {first_few(standing_out)}.")

    wide_intervals = []
    if exposure and exposure.high >= limits[0]:
        reason = f"Its interval reaches {exposure.high:.0%}, and low risk needs it under {limits[0]:.0%}."
        advice = (
            "The interval is wide where classes differ, so read their figures one by one. "
            "More classes narrow it, and a longer attack (--steps) may recover more."
        )
        wide_intervals.append(Doubt(reason, advice))
    elif not exposure and classes and classes[0].name is not None:
        reason = "Real images score hardly more than the floor, so exposure cannot be measured."
        advice = "Give more weight to quality, feature or label loss with --weights."
        wide_intervals.append(Doubt(reason, advice))
    return decide(leak, observed, wide_intervals, blind_spots)


def without_an_attack(
    attack: str,
    objection: str | None,
    exposure: Measure | None,
    blind_spots: list[Doubt],
    shows_single_images: bool,
) -> Finding:
    """Where a prior could explain every attack's images. `attack` is the strongest of them."""
    reached = f" reached an exposure of {exposure.value:.0%}, but" if exposure else ""
    explained = Doubt(
        f"The attack {attack}{reached} cannot set a verdict. {objection}",
        "Pass --public with images unrelated to the classes, or add an attack that has seen no images: "
        "fv, or one with --prior smooth.",
    )
    if shows_single_images:
        return decide("medium", ["A leak was detected.", SINGLE_IMAGES], [], [explained, *blind_spots])
    return decide(None, [], [], [explained, *blind_spots])


def explain_band(verdict: Verdict, paper_band: Band, wcal: Measure) -> str:
    """Why the verdict is not the paper's band."""
    if verdict == "inconclusive":
        return (
            f"The paper's band for a WCAL of {wcal.value:.0%} is {paper_band}, but that band has no controls."
        )
    return (
        f"The paper's band for a WCAL of {wcal.value:.0%} is {paper_band}; the verdict differs because it "
        f"allows for this audit's floor ({wcal.floor:.0%}) and ceiling ({wcal.ceiling:.0%}), "
        "and counts every detected leak."
    )
