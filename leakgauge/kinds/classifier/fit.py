"""Tries a target on its own training images: to find how it takes them, and to refuse a misread one.

A model that gets the wrong pixels or class order would seem to leak nothing.
"""

import random
import shlex
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtrc

from leakgauge.config import AuditOptions
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import Size
from leakgauge.digests import digest_of
from leakgauge.errors import InputError, first_few
from leakgauge.models.preprocessing import SETTINGS, Preprocessing
from leakgauge.models.preprocessing_search import search_preprocessing
from leakgauge.models.target import Target
from leakgauge.progress import console
from leakgauge.stats.arrays import Ints
from leakgauge.store import open_store

SEARCH_VERSION = 1  # raise it when the search starts to choose otherwise
SAMPLE = 200
MAX_CLASSES = 40  # so that each has several images: with fewer, a wrong class order would not show


def settle_input(
    options: AuditOptions,
    target: Target,
    train: ImageSet,
    names: list[str],
    sizes: list[Size],
    device: torch.device,
) -> tuple[Target, list[Preprocessing]]:
    """The target with its best preprocessing, and the preprocessing to score each half of the images with."""
    start = target.preprocessing
    guesses = [name for name in SETTINGS if start.is_guess(name)]
    by_half = [start, start]
    # A transform of the user's says nothing of how its photos were opened.
    if guesses or (options.transform and not start.as_stored):
        store = open_store(options.store)
        key = f"search_preprocessing/{digest_of(SEARCH_VERSION, target, guesses, train, sizes)}"
        if stored := store.read(key):
            choices = stored[1]["found"]
        else:
            console.print("• search preprocessing", style="dim")
            found = search_preprocessing(target, train, sizes, device)
            choices = [{name: getattr(each, name) for name in (*guesses, "as_stored")} for each in found]
            store.put(key, {"found": choices})
        best, *by_half = (start.with_settings("search", **_tuples(each)) for each in choices)
        target = target.with_preprocessing(best)
    if not options.allow_chance:
        try:
            check_fit(target, train, names, device)
        except InputError:
            # With the classes in a wrong order, the search finds the input that the model is least sure of.
            check_fit(target.with_preprocessing(start), train, names, device, order_only=True)
            raise
    return target, by_half


def _tuples(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in settings.items()}


def check_fit(
    target: Target, train: ImageSet, names: list[str], device: torch.device, order_only: bool = False
) -> None:
    present = sorted(set(train.labels))
    sample = train.only(random.Random(0).sample(present, min(len(present), MAX_CLASSES))).sample(SAMPLE)
    predicted, labels = target.predict(sample, device).argmax(1).numpy(), np.array(sample.labels)
    problem = other_order(predicted, labels, names)
    if not problem and not order_only:
        problem = at_chance(predicted, labels)
    if problem:
        raise InputError(
            f"{target.name} {problem}. It ran on {target.preprocessing.describe()}. "
            "To audit it as it is, pass --allow-chance."
        )


def other_order(predicted: Ints, labels: Ints, names: list[str]) -> str | None:
    """Says so if the classes seem to be in another order. The sample has equally many images of each."""
    present, accuracy = np.unique(labels), float(np.mean(predicted == labels))
    confusion = np.zeros((len(present), len(names)))
    np.add.at(confusion, (np.searchsorted(present, labels), predicted), 1)
    rows, outputs = linear_sum_assignment(confusion, maximize=True)
    reordered = confusion[rows, outputs].sum() / len(labels)
    # Two swapped classes among many hardly move the accuracy, so they are looked at on their own.
    moved = rows[outputs != present]
    images, traded = confusion[moved].sum(), set(outputs[moved]) == set(present[moved])
    right_if_moved, right_now = (confusion[moved, order[moved]].sum() for order in (outputs, present))
    swapped = traded and right_if_moved > 0.7 * images > 7 * right_now
    if (swapped or reordered > max(0.6, accuracy + 0.15)) and len(labels) >= 5 * len(present):
        moves = [
            f"{names[own]} is output {to}" for own, to in zip(present, outputs, strict=True) if own != to
        ]
        order = shlex.quote(",".join(names[own] for own in present[np.argsort(outputs)]))
        order = order if len(present) == len(names) <= 30 else "in output order"
        return (
            f"scores {accuracy:.0%} on its own training images, and {reordered:.0%} with another class order "
            f"({first_few(moves, 10)}). Pass --labels {order}"
        )
    return None


def at_chance(predicted: Ints, labels: Ints) -> str | None:
    """Says so if the model does hardly better than guessing."""
    present, right = np.unique(labels), int(np.sum(predicted == labels))
    accuracy, chance = right / len(labels), float(np.mean(np.isin(predicted, present))) / len(present)
    by_luck = bdtrc(right - 1, len(labels), chance) > 0.01
    if accuracy < 0.9 and (by_luck or accuracy < min(1.5 * chance, chance + 0.1)):
        return (
            f"scores {accuracy:.0%} on its own training images, where chance is {chance:.0%}. "
            "The likely causes are a wrong input size (--size), mean and deviation (--mean, --std) "
            "or class order (--labels)"
        )
    return None
