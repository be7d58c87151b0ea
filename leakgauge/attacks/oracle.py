"""A target as someone sees it who can only send it images."""

import torch
from torch import Tensor

from leakgauge.access import Access
from leakgauge.models.accelerate import accelerate
from leakgauge.models.batching import HalvingBatch, images_in_a_pass
from leakgauge.models.target import Target, visible_output


class Oracle:
    """Counts its queries. It offers no network, and its answers carry no gradient."""

    def __init__(self, target: Target, access: Access, device: torch.device) -> None:
        network = accelerate(target, device)
        access = "labels" if target.access == "labels" else access
        self.size, self.queries = target.preprocessing.size, 0
        halving = HalvingBatch(images_in_a_pass(self.size, device))

        @torch.no_grad()
        def ask(images: Tensor) -> Tensor:
            """(n, outputs) log-probabilities. With labels only, all of the probability is on one output."""
            self.queries += len(images)
            return visible_output(halving.over(images, network), access)

        self.ask = ask
