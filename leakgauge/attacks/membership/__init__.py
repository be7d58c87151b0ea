"""Membership attacks. Each gives every image a score, and a higher one always suggests a member."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from numpy.typing import ArrayLike

from leakgauge.access import Access
from leakgauge.attacks.membership.likelihood import SETTINGS, SLICES
from leakgauge.data.images import Pictures
from leakgauge.models.target import Target

Suited = Literal["classifier", "weights", "endpoint"]  # the last two are vision-language models


class MembershipAttack(NamedTuple):
    """An attack on a classifier that is a function of its own, and gives one score."""

    score: Callable[[Target, Pictures, Sequence[int], torch.device], ArrayLike]
    """Gets the images and their true classes."""
    access: Access = "weights"
    version: str = "1"  # raise it when the scores change


class Family(NamedTuple):
    """What one name in --membership runs: scores that share their cost."""

    scores: dict[str, str]  # each score that it may give, and the method that the score is a variant of
    suits: tuple[Suited, ...]
    default: tuple[Suited, ...] = ()  # where it runs unasked
    needs_references: bool = False  # models that are trained as the target was
    needs_captions: bool = False  # those that training used
    attack: MembershipAttack | None = None  # None where it shares a pass through the model with others
    access: Access = "labels"  # the least that it needs of a classifier
    plants_a_leak: bool = False  # it brings the positive control


def _icimia(corruption: str) -> dict[str, str]:
    return {f"icimia_{stage}_{corruption}": "icimia" for stage in ("features", "encoder", "projector")}


def _on_each_slice(settings: dict[str, str]) -> dict[str, str]:
    return {f"{setting}/{part}": method for setting, method in settings.items() for part in SLICES}


_CLASSIFIER: tuple[Suited, ...] = ("classifier",)
_WEIGHTS: tuple[Suited, ...] = ("weights",)
_ENDPOINT: tuple[Suited, ...] = ("endpoint",)
FAMILIES = {
    "weight-change": Family(
        dict.fromkeys(["weight_change", "weight_change_layers"], "weight_change"),
        _CLASSIFIER + _WEIGHTS,
        default=_CLASSIFIER + _WEIGHTS,
        access="weights",
        plants_a_leak=True,
    ),
    "loss": Family({"loss": "loss", "modified_entropy": "entropy"}, _CLASSIFIER, default=_CLASSIFIER),
    "augmented": Family({"augmented": "loss"}, _CLASSIFIER, default=_CLASSIFIER),
    "calibrated": Family(
        dict.fromkeys(["reference_heads", "quantile"], "calibrated"),
        _CLASSIFIER,
        default=_CLASSIFIER,
        access="scores",
    ),
    "rmia": Family({"rmia": "rmia"}, _CLASSIFIER, needs_references=True),
    "lira": Family({"lira": "lira"}, _CLASSIFIER, needs_references=True),
    "icimia": Family(_icimia("gaussian_5"), _CLASSIFIER + _WEIGHTS, default=_CLASSIFIER + _WEIGHTS),
    "icimia-motion": Family(_icimia("motion_5"), _CLASSIFIER + _WEIGHTS),
    "icimia-jpeg": Family(_icimia("jpeg_5"), _CLASSIFIER + _WEIGHTS),
    "icimia-text": Family({"icimia_text_gaussian_45": "icimia"}, _WEIGHTS + _ENDPOINT, default=_ENDPOINT),
    "likelihood": Family(_on_each_slice(SETTINGS), _WEIGHTS, default=_WEIGHTS),
    "aug-kl": Family(_on_each_slice({"aug_kl": "aug_kl"}), _WEIGHTS),
    "projector-update": Family({"projector_update": "projector_update"}, _WEIGHTS, default=_WEIGHTS),
    "caption": Family(
        dict.fromkeys(["caption", "caption_ratio", "caption_similarity"], "caption"),
        _WEIGHTS + _ENDPOINT,
        default=_WEIGHTS + _ENDPOINT,
        needs_captions=True,
    ),
}


def methods_of(families: Iterable[str]) -> dict[str, str]:
    """Each score that these families may give, and its method."""
    return {score: method for name in families for score, method in FAMILIES[name].scores.items()}


class Readings(NamedTuple):
    """What a vision-language model gave. Each list has an entry for each image."""

    scores: dict[str, list[float]]
    sweeps: dict[str, list[float]]
    descriptions: dict[str, list[str | None]]  # by corruption, or under `ORIGINAL`; None is a refusal

    @classmethod
    def joined(cls, batches: Sequence[Readings]) -> Readings:
        """The last batches may lack a score, as queries may lack captions."""

        def join(parts: Sequence[dict[str, list[Any]]]) -> dict[str, list[Any]]:
            return {name: [value for part in parts for value in part.get(name, [])] for name in parts[0]}

        return cls(*map(join, zip(*batches, strict=True)))
