"""Looks for an image in the change that fine-tuning made to the projector's weights.

A linear layer's gradient is a sum of outer products with its inputs, so the rows of its change lie near the
span of the training images' tokens. The strongest directions of the change hold what all images share. The
weak ones hold what is particular to single images, and a member's tokens reach further into them.
"""

import torch
from torch import Tensor


def weak_directions(before: Tensor, after: Tensor) -> Tensor | None:
    """(directions, inputs), from two (outputs, inputs) weights.

    None where the layer did not change, or where its rows span all its inputs and so single out nothing.
    """
    if before.shape != after.shape or after.shape[0] >= after.shape[1] or torch.equal(before, after):
        return None
    directions = torch.linalg.svd(after.float() - before.float(), full_matrices=False).Vh
    return directions[len(directions) // 2 :]


def overlap(tokens: Tensor, directions: Tensor) -> float:
    """The mean share of a direction that lies in the span of one image's (tokens, inputs), from 0 to 1."""
    span = torch.linalg.qr(tokens.float().T).Q
    return float((directions @ span).square().sum(1).mean())
