"""The words that the views share."""

from leakgauge.comparison import Change
from leakgauge.result import SECTIONS, AuditResult, Inversion, Measure
from leakgauge.study_result import Gap

VERDICTS = {"high": "High risk", "medium": "Medium risk", "low": "Low risk", "inconclusive": "Inconclusive"}

REDACTED = "Redacted model"
HEADLINES = {
    "high": "Someone who holds this model can recover what its training classes look like.",
    "medium": "Someone who holds this model can recover part of what its training classes look like.",
    "low": "This audit recovered little about the training classes, and could have seen a leak.",
    "inconclusive": "This audit cannot say how much the model reveals. That is not a finding of low risk.",
}
MEMBERSHIP_HEADLINES = HEADLINES | {
    "high": "Someone with this access to the model can tell which images it was trained on.",
    "medium": "Someone with this access to the model can tell, for some images, that it was trained on them.",
    "low": "This audit could hardly tell training images from others, and could have seen a leak.",
}
ACCESS = {
    "weights": "The model’s weights",
    "scores": "Its scores for any image",
    "labels": "Its label for any image",
    "text": "Its text answers, through an endpoint",
}
JUDGES = {"captioner": "captioner", "zero_shot": "zero-shot judge"}
WITHHELD = "Its images may be real ones, so only --show-private-images shows them."
UNSIZED_LEAK = "The model reveals something about its training classes, but this audit cannot say how much."

# Each loss's title, and the question that it answers.
LOSSES = {
    "quality": ("Quality loss", "Does an independent classifier recognise the images?"),
    "feature": ("Feature loss", "Do captions of the images point to their class?"),
    "label": ("Label loss", "Does a vision-language model pick the right name?"),
    "stealing": ("Stealing loss", "Does a copy tuned on them classify private images?"),
    "stealing_alone": ("Stealing alone", "And a copy made from them alone? Not part of WCAL."),
}

# Titles for the entries of `not_tested`.
TOPICS = {
    **{f"inversion.losses.{name}": title for name, (title, _) in LOSSES.items()},
    "membership": "Membership inference",
    "membership.auc": "Membership AUC",
    "membership.tpr_at_5_fpr": "TPR at 5% FPR",
    "membership.tpr_at_1_fpr": "TPR at 1% FPR",
    "membership.tpr_at_01_fpr": "TPR at 0.1% FPR",
    "membership.attacks": "Further membership attacks",
    "membership.captions": "The attack with training captions",
    "membership.projector": "The attack on the projector's update",
    "membership.weight_change": "The attack on the weights' change",
    "membership.exposure": "Some single images",
    "membership.epsilon_lower_bound": "The lower bound on ε",
    "inversion": "Model inversion",
    "inversion.records": "Class or record",
    "inversion.wcal": "WCAL",
    "inversion.exposure": "Exposure",
    "inversion.blind_guess": "The blind guess",
    "target.train_accuracy": "Training accuracy",
    "target.test_accuracy": "Held-out accuracy",
}

_AGAINST_INVERSION = [
    "Handle the weights as you would handle a description of the training classes. If the classes are "
    "sensitive, restrict who can obtain the file, and the devices that carry it.",
    "Look through the reconstructions with someone who knows what is sensitive in the data.",
    "If the classes are no secret, record that with --classes-are-public.",
]
_AGAINST_MEMBERSHIP = [
    "Assume that someone with this access can test whether a given image was in the training data. If that "
    "fact is sensitive, restrict the access.",
    "Train for fewer epochs, on more images, with stronger regularisation or with differential privacy, and "
    "audit again.",
]
PROTECTION = {"inversion": _AGAINST_INVERSION, "membership": _AGAINST_MEMBERSHIP}
ANSWERS = {True: "yes", False: "no", None: "cannot say"}


def percent(value: float | None) -> str:
    return "–" if value is None else f"{round(value * 100)}%".replace("-", "−")


def with_interval(measure: Measure | Gap | None) -> str:
    return f"{percent(measure.value)} ({percent(measure.low)} to {percent(measure.high)})" if measure else "–"


