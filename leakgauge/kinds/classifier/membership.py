"""Plans a classifier's membership test: which images, and which reference models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from leakgauge.attacks.membership import FAMILIES
from leakgauge.config import AuditOptions, parse_options
from leakgauge.data.canaries import canary_images
from leakgauge.data.folders import read_images
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import Size
from leakgauge.data.labels import match_folders
from leakgauge.digests import seed_of
from leakgauge.errors import InputError, Problems
from leakgauge.kinds.classifier.base import find_classifier_base
from leakgauge.kinds.classifier.finding import RANDOM
from leakgauge.models.checkpoints.architectures import find_architecture
from leakgauge.models.checkpoints.bases import SCRATCH, Base
from leakgauge.models.judges import locate_judge
from leakgauge.models.target import Target, make_target
from leakgauge.models.training.loop import Recipe, default_learning_rate
from leakgauge.models.training.pretrained import find_pretrained, start_module
from leakgauge.planning.classifier import Classifier
from leakgauge.planning.inputs import AuditInputs
from leakgauge.planning.training import Training
from leakgauge.sections.contract import LEFT_OUT, Skipped
from leakgauge.sections.membership.cohort import MIN_IMAGES, Cohort, Scored, choose_families, names_under
from leakgauge.sections.membership.controls import UNKNOWN_BASE
from leakgauge.stats.false_alarms import BESIDE_INVERSION
from leakgauge.stats.rule import Doubt
from leakgauge.tasks.membership.classifier import classifier_scores
from leakgauge.tasks.membership.section import MembershipSection
from leakgauge.tasks.step import Run

PASSES, PASSES_WITH_WEIGHTS = 4, 12  # through the target, for each image and the default attacks
MAX_SCORED_IMAGES, SCORED_PIXELS = 10_000, 100_000_000
RECIPE = ("epochs", "learning_rate", "batch_size", "flip", "pretrained")
NO_IMAGES = Skipped(
    "It needs --data, with training and held-out images of the same classes.", prevents_low=True
)


def insists_on_membership(options: AuditOptions, families: tuple[str, ...]) -> bool:
    """Whether too few images are an error. Otherwise the section is skipped."""
    needs_references = any(FAMILIES[name].needs_references for name in families)
    return bool(options.only == "membership" or options.query or needs_references)


class PlannedMembership(NamedTuple):
    section: MembershipSection[Target] | Skipped
    references: Sequence[Training] = ()  # the models that it trains
    base: Base | None = None


def plan_membership(inputs: AuditInputs, classifier: Classifier) -> PlannedMembership:
    options, access = inputs.options, classifier.target.access
    if not (families := choose_families(options, "classifier", access)):
        return PlannedMembership(LEFT_OUT if options.only else Skipped("It was turned off."))
    if not (cohort := plan_cohort(options, families, classifier)):
        return PlannedMembership(NO_IMAGES)
    needs_references = any(FAMILIES[name].needs_references for name in families)
    references = plan_references(options, classifier) if needs_references else []
    judges = {"blind_encoder": locate_judge("blind_encoder", options.blind_encoder, options.judges)}
    reads_change, base = "weight-change" in families, None
    if access == "weights" and (reads_change or "calibrated" in families):
        base = find_classifier_base(inputs, classifier)
    if reads_change and not base:
        cohort = replace(cohort, doubts=[*cohort.doubts, UNKNOWN_BASE])

    def score(run: Run, target: Target) -> Scored:
        by_half = classifier.by_half
        return classifier_scores(run, cohort, target, by_half, references, options.sweep, base or SCRATCH)

    # The share of false alarms is the same under --only, so that the option changes no verdict.
    passes = PASSES_WITH_WEIGHTS if reads_change else PASSES
    return PlannedMembership(
        MembershipSection(options, judges, cohort, score, passes, BESIDE_INVERSION), references, base
    )


def plan_cohort(options: AuditOptions, families: tuple[str, ...], classifier: Classifier) -> Cohort | None:
    """Each class gets as many members as non-members, so the class says nothing about membership."""
    data, names, access = classifier.data, classifier.names, classifier.target.access
    if not data or not names:
        return None
    doubts = []
    if access == "labels":
        reason = "Labels alone show only which images the model gets right, and more costly attacks see more."
        doubts.append(Doubt(reason, "Audit its scores or its weights."))
    doubts += classifier.input_doubts
    if RANDOM in classifier.doubts:
        doubts.append(RANDOM)
    members = ImageSet.distinct(classifier.train.files)
    others = ImageSet.distinct(classifier.held_out.without(classifier.used or ()).files)
    # The classes take turns to add an image, so that a limit on the total leaves them even.
    room = Counter(members.labels) & Counter(others.labels)
    turns = sorted((turn, seed_of(label), label) for label, count in room.items() for turn in range(count))
    counts = Counter(label for *_, label in turns[: options.membership_images])
    if counts.total() < MIN_IMAGES:
        if insists_on_membership(options, families):
            raise InputError(
                f"Membership needs {MIN_IMAGES} training and held-out images of the same classes."
            )
        return None
    balanced, others = members.up_to(counts), others.up_to_from_parts(counts, 3)
    limit = options.scored_images or default_scored_images(classifier.target.preprocessing.size)
    rest = members.without({file.sha256 for file in balanced.files})
    rest = ImageSet(rest.files[: max(0, limit - len(balanced))])
    canaries = canary_images(data.train, classifier.canaries)
    trained_on = {canary.sha256 for canary in classifier.canaries if canary.is_trained_on}
    queries = _read_queries(Path(options.query), names) if options.query else ImageSet()
    before, after = balanced.files + others.files, rest.files + canaries.files
    people = [*map(data.person_of, before), *[""] * len(queries), *map(data.person_of, after)]
    return Cohort(
        families=families,
        suited="classifier",
        access=access,
        members=balanced,
        non_members=others,
        queries=queries,
        other_members=rest,
        canaries=canaries,
        canary_coins=[file.sha256 in trained_on for file in canaries.files],
        training_images=len(members),
        names=[
            *map(data.name_of, before),
            *names_under(Path(options.query or ""), queries),
            *map(data.name_of, after),
        ],
        people=people if any(people) else None,
        people_in_training=frozenset(map(data.person_of, data.train.files)),
        doubts=doubts,
        taken_on_trust=False,
    )


def default_scored_images(size: Size) -> int:
    """The work grows with the pixels, so larger inputs get fewer images."""
    return min(MAX_SCORED_IMAGES, SCORED_PIXELS // (size[0] * size[1]))


def _read_queries(root: Path, names: list[str]) -> ImageSet:
    images = read_images(root, "--query")[0]
    folders = [name.rpartition("/")[0].partition("/")[0] for name in names_under(root, images)]
    if not all(folders):
        raise InputError(f"A classifier's scores need each image's class. Put them in {root}/<class>/.")
    classes = sorted(set(folders))
    outputs = match_folders(classes, names)
    labelled = zip(images.files, folders, strict=True)
    return ImageSet.of(file._replace(label=outputs[classes.index(folder)]) for file, folder in labelled)


def plan_references(options: AuditOptions, classifier: Classifier) -> list[Training]:
    """In pairs, on the two halves of all the images, so that each image is inside as many as it is outside.

    They follow the recipe that the checkpoint records, except where an option says otherwise.
    """
    target = classifier.target
    try:
        arch = classifier.arch or find_architecture(target.arch, allow_code=False)
    except InputError:
        raise InputError("Reference models need the target's architecture. Pass --arch.") from None
    stated = {
        name: value
        for name, value in options
        if name in RECIPE and value != AuditOptions.model_fields[name].default
    }
    recorded = {name: value for name, value in (target.recipe or {}).items() if name in RECIPE}
    problems = Problems()
    recipe = parse_options(AuditOptions, recorded | stated, problems)
    if problems.found:
        raise InputError(*(f"{target.name} records a recipe with {problem}" for problem in problems.found))
    pretrained = find_pretrained(arch) if recipe.pretrained else None
    module = start_module(arch, target.outputs, target.preprocessing, None, 0)
    untrained = make_target(module, target.preprocessing, name=arch.name, arch=arch.name, sha256="").digest
    rate = recipe.learning_rate or default_learning_rate(module, recipe.pretrained)
    pool = ImageSet.distinct(classifier.train.files + classifier.held_out.files)
    labels, jobs = list(map(str, range(target.outputs))), []
    for number in range(options.reference_models or 2):
        pair, side = divmod(number, 2)
        order = sorted(pool.files, key=lambda file: (file.label, seed_of(options.seed, pair, file.sha256)))
        images = ImageSet.of(order[side::2])
        own = Recipe(recipe.epochs, rate, recipe.batch_size, recipe.flip, seed_of(options.seed, number))
        jobs.append(Training(arch, images, labels, target.preprocessing, pretrained, own, untrained))
    return jobs
