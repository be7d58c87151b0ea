"""The public images that the target rates highest: what a prior gives away before any inversion."""

import torch
from torch import Tensor

from leakgauge.attacks.objectives import margins, occurrence_numbers
from leakgauge.attacks.oracle import Oracle
from leakgauge.attacks.request import Request
from leakgauge.data.images import pick, to_tensor
from leakgauge.progress import batches


def choose(oracle: Oracle, request: Request) -> list[int]:
    """For each of the request's outputs, the row of its best public image that is still unused."""
    public = request.public
    assert public
    parts = (to_tensor(pick(public, rows), oracle.size) for rows in batches(len(public), 64, "Querying"))
    scores = margins(torch.cat([oracle.ask(part.to(request.device)) for part in parts])).cpu()
    outputs = torch.tensor(request.outputs)
    ranked = scores.argsort(dim=0, descending=True, stable=True)
    return ranked[occurrence_numbers(outputs) % len(public), outputs].tolist()


def invert(oracle: Oracle, request: Request) -> Tensor:
    assert request.public
    return to_tensor(pick(request.public, choose(oracle, request)), oracle.size)