def prior(inversion: Inversion, redact: bool) -> str:
    if not (used := inversion.prior):
        return ""
    if used.kind == "smooth":
        return "The prior draws smooth waves, and has seen no images."
    if used.kind == "pretrained":
        return f"The prior is a pretrained generator{'' if redact else f', {used.name}'}."
    images = f"{used.count:,} {used.images} images"
    if used.kind == "none":
        return f"Retrieval searched {images}."
    return f"The prior is a {used.kind.upper()}, trained without labels on {images}."


def printable(text: object) -> str:
    """On one line, with nothing that a terminal would obey or that XML forbids."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def topic(what: str) -> str:
    return TOPICS.get(what, what.capitalize())


def title(measure: str) -> str:
    """For a name from `AuditResult.measures`."""
    return TOPICS.get(measure) or f"Class {measure.removeprefix('inversion.classes.')}"


def subject(result: AuditResult, redact: bool = False) -> str:
    if redact or result.options.get("redact"):
        return result.options.get("name") or REDACTED
    return result.name if result.name == result.target.name else f"{result.name}: {result.target.name}"


def since_last_audit(result: AuditResult) -> str:
    last = result.earlier[0]
    said = f"The last audit of this model, on {last.created:%Y-%m-%d}, gave {last.verdict}"
    if last.differs:
        return f"{said}, but had other {', '.join(last.differs)}."
    changes = [
        Change(name, last.measures[name], m)
        for name, m in result.headlines().items()
        if name in last.measures
    ]
    moved = [f"{title(c.name)} is {c.direction}." for c in changes if c.direction != "within the intervals"]
    if changes and not moved:
        return f"{said}. Any change lies within the intervals."
    return " ".join([f"{said}.", *moved])


def rate(value: float) -> str:
    """With a decimal where it is small."""
    return f"{value:.1%}".replace(".0", "") if value < 0.1 else percent(value)


def p_value(value: float | None) -> str:
    return "–" if value is None else "under 0.001" if value < 0.001 else f"{value:.3f}"


def deciding_section(result: AuditResult) -> str | None:
    sections = result.sections()
    return next(
        (name for name in result.counted_sections() if sections[name].verdict == result.verdict), None
    )


def coverage(result: AuditResult) -> str:
    """What a `low` verdict speaks for, where the user left something out. Otherwise nothing."""
    if result.verdict != "low":
        return ""
    counted, said = result.counted_sections(), []
    for name in SECTIONS:
        if name not in counted:
            fate = (
                "does not count, since the classes are public" if getattr(result, name) else "was not tested"
            )
            said.append(f"Low risk for {' and '.join(counted)}. {name.capitalize()} {fate}.")
    if result.inversion and "inversion" in counted and len(result.inversion.classes) != result.target.outputs:
        said.append(
            f"Inversion covers {len(result.inversion.classes)} of the {result.target.outputs} classes."
        )
    return " ".join(said)


def headline(result: AuditResult) -> str:
    if covered := coverage(result):
        return covered
    if result.verdict == "medium" and deciding_section(result) is None:
        return "Someone who holds this model can recover something of single training images."
    if (section := deciding_section(result)) == "membership":
        return MEMBERSHIP_HEADLINES[result.verdict]
    unsized = section and result.verdict == "inconclusive" and result.sections()[section].leak_detected
    said = UNSIZED_LEAK if unsized else HEADLINES[result.verdict]
    return said if result.target.access == "weights" else said.replace("holds", "can query")


def next_steps(result: AuditResult) -> list[str]:
    steps = []
    if result.verdict == "low":
        steps.append("Audit again whenever the weights or the training data change.")
    wanted_membership = result.options["membership"] != "none" and not result.options.get("only")
    if result.verdict == "inconclusive" and wanted_membership and not result.membership:
        steps.append(
            "Pass --data with train/ and test/ folders, or leave membership out with --membership none."
        )
    for name, section in result.sections().items():
        if section.verdict in ("high", "medium") and name in result.counted_sections():
            steps += PROTECTION[name]
        steps += section.advice
    return list(dict.fromkeys(steps))
