"""Plans an inversion: which classes, attacks and prior, and which real images the judges get."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import NamedTuple

from leakgauge.access import Access
from leakgauge.attacks import ATTACKS, CONTROL, DEFAULT_ATTACKS, runs_with
from leakgauge.config import AuditOptions, flag
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.labels import find_outputs
from leakgauge.data.name_lists import possible_lists, read_choices
from leakgauge.errors import InputError, Problems, first_few
from leakgauge.models.aiming import at_layer
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.judges.evaluation import (
    SAME_ARCHITECTURE,
    Evaluator,
    FineTunedEvaluator,
    FrozenEvaluator,
)
from leakgauge.models.target import Target
from leakgauge.planning.classifier import Classifier
from leakgauge.planning.judges import locate_judges
from leakgauge.sections.inversion.prior import PriorPlan, plan_prior
from leakgauge.stats.rule import Doubt

MAX_CLASSES = 20
MIN_HELD_OUT = 3  # for each class: one image for each of the three parts


@dataclass(frozen=True)
class RealImages:
    """Disjoint samples, labelled by the target's outputs. None of them depends on the checkpoint."""

    evaluation: ImageSet  # trains the evaluation model
    ceiling: ImageSet
    private: ImageSet  # scores the proxies


@dataclass(frozen=True)
class InversionPlan:
    """The held-out images have three parts: to train the judges, to give the ceilings, and the attacker's."""

    options: AuditOptions
    judges: dict[str, Source]
    outputs: int  # of the target, as is the access
    access: Access
    names: list[str] | None
    audited: list[int]
    covered: list[int]  # the outputs that have enough images for every loss
    candidates: list[str] | None
    train: ImageSet  # labelled by the target's outputs, as is held_out
    held_out: ImageSet
    attacks: list[str]
    prior: PriorPlan | None
    doubts: list[Doubt]  # about the target, whatever the attack
    input_doubts: list[Doubt]

    @property
    def evaluator(self) -> Evaluator:
        source, options = self.judges["evaluator"], self.options
        if options.evaluator == "frozen":
            return FrozenEvaluator(source)
        return FineTunedEvaluator(source, options.evaluator, options.evaluator_epochs)

    @cached_property
    def real_images(self) -> RealImages:
        held_out = self.held_out.only(self.covered)
        return RealImages(
            evaluation=held_out.part(0, of=3).sample(max(1000, 10 * len(self.covered))),
            ceiling=held_out.part(1, of=3).only(self.audited).sample(max(100, 10 * len(self.audited))),
            private=self.train.only(self.audited).per_class(100),
        )

    @cached_property
    def tuning_images(self) -> ImageSet:
        """What the judges are fine-tuned on. Never the images that give the ceilings."""
        if not self.options.tune_judges:
            return ImageSet()
        pool = self.train if self.options.tune_judges == "private" else self.held_out.part(0, of=3)
        return pool.only(self.covered).per_class(self.options.tune_images)

    def steps(self, attack: str) -> int:
        if attack == CONTROL:
            return 1
        given = self.options.steps if ATTACKS[attack].access == "weights" else self.options.queries
        return given or ATTACKS[attack].steps


class EarlyChoices(NamedTuple):
    """The options that can be checked before the model is loaded. Each is None where it has a problem."""

    attacks: list[str] | None
    classes: list[list[str]] | None  # each way to read the list
    candidates: list[list[str]] | None
    judges: dict[str, Source]


def check_early(options: AuditOptions, problems: Problems) -> EarlyChoices:
    roles = ["captioner", "text_judge", "zero_shot"]
    if options.data:
        roles += ["evaluator", "blind_encoder"]
    return EarlyChoices(
        attacks=problems.attempt(read_attacks, options),
        classes=problems.attempt(read_lists, "classes", options.classes),
        candidates=problems.attempt(read_lists, "candidates", options.candidates),
        judges=locate_judges(options, roles, problems),
    )


