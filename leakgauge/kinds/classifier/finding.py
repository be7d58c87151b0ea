"""Finds the classifier to audit, and lines its outputs up with the class names and the images."""

import json
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from leakgauge.access import allows
from leakgauge.config import AuditOptions
from leakgauge.data.canaries import Canary
from leakgauge.data.coarse import LEFT_OUT, coarse_names
from leakgauge.data.folders import Dataset
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import Size
from leakgauge.data.labels import match_folders, readable
from leakgauge.errors import InputError, Problems
from leakgauge.kinds.classifier.fit import settle_input
from leakgauge.models.checkpoints.architectures import Architecture
from leakgauge.models.checkpoints.loading import Live, check_exists, load_target
from leakgauge.models.preprocessing_search import MAX_OWN_SIDE, SIDES, sample_loss
from leakgauge.models.soundness import has_gradient, is_random
from leakgauge.models.stated import Stated
from leakgauge.models.target import Target, WrongSize
from leakgauge.planning.classifier import Claim, Classifier
from leakgauge.planning.data_and_arch import read_data_and_arch, stated_in
from leakgauge.planning.inputs import AuditInputs
from leakgauge.planning.overlaps import check_overlaps
from leakgauge.planning.training import CANARIES, TRAINED_ON, Training, plan_training
from leakgauge.stats.rule import Doubt
from leakgauge.store import open_place

RANDOM = Doubt(
    "The model answers the same image differently each time, so a patient attacker may find more.",
    "Audit it with its dropout or noise turned off.",
)
NO_GRADIENT = Doubt(
    "No gradient passes through the model, so attacks on its weights are blind.", "Add --access scores."
)
UNCONFIRMED_INPUT = Doubt(
    "Nothing confirms that these are the pixels and the split that the model was trained on, and wrong ones "
    "would hide a leak.",
    "Pass --held-out-accuracy with the figure that your training measured on these held-out images.",
)


def find_classifier(
    inputs: AuditInputs, label_lists: list[list[str]] | None, problems: Problems
) -> Classifier:
    """`label_lists` has each way to read --labels. Raises all the `problems` so far where it cannot go on."""
    options, live, device = inputs.options, inputs.live, inputs.device
    arch, data, fine, mapping, transformed = read_data_and_arch(
        options, inputs.objects, options.train, problems
    )
    problems.attempt(check_overlaps, inputs.given, options, data, options.out)
    if options.arch and not arch:
        problems.attempt(check_exists, options.model or ".")
        raise problems.error()
    if options.undersample and not options.train:
        problems.add("--undersample is a way to train, so it needs --train.")
    expected = label_lists[0] if label_lists else data.classes if data else None
    stated = stated_in(options, transformed, expected)
    if not (found := problems.attempt(_find_target, options, live, arch, data, stated)):
        raise problems.error()
    target, training = found

    # A target with an output for each fine class keeps them, and the judges read the coarse names.
    is_fine = mapping is not None and not (data and target.outputs == len(data.classes))
    data = fine if is_fine else data
    labels = _labels_for(label_lists, target.outputs, data) if label_lists else None
    data = data and _reading_for(data, labels or target.labels, target.outputs)
    names = labels or target.labels or (data.classes if data else None)
    if names and len(names) != target.outputs:
        problems.add(_miscounted(options, target, names, bool(labels)))
        raise problems.error()
    if data and data.passed_over and not data.held_out:
        problems.add(f"No held-out images can be used. {' '.join(data.passed_over)}")

    used = _recorded_members(options, target, data, training) if data else None
    canaries = training.canaries if training else _recorded_canaries(options, target)
    train = held_out = copies = ImageSet()
    if data and names and (outputs := problems.attempt(match_folders, data.classes, names)):
        train, held_out, copies = (
            images.relabel(outputs) for images in (data.train, data.held_out, data.copies)
        )
        train = ImageSet.of(file for file in train.files if used is None or file.sha256 in used)
        train = train.without({canary.sha256 for canary in canaries})
        if training and any(folder != output for folder, output in outputs.items()):
            problems.add("--train orders the outputs as the folders sort. Give --labels in that order.")
    if is_fine and names and mapping is not None:
        names = problems.attempt(coarse_names, names, mapping) or names
        if LEFT_OUT in names:
            problems.add(f"{target.name} has an output for each fine class. Leave some out with --classes.")

    by_half = [target.preprocessing] * 2
    # Skip the accuracy check when the options are invalid: its error would only mislead.
    if names and data and train and not training and not problems.found:
        if arch and arch.can_adjust_input and not target.trained_on:
            plain = replace(arch, arguments=arch.arguments | {"transform_input": False})
            other = _find_target(options, live, plain, data, stated)[0]
            target = min(target, other, key=lambda each: sample_loss(each, train, device))
        sizes = _likely_sizes(data, arch)
        if settled := problems.attempt(settle_input, options, target, train, names, sizes, device):
            target, by_half = settled
    if options.access and not allows(target.access, options.access):
        problems.add(f"--access {options.access}: {target.name} reveals only its {target.access}.")
    elif options.access:
        target = replace(target, access=options.access)

    doubts = [RANDOM] if is_random(target) else []
    if target.access == "weights" and not training and not has_gradient(target):
        doubts.append(NO_GRADIENT)
    claimed = options.held_out_accuracy if options.held_out_accuracy is not None else target.held_out_accuracy
    if options.held_out_accuracy is not None and not options.data:
        problems.add("--held-out-accuracy needs --data, with the held-out images that it was measured on.")
    elif options.held_out_accuracy is not None and data and not data.held_out and not data.passed_over:
        problems.add(
            "--held-out-accuracy needs the held-out images that it was measured on. Pass --test-data."
        )
    claim = None
    if claimed is not None and held_out:
        claim = Claim(claimed, ImageSet.of(held_out.files + copies.files))
    input_doubts = _input_doubts(target, used, claim) if data and not training else []
    return Classifier(
        target,
        arch,
        training,
        names,
        data,
        train,
        held_out,
        used,
        doubts,
        input_doubts,
        by_half,
        claim,
        canaries,
    )


