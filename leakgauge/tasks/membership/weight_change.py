"""Runs the attack on the weights' change, and its positive control."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from leakgauge.attacks.membership.weight_change.attack import Candidates, WeightChange
from leakgauge.attacks.membership.weight_change.classifier import Group, classifier_candidates
from leakgauge.attacks.membership.weight_change.control import Planted, plant_and_attack
from leakgauge.data.image_sets import ImageSet
from leakgauge.models.checkpoints.bases import Base
from leakgauge.models.device import seeded
from leakgauge.models.target import Target
from leakgauge.models.vlm.weights import VLMTarget
from leakgauge.sections.membership.cohort import Scored
from leakgauge.stats.arrays import Ints
from leakgauge.store import Artifact, Payload
from leakgauge.tasks.step import Run, step

MIN_PLANTED = 20  # non-members, for the control to run at all


class Part(NamedTuple):
    """Images that share their preprocessing."""

    target: Target
    images: ImageSet


@step("read_weight_change", version=1)
def read_classifier(run: Run, parts: list[Part], base: Base, non_members: list[int]) -> Payload:
    """Rows are the parts' images in turn. Only the control is told which are `non_members`."""
    groups = [Group(part.target, part.images, part.images.labels) for part in parts]
    start = base.start_of(parts[0].target.network.module)
    return _attack(run, classifier_candidates(groups, start, run.device), non_members)


@step("read_weight_change", version=1)
def read_vlm(
    run: Run,
    model: VLMTarget,
    images: ImageSet,
    captions: list[list[str]] | None,
    instruction: str,
    non_members: list[int],
) -> Payload:
    """An image with several captions gets the score of the one that stands out most."""
    from leakgauge.attacks.membership.weight_change.vlm import records_of, start_of_adapter, vlm_candidates
    from leakgauge.models.vlm.encoder import SEEN
    from leakgauge.models.vlm.local import VLM

    run.loaded.clear()  # the attack changes the weights, so it loads a model of its own
    vlm = VLM(model.weights, run.device)
    if model.before:
        start = VLM(model.before, torch.device("cpu")).model.state_dict()
        own = vlm.model.state_dict()
        start = {key: value for key, value in start.items() if key in own and own[key].shape == value.shape}
    else:
        start = start_of_adapter(vlm.model)
    if not start:
        return {}
    try:
        records = records_of(vlm, images, captions, instruction)
        firsts = np.searchsorted([record.image for record in records], np.arange(len(images)))
        candidates = vlm_candidates(vlm, start, images, records, instruction)
        if not (found := _attack(run, candidates, firsts[non_members].tolist())):
            return {}
    finally:
        SEEN.clear()
    by_image = np.split(found["scores"], firsts[1:])
    best = firsts + [scores.argmax() for scores in by_image]
    return found | {"scores": found["scores"][best], "readings": found["readings"][best]}


def _attack(run: Run, candidates: Candidates, non_members: list[int]) -> Payload:
    """Empty where training changed no layer that the attack can read."""
    with seeded(0, run.device):
        attack = WeightChange(candidates)
        if not attack.layers:
            return {}
        readings, rows = attack.read(attack.rows), attack.rows
        found: Payload = {"scores": attack.score(readings, rows), "readings": attack.by_layer(readings, rows)}
        if len(non_members) >= MIN_PLANTED:
            planted = plant_and_attack(attack, torch.tensor(non_members))
            found |= {f"planted/{name}": value for name, value in planted._asdict().items()}
    return found


def with_weight_change(scored: Scored, stored: Artifact, rows: Ints) -> Scored:
    """`rows` has the place of each of the cohort's images in what was `stored`."""
    if not (found := stored.load()):
        return scored
    planted = {name: found[f"planted/{name}"] for name in Planted._fields if f"planted/{name}" in found}
    return replace(
        scored,
        own=scored.own | {"weight_change": found["scores"][rows]},
        details={"weight_change_layers": found["readings"][rows]},
        planted=Planted(**planted) if planted else None,
    )
