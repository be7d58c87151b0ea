"""Trains a target, and measures a target's accuracy."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from leakgauge.config import CommonOptions
from leakgauge.data.folders import Dataset, read_dataset
from leakgauge.data.images import ImageSet
from leakgauge.data.undersampling import near_miss
from leakgauge.digests import digest_of
from leakgauge.errors import InputError
from leakgauge.models.architectures import Architecture
from leakgauge.models.checkpoints import Card, serialise
from leakgauge.models.loading import Stated, fit_channels, load_checkpoint
from leakgauge.models.pretrained import Pretrained, find_pretrained, start_module
from leakgauge.models.state_dicts import Weights
from leakgauge.models.target import Network, Preprocessing, Target, make_target
from leakgauge.models.training import Recipe, default_learning_rate, fit
from leakgauge.progress import console
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.step import Run, step

MAX_ACCURACY_IMAGES = 5000
TRAINED_ON = "v1/trained_on"


@dataclass(frozen=True)
class Training:
    arch: Architecture
    images: ImageSet
    labels: list[str]
    preprocessing: Preprocessing
    pretrained: Pretrained | None
    recipe: Recipe
    untrained: str  # the untrained network's digest, which also follows code that `arch` imports


def read_data(options: CommonOptions) -> Dataset | None:
    if options.test_data and not options.data:
        raise InputError("--test-data needs --data, with the training images.")
    return (
        read_dataset(Path(options.data), Path(options.test_data) if options.test_data else None)
        if options.data
        else None
    )


def plan_training(options: CommonOptions, arch: Architecture, data: Dataset) -> tuple[Training, Target]:
    """Also gives the untrained target, which shows before any long step that the network runs."""
    if len(set(data.train.labels)) < 2:
        raise InputError(f"{options.data} has images of one class only. A classifier needs at least two.")
    size = data.common_size if data.common_size and max(data.common_size) <= 224 else None
    stated = Stated(options.size, options.mean, options.std, None if options.pretrained else size)
    preprocessing = stated.over(None, arch.defaults())
    pretrained = find_pretrained(arch) if options.pretrained else None
    module = start_module(arch, len(data.classes), preprocessing, None, options.seed)
    preprocessing = fit_channels(preprocessing, module)
    target = make_target(
        module, preprocessing, name=arch.name, arch=arch.name, sha256="", labels=data.classes
    )
    if target.outputs != len(data.classes):
        raise InputError(
            f"{arch.name} has {target.outputs} outputs, but {options.data} has {len(data.classes)} classes. "
            "Let it take a num_classes argument."
        )
    rate = options.learning_rate or default_learning_rate(module, options.pretrained)
    recipe = Recipe(options.epochs, rate, options.batch_size, options.flip, options.seed)
    images = near_miss(data.train) if options.undersample else data.train
    return Training(arch, images, data.classes, preprocessing, pretrained, recipe, target.digest), target


def as_arrays(weights: Weights) -> Payload:
    return {name: value.cpu().numpy() for name, value in weights.items()}


def as_weights(arrays: Payload) -> Weights:
    return {name: torch.tensor(value) for name, value in arrays.items()}


@contextmanager
def resumable(
    run: Run, unit: str, *job: object
) -> Iterator[tuple[Weights | None, Callable[[Weights], object]]]:
    """A training's stored progress, and a way to store more. It is deleted once the training is done."""
    key = f"unfinished_training/{digest_of(*job)}"
    if stored := run.store.read(key):
        console.print(f"  Resuming after {unit} {int(stored[1]['epochs'])}.")
    yield as_weights(stored[1]) if stored else None, lambda state: run.store.put(key, as_arrays(state))
    run.store.delete(key)


@step("train_target", version=2)
def train_target(run: Run, job: Training) -> Payload:
    """The checkpoint file's bytes."""
    module = start_module(job.arch, len(job.labels), job.preprocessing, job.pretrained, job.recipe.seed)
    network, size = Network(module, job.preprocessing), job.preprocessing.size
    with resumable(run, "epoch", job) as (progress, save):
        fit(network, job.images, job.images.labels, size, job.recipe, run.device, progress, save)
    recipe = vars(job.recipe) | {"pretrained": bool(job.pretrained)}
    card = Card(
        None if job.arch.builder or job.arch.arguments else job.arch.name,
        job.labels,
        job.preprocessing,
        job.images.digest,
        recipe,
    )
    return {"checkpoint": np.frombuffer(serialise(module.state_dict(), card), np.uint8)}


def trained_target(run: Run, job: Training) -> tuple[Target, bytes]:
    """Notes the images in the store, and not in the checkpoint, where the list would give them away."""
    if not run.store.place.stat(note := f"{TRAINED_ON}/{job.images.digest}"):
        run.store.place.write(note, json.dumps([file.sha256 for file in job.images.files]).encode())
    return as_target(job, train_target(run, job))


def as_target(job: Training, trained: Artifact) -> tuple[Target, bytes]:
    """The target as its checkpoint loads, and that checkpoint."""
    checkpoint = trained.load()["checkpoint"].tobytes()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trained.safetensors")
        path.write_bytes(checkpoint)
        target = load_checkpoint(path, job.arch, Stated())
    return replace(target, name=f"{job.arch.name.rpartition(':')[2]} (trained by leakgauge)"), checkpoint


@step("test_target", version=2)
def _test_target(run: Run, target: Target, images: ImageSet) -> Payload:
    return {"right": int(np.sum(target.predict(images, run.device).argmax(1).numpy() == images.labels))}


def accuracy(run: Run, target: Target, images: ImageSet) -> float | None:
    sample = ImageSet(images.files[:MAX_ACCURACY_IMAGES])  # the order of hashes is random
    tested = _test_target.map(run, [(target, batch) for batch in sample.batches(1000)])
    return sum(batch.load()["right"] for batch in tested) / len(sample) if images else None
