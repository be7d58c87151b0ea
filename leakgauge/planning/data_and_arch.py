"""Reads what training and an audit both start from: the data, the architecture and any transform."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from leakgauge.config import AuditOptions, CommonOptions
from leakgauge.data.coarse import merged, read_coarse
from leakgauge.data.folders import Dataset, read_dataset
from leakgauge.data.torch_datasets import LiveData, read_live_data
from leakgauge.errors import InputError, Problems, first_line
from leakgauge.models.checkpoints.architectures import Architecture, find_architecture
from leakgauge.models.checkpoints.own_code import import_callable
from leakgauge.models.preprocessing import SETTINGS, Preprocessing, RandomTransform, from_transform
from leakgauge.models.stated import Stated


@dataclass(frozen=True)
class PythonObjects:
    """What a Python caller gave as objects, where the command line takes a path."""

    datasets: dict[str, Any] = field(default_factory=dict)  # under `data` and `test_data`
    transform: Callable[..., Any] | None = None


def split_off_objects(given: dict[str, Any]) -> tuple[dict[str, Any], PythonObjects]:
    """Options are recorded as JSON, so each Python object is replaced there by the name of its class."""
    objects = {
        name: value
        for name in ("data", "test_data", "transform")
        if not isinstance(value := given.get(name), str | os.PathLike | None)
    }
    names = {name: f"<{type(value).__name__}>" for name, value in objects.items()}
    transform = objects.pop("transform", None)
    return given | names, PythonObjects(objects, transform)


class DataAndArch(NamedTuple):
    """Each is None where it was not given, or has a problem."""

    arch: Architecture | None
    data: Dataset | None  # under the coarse classes, if there are any
    fine: Dataset | None
    coarse: dict[str, str] | None
    transformed: Preprocessing | None  # what the user's transform or data set says about the input


def read_data_and_arch(
    options: CommonOptions, objects: PythonObjects, to_train: bool, problems: Problems
) -> DataAndArch:
    arch = fine = coarse = None
    live = problems.attempt(read_live_data, objects.datasets)
    if options.data and live:
        test = live.splits.get("test_data") or (Path(options.test_data) if options.test_data else None)
        fine = problems.attempt(read_dataset, live.splits.get("data") or Path(options.data), test)
        fine = fine.with_training_classes() if fine and to_train else fine
    elif options.test_data and not options.data:
        problems.add("--test-data needs --data, with the training images.")
    data = fine
    if options.coarse:
        coarse = problems.attempt(read_coarse, options.coarse)
        data = problems.attempt(merged, fine, coarse) if fine and coarse is not None else None
    transformed = problems.attempt(_transformed, options, objects, live, fine)
    if options.arch:
        arch = problems.attempt(find_architecture, options.arch, True, options.arch_args)
    return DataAndArch(arch, data, fine, coarse, transformed)


def _transformed(
    options: CommonOptions, objects: PythonObjects, live: LiveData | None, data: Dataset | None
) -> Preprocessing | None:
    # A transform that does not resize gives images of the photos' own size.
    photo_size = data.train.files[0].size if data else options.size or (300, 400)
    photo_size = photo_size if max(photo_size) <= 1024 else (768, 1024)
    if spec := getattr(options, "transform", None):
        return from_transform(objects.transform or _import_transform(spec), photo_size, "transform")
    if live and live.normalisation:
        mean, std = live.normalisation
        return Preprocessing(photo_size, mean, std).stated_by("transform")
    for transform in live.transforms if live else []:
        try:
            return replace(from_transform(transform, photo_size, "transform"), as_stored=True)
        except RandomTransform:
            continue
    # With augmentation alone to go by, the resizing has to be searched for.
    for step in getattr(live.transforms[0], "transforms", []) if live and live.transforms else []:
        if type(step).__name__ == "Normalize":
            mean, std = (tuple(np.ravel(values).astype(float).tolist()) for values in (step.mean, step.std))
            return Preprocessing(photo_size, as_stored=True).with_settings("transform", mean=mean, std=std)
    return None


def _import_transform(spec: str) -> Callable[..., Any]:
    """The transform itself, or a function without arguments that makes it."""
    if ":" not in spec:
        raise InputError(f"--transform {spec}: name it as FILE.py:NAME or MODULE:NAME.")
    found = import_callable(spec, "--transform")[0]
    if not inspect.isfunction(found) or inspect.signature(found).parameters:
        return found
    try:
        return found()
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"--transform {spec} failed: {first_line(error)}") from error


def stated_in(options: CommonOptions, transformed: Preprocessing | None, names: list[str] | None) -> Stated:
    stated = Stated(
        **{name: getattr(options, name) for name in SETTINGS}, transformed=transformed, names=names
    )
    if isinstance(options, AuditOptions):
        return replace(
            stated, version=options.checkpoint_weights, trusted=options.trust_model_code, base=options.base
        )
    return stated
