"""Turns a layer's change into the direction along which its members' gradients stand out most.

Most of the change lies in directions that all images share. Whitening shrinks every direction by how common
it is among the candidates' inputs and gradients, and leaves what is particular to single images.
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from leakgauge.attacks.membership.weight_change.signals import Signal

DAMPING = 0.03  # of the mean variance; it keeps directions that no image uses from being blown up
FLATTENING = 0.1  # likewise, for the singular values of the whitened change
MAX_ADAPTER_RANK = 64
RANK_GAP = 10  # between an adapter's last singular value and the rounding noise under it
BLOCK = 1024


class SecondMoment:
    """The sum of each row times itself. Only its lower triangle is kept up, which saves half the work."""

    def __init__(self, width: int, device: torch.device) -> None:
        self.total = torch.zeros(width, width, device=device)
        self.rows = 0

    def add(self, rows: Tensor) -> None:
        self.rows += len(rows)
        rows = rows.nan_to_num(0, 0, 0)
        for start in range(0, len(self.total), BLOCK):
            end = start + BLOCK
            self.total[start:end, :end].addmm_(rows[:, start:end].T, rows[:, :end])

    @cached_property
    def root(self) -> Tensor:
        """The Cholesky factor. It takes the sum's place, so no rows can be added after."""
        moment = self.total.div_(self.total.diagonal().mean().clamp_min(1e-30))
        del self.total
        moment.diagonal().add_(DAMPING)
        return torch.linalg.cholesky(moment)


class Whitener:
    """For one layer. It learns from the candidates, and never sees which of them are members."""

    def __init__(self, change: Tensor) -> None:
        """`change` is (outputs, inputs)."""
        self.adapter_inputs = adapter_inputs(change)
        outputs, inputs = self._as_trained(change).shape
        self.inputs, self.gradients = (
            SecondMoment(inputs, change.device),
            SecondMoment(outputs, change.device),
        )

    def add(self, signal: Signal) -> None:
        self.inputs.add(self._as_trained(signal.input_rows()))
        self.gradients.add(signal.gradient_rows())

    def _as_trained(self, rows: Tensor) -> Tensor:
        return rows if self.adapter_inputs is None else rows @ self.adapter_inputs

    def reachable(self, step: Tensor) -> Tensor:
        """The part of an (outputs, inputs) step that training could have taken too."""
        return step if self.adapter_inputs is None else self._as_trained(step) @ self.adapter_inputs.T

    def direction(self, change: Tensor, start: Tensor) -> Tensor:
        """(outputs, inputs), from the weights' change and the weights before it."""
        if self.adapter_inputs is None:  # weight decay shrinks the weights, whatever the images
            change = change - start * (change * start).sum() / start.square().sum().clamp_min(1e-30)
        left, right = self.gradients.root, self.inputs.root
        whitened = solve_triangular(left, self._as_trained(change), upper=False)
        whitened = _flattened(solve_triangular(right.T, whitened, upper=True, left=False))
        # A gradient must be whitened in the same way. Doing that here spares doing it for each image.
        found = solve_triangular(right, whitened, upper=False, left=False)
        found = solve_triangular(left.T, found, upper=True)
        return found if self.adapter_inputs is None else found @ self.adapter_inputs.T


def _flattened(matrix: Tensor) -> Tensor:
    """Shrinks the strongest directions. They hold what was learned about whole classes."""
    if matrix.shape[0] > matrix.shape[1]:
        return _flattened(matrix.T).T
    matrix = matrix / matrix.norm().clamp_min(1e-30)
    gram = matrix @ matrix.T * len(matrix)
    gram.diagonal().add_(FLATTENING)
    return torch.linalg.solve(gram, matrix)


def adapter_inputs(change: Tensor) -> Tensor | None:
    """(inputs, rank): the few mixes of inputs that a merged LoRA adapter read. None for any other change."""
    largest_rank = min(MAX_ADAPTER_RANK, min(change.shape) // 2)
    if largest_rank < 1:
        return None
    _, values, mixes = torch.svd_lowrank(change, q=largest_rank + 1)
    # Far down, rounding alone makes the gaps, so those values count as equal.
    values = values.clamp_min(1e-4 * values[0])
    gaps = values[:-1] / values[1:]
    return mixes[:, : int(gaps.argmax()) + 1] if gaps.max() > RANK_GAP else None
