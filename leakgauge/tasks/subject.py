"""Finds the classifier to audit, and lines its outputs up with the class names and the images."""

import json
from dataclasses import dataclass, replace

import torch
from scipy.special import bdtrc

from leakgauge.config import AuditOptions
from leakgauge.data.coarse import LEFT_OUT, coarse_names, merged, read_coarse
from leakgauge.data.folders import Dataset
from leakgauge.data.images import ImageSet
from leakgauge.data.labels import match_folders, readable
from leakgauge.errors import InputError, Problems
from leakgauge.models.architectures import Architecture, find_architecture
from leakgauge.models.loading import Live, Stated, check_exists, load_target
from leakgauge.models.soundness import has_gradient, is_random
from leakgauge.models.target import ACCESS, Target
from leakgauge.risk.verdict import Doubt
from leakgauge.store import open_place
from leakgauge.tasks.training import TRAINED_ON, Training, plan_training, read_data

FIT_SAMPLE = 200
# Pixels from 0 to 1, from -1 to 1, and from 0 to 255.
OTHER_PIXELS = ((0, 1), (0.5, 0.5), (0, 1 / 255))
RANDOM = Doubt(
    "The model answers the same image differently each time, so a patient attacker may find more.",
    "Audit it with its dropout or noise turned off.",
)
NO_GRADIENT = Doubt(
    "No gradient passes through the model, so attacks on its weights are blind.", "Add --access scores."
)


@dataclass(frozen=True)
class Subject:
    target: Target
    arch: Architecture | None
    training: Training | None
    names: list[str] | None
    data: Dataset | None
    train: ImageSet  # labelled by the target's outputs, as is held_out
    held_out: ImageSet
    used: set[str] | None  # the hashes of the training images, unless they are known to be others
    is_random: bool

    @property
    def doubts(self) -> list[Doubt]:
        blind = self.target.access == "weights" and not has_gradient(self.target)
        return [RANDOM] * self.is_random + [NO_GRADIENT] * blind


def find_subject(
    options: AuditOptions,
    live: Live | None,
    labels: list[str] | None,
    device: torch.device,
    problems: Problems,
) -> Subject:
    """Raises all the `problems` so far where it cannot go on."""
    fine = problems.attempt(read_data, options)
    mapping = problems.attempt(read_coarse, options.coarse) if options.coarse else None
    fine = fine.readings()[1] if fine and options.train else fine
    data = (fine and problems.attempt(merged, fine, mapping)) if mapping is not None else fine
    arch = (
        problems.attempt(find_architecture, options.arch, True, options.arch_args) if options.arch else None
    )
    if options.arch and not arch:
        problems.attempt(check_exists, options.model or ".")
        raise problems.error()
    if options.undersample and not options.train:
        problems.add("--undersample is a way to train, so it needs --train.")
    if not (found := problems.attempt(_find_target, options, live, arch, data, labels, device)):
        raise problems.error()
    target, training = found
    if options.access and ACCESS.index(options.access) > ACCESS.index(target.access):
        problems.add(f"--access {options.access}: {target.name} reveals only its {target.access}.")
    elif options.access:
        target = replace(target, access=options.access)

    # A target with an output for each fine class keeps them, and the judges read the coarse names.
    is_fine = mapping is not None and not (data and target.outputs == len(data.classes))
    data = fine if is_fine else data
    if data and labels and len(labels) == target.outputs + 1 and _fits_by_name(data, labels[1:]):
        labels = labels[1:]  # the first was a title
    data = data and _reading_for(data, labels or target.labels, target.outputs)
    names = labels or target.labels or (data.classes if data else None)
    if names and len(names) != target.outputs:
        source = "--labels gives" if labels else "it records" if target.labels else None
        counted = (
            f"{source} {len(names)} names, starting with {names[0]!r}"
            if source
            else f"{options.data} has {len(names)} class folders"
        )
        problems.add(
            f"{target.name} has {target.outputs} outputs, but {counted}. Pass --labels, one for each."
        )
        raise problems.error()
    train = held_out = ImageSet()
    used = _recorded_members(options, target, data, training) if data else None
    if data and names and (outputs := problems.attempt(match_folders, data.classes, names)):
        train = ImageSet.of(
            file for file in data.train.relabel(outputs).files if used is None or file.sha256 in used
        )
        held_out = data.held_out.relabel(outputs)
        if training and any(folder != output for folder, output in outputs.items()):
            problems.add("--train orders the outputs as the folders sort. Give --labels in that order.")
    if is_fine and names and mapping is not None:
        names = problems.attempt(coarse_names, names, mapping) or names
        if LEFT_OUT in names:
            problems.add(f"{target.name} has an output for each fine class. Leave some out with --classes.")
    return Subject(target, arch, training, names, data, train, held_out, used, is_random(target))


