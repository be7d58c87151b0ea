"""Finds the classifier to audit, and lines its outputs up with the class names and the images."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from leakgauge.config import AuditOptions
from leakgauge.data.coarse import LEFT_OUT, coarse_names, merged, read_coarse
from leakgauge.data.folders import Dataset, read_dataset
from leakgauge.data.images import ImageSet
from leakgauge.data.labels import match_folders
from leakgauge.errors import InputError, Problems
from leakgauge.models.architectures import Architecture, find_architecture
from leakgauge.models.loading import Live, Stated, check_exists, load_target
from leakgauge.models.target import ACCESS, Target
from leakgauge.store import open_place
from leakgauge.tasks.training import TRAINED_ON, Training, plan_training

FIT_SAMPLE = 200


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


def find_subject(
    options: AuditOptions,
    live: Live | None,
    labels: list[str] | None,
    device: torch.device,
    problems: Problems,
) -> Subject:
    """Raises all the `problems` so far where it cannot go on."""
    fine = problems.attempt(read_dataset, Path(options.data)) if options.data else None
    mapping = problems.attempt(read_coarse, options.coarse) if options.coarse else None
    data = (fine and problems.attempt(merged, fine, mapping)) if mapping is not None else fine
    arch = problems.attempt(find_architecture, options.arch) if options.arch else None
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
    return Subject(target, arch, training, names, data, train, held_out, used)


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
    stated = Stated(options.size, options.mean, options.std, None, labels or (data.classes if data else None))
    if data is None:
        # Where the data has a problem, the size that it would have given is no second one.
        return load_target(
            model, arch, replace(stated, fallback_size=(224, 224) if options.data else None)
        ), None
    return _load_at_best_size(model, arch, stated, data, device), None


def _load_at_best_size(
    model: str | Live, arch: Architecture | None, stated: Stated, data: Dataset, device: torch.device
) -> Target:
    """Where nothing states the size, try the images' own and the architecture's, and keep the better."""
    sizes = [data.common_size if data.common_size and max(data.common_size) <= 512 else None]
    if sizes[0] and not stated.size and arch and (usual := arch.defaults()) and usual.size != sizes[0]:
        sizes.append(usual.size)
    failed = Problems()
    loaded = [failed.attempt(load_target, model, arch, replace(stated, fallback_size=size)) for size in sizes]
    targets = list({target.preprocessing.size: target for target in loaded if target}.values())
    if not targets:
        raise InputError(failed.found[0])
    if len(targets) == 1:
        return targets[0]
    outputs = failed.attempt(match_folders, data.classes, stated.names or data.classes) or {0: 0}
    sample = data.train.relabel(outputs).sample(FIT_SAMPLE // 2)
    return max(
        targets, key=lambda t: int((t.predict(sample, device).argmax(1) == torch.tensor(sample.labels)).sum())
    )
