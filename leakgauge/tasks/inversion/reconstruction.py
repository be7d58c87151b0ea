"""Runs an attack in batches, on the audited classes and on any decoys."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from leakgauge.attacks import ATTACKS, CONTROL, retrieval, run_attack
from leakgauge.attacks.latent import Latent
from leakgauge.attacks.oracle import Oracle
from leakgauge.attacks.request import Request
from leakgauge.attacks.retention import count_retained
from leakgauge.data.image_sets import ImageSet
from leakgauge.data.images import Pictures, Size, to_pixels, to_tensor
from leakgauge.digests import seed_of
from leakgauge.models.aiming import at_layer, with_decoys
from leakgauge.models.device import seeded
from leakgauge.models.priors.networks import Gan
from leakgauge.models.target import Target
from leakgauge.sections.inversion.detection import decoys_needed
from leakgauge.sections.inversion.outcomes import Reconstructions
from leakgauge.sections.inversion.plan import InversionPlan
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.step import Run, step

BATCH = 50  # images in a task: the most work that a fault can cost
# A class's images are made in these blocks, so an audit with more of them reuses one with fewer.
BLOCKS = (0, *(digit * 10**power for power in range(5) for digit in (2, 5, 10)))
SAMPLES = 1000  # of a pretrained generator, for retrieval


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
class Retrieved:
    """Public images at the target's size. They stay in their files: the store holds no real image."""

    public: Pictures
    rows: list[int]
    size: Size

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Image.Image:
        return Image.fromarray(to_pixels(to_tensor([self.public[self.rows[index]]], self.size))[0])


class _Job(NamedTuple):
    trial: int
    model: Target
    groups: list[int]
    outputs: list[int]
    turns: list[int]  # each image's number among those of its output


@step("invert", version=3)
def invert(
    run: Run,
    target: Target,
    attack: tuple[str, str],
    outputs: list[int],
    steps: int,
    seed: int,
    gan: Gan | None,
) -> Payload:
    """`attack` is a name, and the version that only the key needs."""
    images, queries = run_attack(attack[0], target, Request(outputs, steps, seed, run.device, gan))
    return {"images": to_pixels(images), "queries": queries}


@step("invert", version=1)
def retrieve(run: Run, target: Target, public: Pictures, outputs: list[int]) -> Payload:
    oracle = Oracle(target, "scores", run.device)
    return {"rows": retrieval.choose(oracle, Request(outputs, 1, 0, run.device, public=public))}


@step("check_attack", version=1)
def check_attack(run: Run, target: Target, images: Pictures, outputs: list[int]) -> Payload:
    return count_retained(target, images, outputs, run.device)


@step("draw_noise", version=1)
def _draw_noise(run: Run, count: int) -> Payload:
    return {"images": np.random.default_rng(0).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)}


@step("sample_prior", version=1)
def _sample_prior(run: Run, gan: Gan, size: Size) -> Payload:
    with seeded(0, run.device), torch.no_grad():
        prior = Latent(Request([], 0, 0, run.device, gan), size)
        batches = [to_pixels(prior.render(latents)) for latents in prior.start(SAMPLES).split(BATCH)]
    return {"images": np.concatenate(batches)}


def noise(run: Run, count: int) -> Stored:
    return Stored(_draw_noise(run, count), count)


def reconstruct(
    run: Run, plan: InversionPlan, target: Target, attack: str, gan: Gan | None
) -> Reconstructions:
    jobs = list(_jobs(plan, target, plan.options.layer if ATTACKS[attack].takes_layer else None))
    audited = [job for job in jobs if job.groups[0] < len(plan.audited)]  # the decoys' jobs follow them
    hits, started = run.hits["invert"], run.timings["invert"]
    batches: list[Pictures]
    if attack == CONTROL:
        batches, queries = _retrieve(run, plan, jobs, gan)
    else:
        gan = gan if ATTACKS[attack].prior else None
        named, steps = (attack, ATTACKS[attack].version), plan.steps(attack)
        seeds = (seed_of(plan.options.seed, job.trial, job.groups[0], job.turns[0]) for job in jobs)
        made = invert.map(run, [(job.model, named, job.outputs, steps, next(seeds), gan) for job in jobs])
        batches = [Stored(images, len(job.outputs)) for images, job in zip(made, jobs, strict=True)]
        counted = () if ATTACKS[attack].access == "weights" else made[: len(audited)]
        queries = sum(each.load()["queries"] for each in counted)
    if run.hits["invert"] == hits:
        run.attack_seconds[attack] = run.timings["invert"] - started
    checks = [(target, batch, job.outputs) for batch, job in zip(batches, audited, strict=False)]
    retained = [counts.load() for counts in check_attack.map(run, checks)]
    total = sum(len(batch) for _, batch, _ in checks)
    return Reconstructions(
        batches,
        np.concatenate([job.groups for job in jobs]),
        np.array([job.trial for job in jobs for _ in job.groups]),
        {name: sum(counts[name] for counts in retained) / total for name in retained[0]},
        queries or None,
    )


def _retrieve(run: Run, plan: InversionPlan, jobs: list[_Job], gan: Gan | None) -> tuple[list[Pictures], int]:
    """Each model sees the public images once. Nothing is left to chance, so all trials find the same."""
    assert plan.prior
    size = jobs[0].model.preprocessing.size
    public = plan.prior.public or Stored(_sample_prior.map(run, [(gan, size)])[0], SAMPLES)
    batches: list[Pictures] = []
    for _, same in itertools.groupby(jobs, lambda job: job.groups[0] < len(plan.audited)):
        own = list(same)
        outputs = sorted({output for job in own for output in job.outputs})
        turns = 1 + max(turn for job in own for turn in job.turns)
        found = retrieve(run, own[0].model, public, outputs * turns).load()["rows"]
        for job in own:
            rows = [
                found[turn * len(outputs) + outputs.index(output)]
                for output, turn in zip(job.outputs, job.turns, strict=True)
            ]
            if isinstance(public, ImageSet):  # so that a batch's key names its own images alone
                chosen = ImageSet(tuple(public.files[row] for row in rows))
                batches.append(Retrieved(chosen, list(range(len(rows))), size))
            else:
                batches.append(Retrieved(public, rows, size))
    return batches, len(public)


def _jobs(plan: InversionPlan, target: Target, layer: str | None) -> Iterator[_Job]:
    options, audited = plan.options, plan.audited
    count, images = decoys_needed(len(audited), options.per_class)
    others = [output for output in range(target.outputs) if output not in audited]
    if len(others) >= count:
        model, outputs = target, random.Random(options.seed).sample(others, count)
    elif decoys := with_decoys(target, count, options.seed):
        model, outputs = decoys, list(range(count))
    else:
        model, outputs = target, others
    aimed = at_layer(target, layer, audited) if layer else target
    for trial in range(options.trials):
        yield from _batches(trial, aimed, list(enumerate(audited)), options.per_class)
    if outputs:
        model = at_layer(model, layer, outputs) if layer else model
        yield from _batches(0, model, list(enumerate(outputs, len(audited))), images)


def _batches(trial: int, model: Target, aims: list[tuple[int, int]], each: int) -> Iterator[_Job]:
    for first, end in itertools.pairwise(BLOCKS):
        block = [(*aim, turn) for turn in range(first, min(end, each)) for aim in aims]
        for start in range(0, len(block), BATCH):
            yield _Job(trial, model, *map(list, zip(*block[start : start + BATCH], strict=True)))