def plan_inversion(
    options: AuditOptions, choices: EarlyChoices, classifier: Classifier, problems: Problems
) -> InversionPlan | None:
    """None where it has added to the `problems`."""
    target, train, held_out = classifier.target, classifier.train, classifier.held_out
    covered = _outputs_with_enough_images(train, held_out)
    audited = problems.attempt(
        _choose_classes, choices.classes, classifier.names, target.outputs, covered, options.seed
    )
    _check_judges(options, target, covered, problems)
    named = choices.attacks
    if named is None or not (attacks := problems.attempt(_fit_attacks, named, options, target)):
        return None
    private = classifier.data.train if classifier.data else train
    prior = problems.attempt(
        plan_prior, options, attacks, private, train, held_out.only(covered), target.preprocessing.size
    )
    if prior and prior.knowledge in ("related", "unknown") and CONTROL not in attacks:
        attacks.append(CONTROL)
    if not audited:
        return None
    unused = () if covered else ("evaluator", "blind_encoder")
    return InversionPlan(
        options=options,
        judges={role: source for role, source in choices.judges.items() if role not in unused},
        outputs=target.outputs,
        access=target.access,
        names=classifier.names,
        audited=audited,
        covered=covered,
        candidates=choices.candidates[0] if choices.candidates else None,
        train=train,
        held_out=held_out,
        attacks=attacks,
        prior=prior,
        doubts=classifier.doubts,
        input_doubts=classifier.input_doubts,
    )


def _outputs_with_enough_images(train: ImageSet, held_out: ImageSet) -> list[int]:
    """The evaluation model must tell classes apart, so a single one is of no use."""
    counts = Counter(held_out.labels)
    outputs = [output for output in sorted(set(train.labels)) if counts[output] >= MIN_HELD_OUT]
    return outputs if len(outputs) > 1 else []


def _check_judges(options: AuditOptions, target: Target, covered: list[int], problems: Problems) -> None:
    if covered and any(part in target.arch.lower() for part in SAME_ARCHITECTURE[options.evaluator]):
        problems.add(
            f"The evaluation model has the target's architecture ({target.arch}). Choose another --evaluator."
        )
    if options.tune_judges and not covered:
        problems.add(f"--tune-judges needs --data, with {MIN_HELD_OUT} held-out images of each class.")


def read_lists(option: str, value: str | list[str] | None) -> list[list[str]] | None:
    readings = None if value is None else possible_lists(value)
    if readings and (not readings[0] or not all(readings[0])):
        raise InputError(f"{flag(option)} has an empty name, or none.")
    return readings


def _choose_classes(
    readings: list[list[str]] | None, names: list[str] | None, outputs: int, covered: list[int], seed: int
) -> list[int]:
    if not readings:
        pool = covered or list(range(outputs))
        return sorted(random.Random(seed).sample(pool, min(len(pool), MAX_CLASSES)))
    # A heading or title is no class of the model's, so the longest list that has none is the right one.
    found = (
        Problems().attempt(find_outputs, each, names, outputs)
        for each in sorted(readings, key=len, reverse=True)
    )
    chosen = next(filter(None, found), None) or find_outputs(readings[0], names, outputs)
    if names and covered and (lacking := [names[output] for output in chosen if output not in covered]):
        raise InputError(
            f"--classes: {first_few(lacking)} must have training images and {MIN_HELD_OUT} held-out ones. "
            "Add them, or audit these classes without --data."
        )
    return chosen


def read_attacks(options: AuditOptions) -> list[str]:
    """Those that the options name, which may be none."""
    names = read_choices(options.attack or [], list(ATTACKS), "--attack")
    if "lucent" in names and not find_spec("lucent"):
        raise InputError("--attack lucent needs its library: pip install torch-lucent.")
    return names


def _fit_attacks(named: list[str], options: AuditOptions, target: Target) -> list[str]:
    """The named attacks, where the target allows them, or the one that suits it."""
    attacks = named or [DEFAULT_ATTACKS[target.access]]
    if barred := [name for name in attacks if not runs_with(name, target.access)]:
        raise InputError(
            f"--attack {barred[0]} needs the {ATTACKS[barred[0]].access} of {target.name}, and has its "
            f"{target.access}. Use {DEFAULT_ATTACKS[target.access]}."
        )
    if options.layer:
        if not any(ATTACKS[name].takes_layer for name in attacks):
            raise InputError("--layer is for the attacks fv and fv-gan.")
        at_layer(target, options.layer, [0])
    return attacks
