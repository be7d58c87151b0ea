"""Membership attacks. Each gives every image a score, and a higher one always suggests a member."""

from typing import Literal, NamedTuple

Kind = Literal["classifier", "weights", "endpoint"]  # the last two are vision-language models


class Family(NamedTuple):
    """Scores that share their cost."""

    kinds: tuple[Kind, ...]
    default: tuple[Kind, ...] = ()


FAMILIES = {
    "loss": Family(("classifier",), ("classifier",)),
    "rmia": Family(("classifier",)),
    "lira": Family(("classifier",)),
    "icimia": Family(("classifier", "weights"), ("classifier", "weights")),
    "icimia-motion": Family(("classifier", "weights")),
    "icimia-jpeg": Family(("classifier", "weights")),
    "icimia-text": Family(("weights", "endpoint"), ("endpoint",)),
    "likelihood": Family(("weights",), ("weights",)),
    "aug-kl": Family(("weights",)),
    "projector-update": Family(("weights",), ("weights",)),
    "caption": Family(("weights", "endpoint"), ("weights", "endpoint")),
}