def _labels_for(label_lists: list[list[str]], outputs: int, data: Dataset | None) -> list[str]:
    """The reading with a name for each output. Leading lines are dropped only if the rest fit the folders."""
    likeliest = label_lists[0]
    if data and _fits_by_name(data, likeliest[-outputs:]):
        label_lists = [*label_lists, likeliest[-outputs:] if len(likeliest) <= outputs + 2 else likeliest]
    return next((names for names in label_lists if len(names) == outputs), likeliest)


def _miscounted(options: AuditOptions, target: Target, names: list[str], given: bool) -> str:
    if given:
        said = f"--labels gives {len(names)} names, starting with {names[0]!r}. Give one for each output"
        said += ", and start a title's line with '# '." if len(names) > target.outputs else "."
    elif target.labels:
        said = f"it records {len(names)} names, starting with {names[0]!r}. Pass --labels, one for each."
    else:
        said = f"{options.data} has {len(names)} class folders. Pass --labels, one for each."
    return f"{target.name} has {target.outputs} outputs, but {said}"


def _input_doubts(target: Target, used: set[str] | None, claim: Claim | None) -> list[Doubt]:
    """A claimed accuracy confirms the input, because the audit stops unless it measures the same."""
    if used is None:
        reason = (
            "The checkpoint records other training images than those in --data, so some members may not be."
        )
        return [Doubt(reason, "Pass the data, or the store, that the model was trained with.")]
    return [] if claim or target.has_recorded_input else [UNCONFIRMED_INPUT]


def _fits_by_name(data: Dataset, names: list[str]) -> bool:
    return set(map(readable, data.classes)) <= set(map(readable, names))


def _reading_for(data: Dataset, names: list[str] | None, outputs: int) -> Dataset:
    """The classes that the model was given, where some have no training images."""
    readings = data.possible_class_lists()
    fitting = [each for each in readings if len(each.classes) == outputs]
    return next((each for each in readings if names and _fits_by_name(each, names)), (fitting or readings)[0])


def _recorded_members(
    options: AuditOptions, target: Target, data: Dataset, training: Training | None
) -> set[str] | None:
    if training or target.trained_on in (None, data.train.digest):
        return {file.sha256 for file in (training.images if training else data.train).files}
    if not str(target.trained_on).isalnum():  # it comes from the checkpoint, and must not name another path
        return None
    listed = open_place(options.store).read(f"{TRAINED_ON}/{target.trained_on}")
    try:
        used = set(json.loads(listed or b""))
    except ValueError, TypeError:
        return None
    return used if any(file.sha256 in used for file in data.train.files) else None


def _recorded_canaries(options: AuditOptions, target: Target) -> list[Canary]:
    if not target.trained_on or not str(target.trained_on).isalnum():
        return []
    listed = open_place(options.store).read(note := f"{CANARIES}/{target.trained_on}")
    try:
        canaries = TypeAdapter(list[Canary]).validate_json(listed or b"[]")
    except ValidationError:
        raise InputError(f"The store's list of this model's canaries, {note}, is damaged.") from None
    return [canary for canary in canaries if 0 <= canary.label < target.outputs]


def _find_target(
    options: AuditOptions, live: Live | None, arch: Architecture | None, data: Dataset | None, stated: Stated
) -> tuple[Target, Training | None]:
    model = options.model if live is None else live
    if options.train:
        if model is not None or not arch or not options.data:
            raise InputError("--train takes --arch and --data, and no MODEL.")
        if not data:
            raise InputError()  # the data's own problem has been noted
        training, untrained = plan_training(options, arch, data, stated.transformed)
        return untrained, training
    if model is None:
        raise InputError(
            "Name a model to audit: a checkpoint, a model folder or a Hugging Face name. Or use --train."
        )
    if stated.size or not options.data:
        return load_target(model, arch, stated), None
    # The first size at which it runs is where the search starts.
    errors: list[InputError] = []
    for size in _likely_sizes(data, arch):
        try:
            return load_target(model, arch, replace(stated, fallback_size=size)), None
        except WrongSize as error:
            if errors and error.args == errors[0].args:  # the size is not the cause
                break
            errors.append(error)
    raise errors[0] if data else InputError()


def _likely_sizes(data: Dataset | None, arch: Architecture | None) -> list[Size]:
    """The photos' own, the library's, and the usual ones."""
    own = data.common_size if data else None
    sizes = [own] if own and max(own) <= MAX_OWN_SIDE and own[0] == own[1] else []
    if arch and (usual := arch.defaults()):
        sizes.append(usual.size)
    sizes += [(side, side) for side in SIDES]
    if own and max(own) <= MAX_OWN_SIDE:
        sizes.append(own)
    return list(dict.fromkeys(sizes))