def _fits_by_name(data: Dataset, names: list[str]) -> bool:
    return set(map(readable, data.classes)) <= set(map(readable, names))


def _reading_for(data: Dataset, names: list[str] | None, outputs: int) -> Dataset:
    """The classes that the model was given, where some have no training images."""
    readings = data.readings()
    fitting = [each for each in readings if len(each.classes) == outputs]
    return next((each for each in readings if names and _fits_by_name(each, names)), (fitting or readings)[0])


def _recorded_members(
    options: AuditOptions, target: Target, data: Dataset, training: Training | None
) -> set[str] | None:
    if training or target.trained_on in (None, data.train.digest):
        return {file.sha256 for file in (training.images if training else data.train).files}
    listed = str(target.trained_on).isalnum() and open_place(options.store).read(
        f"{TRAINED_ON}/{target.trained_on}"
    )
    try:
        used = set(json.loads(listed or b""))
    except (ValueError, TypeError):
        return None
    return used if any(file.sha256 in used for file in data.train.files) else None


def _find_target(
    options: AuditOptions,
    live: Live | None,
    arch: Architecture | None,
    data: Dataset | None,
    labels: list[str] | None,
    device: torch.device,
) -> tuple[Target, Training | None] | None:
    """None where the data, which it needs, has a problem of its own."""
    model = options.model if live is None else live
    if options.train:
        if model is not None or not arch or not options.data:
            raise InputError("--train takes --arch and --data, and no MODEL.")
        return plan_training(options, arch, data)[::-1] if data else None
    if model is None:
        raise InputError(
            "Name a model to audit: a checkpoint, a model folder or a Hugging Face name. Or use --train."
        )
    names = labels or (data.classes if data else None)
    stated = Stated(
        options.size,
        options.mean,
        options.std,
        None,
        names,
        options.checkpoint_weights,
        options.trust_model_code,
    )
    if data is None:
        # Where the data has a problem, the size that it would have given is no second one.
        return load_target(
            model, arch, replace(stated, fallback_size=(224, 224) if options.data else None)
        ), None
    return _best_fed(_at_each_size(model, arch, stated, data), data, labels, device), None


def _at_each_size(
    model: str | Live, arch: Architecture | None, stated: Stated, data: Dataset
) -> list[Target]:
    """Where nothing states the size, the images' own and the architecture's."""
    sizes = [data.common_size if data.common_size and max(data.common_size) <= 512 else None]
    if sizes[0] and not stated.size and arch and (usual := arch.defaults()) and usual.size != sizes[0]:
        sizes.append(usual.size)
    failed = Problems()
    loaded = [failed.attempt(load_target, model, arch, replace(stated, fallback_size=size)) for size in sizes]
    if not any(loaded):
        raise InputError(failed.found[0])
    return list({target.preprocessing.size: target for target in loaded if target}.values())


def _best_fed(targets: list[Target], data: Dataset, labels: list[str] | None, device: torch.device) -> Target:
    """The size that suits the training images best, and other pixels where they clearly suit them better."""
    if len(targets) == 1 and not targets[0].preprocessing.guessed:
        return targets[0]
    names = labels or targets[0].labels
    data = _reading_for(data, names, targets[0].outputs)
    outputs = Problems().attempt(match_folders, data.classes, names or data.classes)
    if not outputs:
        return targets[0]
    sample = ImageSet(data.train.relabel(outputs).sample(FIT_SAMPLE).files[:FIT_SAMPLE])

    def right(target: Target) -> torch.Tensor:
        return target.predict(sample, device).argmax(1) == torch.tensor(sample.labels)

    best, usual = max(((target, right(target)) for target in targets), key=lambda pair: int(pair[1].sum()))
    if not best.preprocessing.guessed or usual.all():
        return best
    others = [best.fed(best.preprocessing.with_pixels(*pixels)) for pixels in OTHER_PIXELS]
    other, found = max(((target, right(target)) for target in others), key=lambda pair: int(pair[1].sum()))
    gained, lost = int((found & ~usual).sum()), int((usual & ~found).sum())
    return other if gained and bdtrc(gained - 1, gained + lost, 0.5) < 0.01 else best
