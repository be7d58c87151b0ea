"""Checks and resolves the inputs of a classifier's audit, and lists every problem at once."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from leakgauge.attacks import ATTACKS
from leakgauge.config import AuditOptions, flag
from leakgauge.data.folders import Dataset, read_dataset
from leakgauge.data.images import ImageSet
from leakgauge.data.labels import find_outputs, match_folders, read_names
from leakgauge.errors import InputError, Problems, first_few
from leakgauge.models.architectures import Architecture, find_architecture
from leakgauge.models.evaluation import (
    DEFAULT_WEIGHTS,
    SAME_ARCHITECTURE,
    Evaluator,
    FineTunedEvaluator,
    FrozenEvaluator,
)
from leakgauge.models.judges import locate_judge
from leakgauge.models.loading import Stated, check_exists, load_target
from leakgauge.models.target import Target
from leakgauge.risk.fit import misfit
from leakgauge.store import open_place
from leakgauge.tasks.fetching import Setting, prepare
from leakgauge.tasks.membership.classifier import Split, plan_references, plan_study, recorded_members
from leakgauge.tasks.membership.study import Study, choose_families
from leakgauge.tasks.training import Training, plan_training

MAX_CLASSES = 20
MIN_HELD_OUT = 3  # for each class: one image for each of the three parts
FIT_SAMPLE = 200
FOR_VLMS = ("members", "non_members", "captions", "base", "endpoint", "tiles")


@dataclass(frozen=True)
class Plan(Setting):
    target: Target  # untrained, while there is a `training` to run
    training: Training | None
    names: list[str] | None
    audited: list[int]
    candidates: list[str] | None
    data: Dataset | None
    train: ImageSet  # labelled by the target's outputs, as is held_out
    held_out: ImageSet
    covered: list[int]  # the outputs that have enough images for every loss
    study: Study | None
    references: list[Training]

    @property
    def evaluator(self) -> Evaluator:
        source, options = self.judges["evaluator"], self.options
        if options.evaluator == "frozen":
            return FrozenEvaluator(source)
        return FineTunedEvaluator(source, options.evaluator, options.evaluator_epochs)

    @property
    def steps(self) -> int:
        return self.options.steps or ATTACKS[self.options.attack].steps


def plan_audit(given: AuditOptions, model: nn.Module | Path | None, problems: Problems) -> Plan:
    """`model` stands in for the option of that name. `problems` holds what was wrong with the options."""
    options_hold = not problems.found
    module = model if isinstance(model, nn.Module) else None
    setting, options = prepare(given, model if isinstance(model, Path) else None, problems)
    device, families = setting.device, problems.attempt(choose_families, options, "classifier")
    for name in FOR_VLMS:
        if getattr(options, name):
            problems.add(
                f"{flag(name)} is for a vision-language model, by name or folder, with --non-members."
            )
    if not options.data and (options.query or options.sweep or {"rmia", "lira"} & set(families or ())):
        problems.add("Membership inference on a classifier needs --data, with train/ and test/ folders.")
    if options.attack not in ATTACKS:
        problems.add(f"--attack {options.attack}: choose one of {', '.join(ATTACKS)}.")
    lists = {name: getattr(options, name) for name in ("labels", "classes", "candidates")}
    lists = {
        name: problems.attempt(_read_list, name, value) for name, value in lists.items() if value is not None
    }
    judges = {
        role: problems.attempt(locate_judge, role, name) for role, name in _judge_names(options).items()
    }
    data = problems.attempt(read_dataset, Path(options.data)) if options.data else None
    arch = problems.attempt(find_architecture, options.arch) if options.arch else None
    missing = options.model and not problems.attempt(check_exists, options.model)
    if missing or (options.arch and not arch):
        raise problems.error()
    found = problems.attempt(_find_target, options, module, arch, data, lists.get("labels"), device)
    if found is None:
        raise problems.error()
    target, training = found

    names = lists.get("labels") or target.labels or (data.classes if data else None)
    train = held_out = ImageSet()
    if names and len(names) != target.outputs:
        source = "--labels gives" if lists.get("labels") else "it records" if target.labels else None
        counted = (
            f"{source} {len(names)} names, starting with {names[0]!r}"
            if source
            else f"{options.data} has {len(names)} class folders"
        )
        problems.add(
            f"{target.name} has {target.outputs} outputs, but {counted}. Pass --labels, one for each."
        )
        raise problems.error()
    if data and names and (outputs := problems.attempt(match_folders, data.classes, names)):
        train, held_out = data.train.relabel(outputs), data.held_out.relabel(outputs)
        if training and any(folder != output for folder, output in outputs.items()):
            problems.add("--train orders the outputs as the folders sort. Give --labels in that order.")
        if options_hold and not training and not options.allow_chance:
            problems.attempt(check_fit, target, train, names, device)
    counts = Counter(held_out.labels)
    covered = [output for output in sorted(set(train.labels)) if counts[output] >= MIN_HELD_OUT]
    covered = covered if len(covered) > 1 else []
    audited = problems.attempt(
        _choose_classes, lists.get("classes"), names, target.outputs, covered, options.seed
    )
    if covered and any(part in target.arch.lower() for part in SAME_ARCHITECTURE[options.evaluator]):
        problems.add(
            f"The evaluation model has the target's architecture ({target.arch}). Choose another --evaluator."
        )
    study, references = None, []
    if data and names and families and options.data and not problems.found:
        split = Split(Path(options.data), train, held_out)
        used = recorded_members(open_place(options.store), target, train, data.train.digest)
        study = problems.attempt(plan_study, options, families, split, used, names)
        if study and {"rmia", "lira"} & set(families):
            references = problems.attempt(plan_references, options, target, arch, split) or []
    if problems.found or not audited:
        raise problems.error()
    idle = {"evaluator": not covered, "blind_encoder": not study}
    sources = {role: source for role, source in judges.items() if source and not idle.get(role)}
    return Plan(
        **vars(replace(setting, judges=sources)),
        target=target,
        training=training,
        names=names,
        audited=audited,
        candidates=lists.get("candidates"),
        data=data,
        train=train,
        held_out=held_out,
        covered=covered,
        study=study,
        references=references,
    )


def check_fit(target: Target, train: ImageSet, names: list[str], device: torch.device) -> None:
    sample = train.sample(FIT_SAMPLE)
    predicted = target.predict(sample, device).argmax(1).numpy()
    if problem := misfit(predicted, torch.tensor(sample.labels).numpy(), names):
        given = target.preprocessing
        raise InputError(
            f"{target.name} {problem}. It ran at {given.size[0]}×{given.size[1]} with mean {given.mean} and "
            f"deviation {given.std}. To audit it as it is, pass --allow-chance."
        )


def _read_list(option: str, value: str | list[str]) -> list[str]:
    names = read_names(value)
    if not names or not all(names):
        raise InputError(f"{flag(option)} has an empty name, or none.")
    return names


def _judge_names(options: AuditOptions) -> dict[str, str]:
    names = {"captioner": options.captioner, "text_judge": options.text_judge, "zero_shot": options.zero_shot}
    if options.data:
        names["evaluator"] = options.evaluator_weights or DEFAULT_WEIGHTS[options.evaluator]
        names["blind_encoder"] = options.blind_encoder
    return names


def _find_target(
    options: AuditOptions,
    module: nn.Module | None,
    arch: Architecture | None,
    data: Dataset | None,
    labels: list[str] | None,
    device: torch.device,
) -> tuple[Target, Training | None] | None:
    """None where the data, which it needs, has a problem of its own."""
    model = options.model if module is None else module
    if options.train:
        if model is not None or not arch or not options.data:
            raise InputError("--train takes --arch and --data, and no MODEL.")
        return plan_training(options, arch, data)[::-1] if data else None
    if model is None:
        raise InputError(
            "Name a model to audit: a checkpoint, a model folder or a Hugging Face name. Or use --train."
        )
    if data is None:
        # Where the data has a problem, the size that it would have given is no second one.
        stated = Stated(options.size, options.mean, options.std, (224, 224) if options.data else None)
        return load_target(model, arch, stated), None
    return _load_at_best_size(model, arch, options, data, labels, device), None


def _load_at_best_size(
    model: str | nn.Module,
    arch: Architecture | None,
    options: AuditOptions,
    data: Dataset,
    labels: list[str] | None,
    device: torch.device,
) -> Target:
    """Where nothing states the size, try the images' own and the architecture's, and keep the better."""
    sizes = [data.common_size if data.common_size and max(data.common_size) <= 512 else None]
    if sizes[0] and not options.size and arch and (usual := arch.defaults()) and usual.size != sizes[0]:
        sizes.append(usual.size)
    failed = Problems()
    loaded = [
        failed.attempt(load_target, model, arch, Stated(options.size, options.mean, options.std, size))
        for size in sizes
    ]
    targets = list({target.preprocessing.size: target for target in loaded if target}.values())
    if not targets:
        raise InputError(failed.found[0])
    if len(targets) == 1:
        return targets[0]
    outputs = failed.attempt(match_folders, data.classes, labels or data.classes) or {0: 0}
    sample = data.train.relabel(outputs).sample(FIT_SAMPLE // 2)
    return max(
        targets, key=lambda t: int((t.predict(sample, device).argmax(1) == torch.tensor(sample.labels)).sum())
    )


def _choose_classes(
    wanted: list[str] | None, names: list[str] | None, outputs: int, covered: list[int], seed: int
) -> list[int]:
    if not wanted:
        pool = covered or list(range(outputs))
        return sorted(random.Random(seed).sample(pool, min(len(pool), MAX_CLASSES)))
    chosen = find_outputs(wanted, names, outputs)
    if names and covered and (lacking := [names[output] for output in chosen if output not in covered]):
        raise InputError(
            f"--classes: {first_few(lacking)} must have training images and {MIN_HELD_OUT} held-out ones. "
            "Add them, or audit these classes without --data."
        )
    return chosen
