"""A classifier and its images, as candidates for the attack on the weights' change."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.attacks.membership.calibration import margin
from leakgauge.attacks.membership.weight_change.attack import Candidates, View
from leakgauge.data.images import Pictures
from leakgauge.data.views import centre_view
from leakgauge.models.checkpoints.matching import has_changed
from leakgauge.models.checkpoints.state_dicts import Weights
from leakgauge.models.device import mixed_precision
from leakgauge.models.network import Network, probe_images
from leakgauge.models.target import Target
from leakgauge.models.training.loop import image_reader

VIEWS = (
    View(0.5),
    View(0.75, zoom=0.85, mirrored=True, temperature=3),
    View(0.5, mirrored=True),
    View(0.6, zoom=0.85, temperature=3),
)
MAX_PIXELS_FOR_ALL_VIEWS = 40_000_000  # in all the images. More get the first two views.
PIXELS_IN_A_BATCH = 2**19
BATCH_SIZES = (8, 64)  # the least and the most; batch norm needs company


class Group(NamedTuple):
    """Images that share their preprocessing. The targets of all groups share their weights."""

    target: Target
    pictures: Pictures
    labels: Sequence[int]


def classifier_candidates(groups: Sequence[Group], start: Weights, device: torch.device) -> Candidates:
    """The rows are the groups' images, one group after the other."""
    networks = [each.to(device) for each in copy.deepcopy([group.target.network for group in groups])]
    is_fast = _takes_fast_path(networks[0], device)
    for network in networks[1:]:
        network.layout = networks[0].layout
    _use_batch_statistics(networks[0].module, start)
    readers = [image_reader(group.pictures, group.target.preprocessing, device) for group in groups]
    labels = torch.tensor([label for group in groups for label in group.labels])
    sizes = torch.tensor([len(group.labels) for group in groups])
    group_of, first_rows = torch.repeat_interleave(sizes), sizes.cumsum(0) - sizes
    pixels = max(int(np.prod(group.target.preprocessing.size)) for group in groups)
    batch_size = int(np.clip(PIXELS_IN_A_BATCH // pixels, *BATCH_SIZES))

    def margins(rows: Tensor, view: View) -> Tensor:
        group = int(group_of[rows[0]])
        images = centre_view(readers[group](rows - first_rows[group]), view.zoom, view.mirrored)
        if len(rows) == 1:  # batch norm cannot take one image
            images = torch.cat([images, images.flip(2)])
        with mixed_precision(device) if is_fast else nullcontext():
            logits = networks[group](images)[: len(rows)]
        return margin(logits.float(), labels[rows].to(device), view.temperature)

    def batches(rows: Tensor, seed: int) -> list[Tensor]:
        generator = torch.Generator().manual_seed(seed)
        shuffled = rows[torch.randperm(len(rows), generator=generator)]
        by_group = [shuffled[group_of[shuffled] == number] for number in range(len(groups))]
        found = [
            batch for own in by_group if len(own) for batch in own.tensor_split(-(-len(own) // batch_size))
        ]
        return [found[place] for place in torch.randperm(len(found), generator=generator)]

    views = VIEWS if pixels * len(labels) <= MAX_PIXELS_FOR_ALL_VIEWS else VIEWS[:2]
    return Candidates(networks[0].module, start, labels.numpy(), margins, batches, views)


@torch.no_grad()
def _takes_fast_path(network: Network, device: torch.device) -> bool:
    """Tries the faster memory layout and precision, which a user's own code may not take."""
    network.use_layout(torch.channels_last)
    try:
        with mixed_precision(device):
            return bool(network(probe_images(network.preprocessing.size).to(device)).isfinite().all())
    except RuntimeError, TypeError:
        network.use_layout(torch.contiguous_format)
        return False


def _use_batch_statistics(module: nn.Module, start: Weights) -> None:
    """Batch norm shapes the gradients of training, so it runs as it did there, unless it was frozen."""
    for name, layer in module.named_modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.running_mean is not None:
            before = start.get(f"{name}.running_mean")
            layer.training = before is None or has_changed(layer.running_mean, before)
