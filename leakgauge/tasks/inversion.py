"""Runs the attack in batches, on the audited classes and on any decoys."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from leakgauge.attacks import ATTACKS
from leakgauge.attacks.retention import count_retained
from leakgauge.data.images import to_pixels
from leakgauge.digests import seed_of
from leakgauge.models.target import Target
from leakgauge.risk.detection import Ints, decoys_needed
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.inputs import Plan
from leakgauge.tasks.step import Run, step

BATCH = 50  # images in a task: the most work that a fault can cost


@lru_cache(maxsize=4)
def _pixels(artifact: Artifact) -> NDArray[np.uint8]:
    return artifact.load()["images"]


@dataclass(frozen=True)
class Stored:
    """One batch of images in the store, read when a judge asks for it."""

    artifact: Artifact
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Image.Image:
        return Image.fromarray(_pixels(self.artifact)[index])


@dataclass(frozen=True)
class Reconstructions:
    batches: list[Stored]
    groups: Ints  # each image's place among the audited classes; decoys count on from there
    trials: Ints
    retention: dict[str, float]

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> Image.Image:
        batch = int(np.searchsorted(self._starts, index, side="right")) - 1
        return self.batches[batch][index - self._starts[batch]]

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *map(len, self.batches)])


@step("invert", version=1)
def invert(run: Run, target: Target, attack: str, outputs: list[int], steps: int, seed: int) -> Payload:
    return {"images": to_pixels(ATTACKS[attack].invert(target, outputs, steps, seed, run.device))}


@step("check_attack", version=1)
def check_attack(run: Run, target: Target, images: Stored, outputs: list[int]) -> Payload:
    return count_retained(target, images, outputs, run.device)


@step("draw_noise", version=1)
def _draw_noise(run: Run, count: int) -> Payload:
    return {"images": np.random.default_rng(0).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)}


def noise(run: Run, count: int) -> Stored:
    return Stored(_draw_noise(run, count), count)


def reconstruct(run: Run, plan: Plan, target: Target) -> Reconstructions:
    options, calls, groups, trials = plan.options, [], [], []
    for trial, model, aims in _jobs(plan, target):
        for start in range(0, len(aims), BATCH):
            places, outputs = map(list, zip(*aims[start : start + BATCH], strict=True))
            calls.append(
                (model, options.attack, outputs, plan.steps, seed_of(options.seed, trial, start, places[0]))
            )
            groups.append(places)
            trials += [trial] * len(places)
    batches = [Stored(made, len(places)) for made, places in zip(invert.map(run, calls), groups, strict=True)]
    checks = [
        (target, batch, [plan.audited[place] for place in places])
        for batch, places in zip(batches, groups, strict=True)
        if places[0] < len(plan.audited)
    ]
    retained = [counts.load() for counts in check_attack.map(run, checks)]
    total = sum(len(batch) for _, batch, _ in checks)
    retention = {name: sum(counts[name] for counts in retained) / total for name in retained[0]}
    return Reconstructions(batches, np.concatenate(groups), np.array(trials), retention)


def _jobs(plan: Plan, target: Target) -> Iterator[tuple[int, Target, list[tuple[int, int]]]]:
    """The trial, the model to attack, and each image's group and output."""
    options, audited = plan.options, plan.audited
    for trial in range(options.trials):
        yield trial, target, [aim for aim in enumerate(audited) for _ in range(options.per_class)]
    count, images = decoys_needed(len(audited), options.per_class)
    others = [output for output in range(target.outputs) if output not in audited]
    if len(others) >= count:
        model, outputs = target, random.Random(options.seed).sample(others, count)
    elif decoys := target.decoys(count, options.seed):
        model, outputs = decoys, list(range(count))
    else:
        model, outputs = target, others
    yield 0, model, [aim for aim in enumerate(outputs, len(audited)) for _ in range(images)]
