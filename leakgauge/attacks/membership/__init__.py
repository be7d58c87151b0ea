"""Membership attacks. Each gives every image a score, and a higher one always suggests a member."""

from typing import Literal, NamedTuple

Kind = Literal["classifier", "weights", "endpoint"]  # the last two are vision-language models


class Family(NamedTuple):
    """Scores that share their cost."""

    scores: tuple[str, ...]  # how their names start
    kinds: tuple[Kind, ...]
    default: tuple[Kind, ...] = ()


LIKELIHOODS = ("perplexity", "min_k", "max_prob_gap", "max_renyi", "mod_renyi")
FAMILIES = {
    "loss": Family(("loss", "modified_entropy"), ("classifier",), ("classifier",)),
    "rmia": Family(("rmia",), ("classifier",)),
    "lira": Family(("lira",), ("classifier",)),
    "icimia": Family(("icimia",), ("classifier", "weights"), ("classifier", "weights")),
    "icimia-motion": Family(("icimia",), ("classifier", "weights")),
    "icimia-jpeg": Family(("icimia",), ("classifier", "weights")),
    "icimia-text": Family(("icimia_text",), ("weights", "endpoint"), ("endpoint",)),
    "likelihood": Family(LIKELIHOODS, ("weights",), ("weights",)),
    "aug-kl": Family(("aug_kl",), ("weights",)),
    "projector-update": Family(("projector_update",), ("weights",), ("weights",)),
    "caption": Family(("caption",), ("weights", "endpoint"), ("weights", "endpoint")),
}
