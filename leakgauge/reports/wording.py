"""The words that the views share."""

VERDICTS = {"high": "High risk", "medium": "Medium risk", "low": "Low risk", "inconclusive": "Inconclusive"}

HEADLINES = {
    "high": "Someone who holds this model can recover what its training classes look like.",
    "medium": "Someone who holds this model can recover part of what its training classes look like.",
    "low": "This audit recovered little about the training classes, and could have seen a leak.",
    "inconclusive": "This audit cannot say how much the model reveals. That is not a finding of low risk.",
}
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
    "inversion.wcal": "WCAL",
    "inversion.exposure": "Exposure",
    "inversion.blind_guess": "The blind guess",
    "target.train_accuracy": "Training accuracy",
    "target.test_accuracy": "Held-out accuracy",
}

_PROTECT = [
    "Handle the weights as you would handle a description of the training classes. If the classes are "
    "sensitive, restrict who can obtain the file, and the devices that carry it.",
    "Look through the reconstructions with someone who knows what is sensitive in the data.",
    "If the classes are no secret, record that with --classes-are-public.",
]
NEXT_STEPS = {
    "high": _PROTECT,
    "medium": _PROTECT,
    "low": ["Audit again whenever the weights or the training data change."],
    "inconclusive": [],
}


def percent(value: float | None) -> str:
    return "–" if value is None else f"{round(value * 100)}%".replace("-", "−")
