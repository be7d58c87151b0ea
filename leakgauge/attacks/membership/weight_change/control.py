"""The positive control: plants a light leak in a copy of the target, for the attack to find."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from leakgauge.attacks.membership.weight_change.attack import View, WeightChange

RECORDS = 400  # non-members; half of them are planted
DOSE = 0.3  # how much more the planted records' margins rise than the others', in deviations of the margin
BATCH = 25
LEARNING_RATE = 1e-4
TRAINING_VIEW = View(1.0, zoom=0.93)  # none of the attack's own
PLAIN_VIEW = View(1.0)
ADJUSTMENTS = 4


class Planted(NamedTuple):
    is_planted: NDArray[np.bool_]
    scores: NDArray[np.floating]  # the attack's, on the copy
    rise: float  # the dose as it was measured
    base_is_proven: bool


def plant_and_attack(attack: WeightChange, non_members: Tensor) -> Planted:
    """Trains the layers that the attack reads on half of some non-members, and attacks from the same base.

    One pass of Adam gives the direction of the step. Its length is set by the dose alone, which is measured
    on the model's margins: the attack's success plays no part.
    """
    generator = torch.Generator().manual_seed(0)
    rows = non_members[torch.randperm(len(non_members), generator=generator)[:RECORDS]]
    is_planted = torch.arange(len(rows)) % 2 == 0
    weights = [layer.weight for layer in attack.layers.values()]
    originals = [weight.data for weight in weights]
    before = _margins(attack, rows)
    try:
        for weight in weights:
            weight.data = weight.data.clone()
        _train(attack, rows[is_planted], weights)
        for whitener, weight, original in zip(attack.whiteners.values(), weights, originals, strict=True):
            step = whitener.reachable((weight.data - original).flatten(1).float())
            weight.data.copy_(original + step.reshape_as(original))
        for adjustments_left in reversed(range(ADJUSTMENTS + 1)):
            gains = ((_margins(attack, rows) - before) / before.std()).nan_to_num(0, 0, 0)
            rise = float(gains[is_planted].mean() - gains[~is_planted].mean())
            if not adjustments_left or abs(rise / DOSE - 1) < 0.2:
                break
            for weight, original in zip(weights, originals, strict=True):
                weight.data = original.lerp(weight.data, DOSE / max(rise, DOSE / 20))
        return Planted(is_planted.numpy(), attack.score(attack.read(rows), rows), rise, attack.base_is_proven)
    finally:
        for weight, original in zip(weights, originals, strict=True):
            weight.data = original


@torch.no_grad()
def _margins(attack: WeightChange, rows: Tensor) -> Tensor:
    found = torch.zeros(len(attack.rows))
    for batch in attack.candidates.batches(rows, 0):
        found[batch] = attack.halving.over(
            batch, lambda part: attack.candidates.margins(part, PLAIN_VIEW).cpu()
        )
    return found[rows]


@torch.enable_grad()
def _train(attack: WeightChange, rows: Tensor, weights: list[Tensor]) -> None:
    """One pass, in steps of at least `BATCH` records."""
    optimiser = torch.optim.Adam(
        [weight.requires_grad_() for weight in weights], LEARNING_RATE, maximize=True
    )

    def backward(part: Tensor) -> Tensor:
        margins = attack.candidates.margins(part, TRAINING_VIEW)
        margins.sum().backward()
        return margins.detach()

    waiting, batches = 0, attack.candidates.batches(rows, 1)
    for batch in batches:
        waiting += len(attack.halving.over(batch, backward))
        if waiting >= BATCH or batch is batches[-1]:
            optimiser.step()
            optimiser.zero_grad()
            waiting = 0
    for weight in weights:
        weight.requires_grad_(False)
