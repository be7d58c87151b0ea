"""Plans a classifier's membership test: which images, and which reference models."""

from collections import Counter
from pathlib import Path

from leakgauge.access import allows
from leakgauge.attacks.membership import FAMILIES
from leakgauge.config import AuditOptions, parse_options
from leakgauge.data.folders import read_images
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.labels import match_folders
from leakgauge.digests import seed_of
from leakgauge.errors import InputError, Problems
from leakgauge.kinds.classifier.finding import RANDOM
from leakgauge.models.checkpoints.architectures import find_architecture
from leakgauge.models.judges import locate_judge
from leakgauge.models.target import Target, make_target
from leakgauge.models.training.loop import Recipe, default_learning_rate
from leakgauge.models.training.pretrained import find_pretrained, start_module
from leakgauge.planning.classifier import Classifier
from leakgauge.planning.training import Training
from leakgauge.sections.contract import LEFT_OUT, Skipped
from leakgauge.sections.membership.cohort import MIN_IMAGES, Cohort, Scored, missing_controls, names_under
from leakgauge.stats.false_alarms import BESIDE_INVERSION
from leakgauge.stats.rule import Doubt
from leakgauge.tasks.membership.classifier import classifier_scores
from leakgauge.tasks.membership.section import MembershipSection
from leakgauge.tasks.step import Run

RECIPE = ("epochs", "learning_rate", "batch_size", "flip", "pretrained")
NO_IMAGES = Skipped(
    "It needs --data, with training and held-out images of the same classes.", prevents_low=True
)


def insists_on_membership(options: AuditOptions, families: tuple[str, ...]) -> bool:
    """Whether too few images are an error. Otherwise the section is skipped."""
    needs_references = any(FAMILIES[name].needs_references for name in families)
    return bool(options.only == "membership" or options.query or needs_references)


def plan_membership(
    options: AuditOptions, families: tuple[str, ...], classifier: Classifier
) -> tuple[MembershipSection[Target] | Skipped, list[Training]]:
    """The section, and the reference models that it trains."""
    if not families:
        return LEFT_OUT if options.only else Skipped("It was turned off."), []
    if not (cohort := plan_cohort(options, families, classifier)):
        return NO_IMAGES, []
    needs_references = any(FAMILIES[name].needs_references for name in families)
    references = plan_references(options, classifier) if needs_references else []
    judges = {"blind_encoder": locate_judge("blind_encoder", options.blind_encoder, options.judges)}

    def score(run: Run, target: Target) -> Scored:
        return classifier_scores(run, cohort, target, classifier.by_half, references, options.sweep)

    # The share of false alarms is the same under --only, so that the option changes no verdict.
    section = MembershipSection(
        options, judges, cohort, score, passes_per_image=3, false_alarms=BESIDE_INVERSION
    )
    return section, references


def plan_cohort(options: AuditOptions, families: tuple[str, ...], classifier: Classifier) -> Cohort | None:
    """Each class gets as many members as non-members, so the class says nothing about membership."""
    data, names, access = classifier.data, classifier.names, classifier.target.access
    if not data or not names:
        return None
    for name in families:
        if (attack := FAMILIES[name].attack) and not allows(access, attack.access):
            raise InputError(f"--membership {name} needs the model's {attack.access}, and has its {access}.")
    doubts = missing_controls(access == "weights")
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
    members, others = members.up_to(counts), others.up_to_from_parts(counts, 3)
    queries = _read_queries(Path(options.query), names) if options.query else ImageSet()
    files = [data.name_of(file) for file in members.files + others.files]
    return Cohort(
        families=families,
        suited="classifier",
        members=members,
        non_members=others,
        queries=queries,
        names=files + names_under(Path(options.query or ""), queries),
        doubts=doubts,
        taken_on_trust=False,
    )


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
