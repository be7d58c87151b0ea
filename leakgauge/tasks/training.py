"""Trains a target."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from leakgauge.models.checkpoints.loading import load_checkpoint
from leakgauge.models.checkpoints.reading import Card, serialise
from leakgauge.models.network import Network
from leakgauge.models.stated import Stated
from leakgauge.models.target import Target
from leakgauge.models.training.loop import fit
from leakgauge.models.training.pretrained import start_module
from leakgauge.planning.training import CANARIES, TRAINED_ON, Training
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.resuming import resumable
from leakgauge.tasks.step import Run, step


@step("train_target", version=3)
def train_target(run: Run, job: Training) -> Payload:
    """The checkpoint file's bytes."""
    module = start_module(job.arch, len(job.labels), job.preprocessing, job.pretrained, job.recipe.seed)
    network = Network(module, job.preprocessing)
    with resumable(run, "epoch", job) as (progress, save):
        fit(network, job.images, job.images.labels, job.recipe, run.device, progress, save)
    recipe = vars(job.recipe) | {"pretrained": bool(job.pretrained)}
    arch = None if job.arch.builder or job.arch.arguments else job.arch.name  # where a name alone builds it
    card = Card(arch, job.labels, job.preprocessing, job.images.digest, recipe)
    return {"checkpoint": np.frombuffer(serialise(module.state_dict(), card), np.uint8)}


def trained_target(run: Run, job: Training) -> tuple[Target, bytes]:
    """Notes the images in the store, and not in the checkpoint, where the list would give them away."""
    if not run.store.place.stat(note := f"{TRAINED_ON}/{job.images.digest}"):
        run.store.place.write(note, json.dumps([file.sha256 for file in job.images.files]).encode())
    if job.canaries:
        run.store.place.write(f"{CANARIES}/{job.images.digest}", json.dumps(job.canaries).encode())
    return as_target(job, train_target(run, job))


def as_target(job: Training, trained: Artifact) -> tuple[Target, bytes]:
    """The target as its checkpoint loads, and that checkpoint."""
    checkpoint = trained.load()["checkpoint"].tobytes()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trained.safetensors")
        path.write_bytes(checkpoint)
        target = load_checkpoint(path, job.arch, Stated()).with_preprocessing(job.preprocessing)
    return replace(target, name=f"{job.arch.name.rpartition(':')[2]} (trained by leakgauge)"), checkpoint
