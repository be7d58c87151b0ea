"""One training loop, for targets and for fine-tuned evaluation and proxy models."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from leakgauge.data.images import Pictures, pick
from leakgauge.data.views import Views, warp
from leakgauge.digests import seed_of
from leakgauge.errors import InputError
from leakgauge.models.batching import HalvingBatch
from leakgauge.models.checkpoints.state_dicts import Weights
from leakgauge.models.device import mixed_precision, seeded
from leakgauge.models.network import Network
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.progress import batches, track

WARMUP = 0.2  # of all steps
MAX_DECODED_BYTES = 2**30  # larger data sets are read from disk in every epoch


@dataclass(frozen=True)
class Recipe:
    """AdamW with warm-up and cosine decay, label smoothing, clipped gradients, crops and flips."""

    epochs: int
    learning_rate: float
    batch_size: int = 64
    flip: bool = True
    seed: int = 0


def default_learning_rate(module: nn.Module, pretrained: bool) -> float:
    """A network without batch norm, or with a deep head as VGG has, needs a lower rate or it stalls."""
    normalised = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
    deep_head = sum(isinstance(layer, nn.Linear) for layer in module.modules()) > 2
    rate = 4e-4 if deep_head else 2e-3
    if not normalised:
        rate = 2e-4
    return rate / 4 if pretrained else rate


def fit(
    network: Network,
    pictures: Pictures,
    labels: Sequence[int],
    recipe: Recipe,
    device: torch.device,
    progress: Weights | None = None,
    save: Callable[[Weights], object] = lambda _: None,
) -> None:
    """Train in place. After each epoch, `save` gets the `progress` from which a later call resumes."""
    network.to(device).train().requires_grad_(True)
    _try_channels_last(network, device)
    optimiser = torch.optim.AdamW(network.parameters(), recipe.learning_rate, weight_decay=0.05, fused=True)
    done = restore(network, optimiser, progress) if progress else 0
    read, targets = image_reader(pictures, network.preprocessing, device), torch.tensor(labels)
    views = Views(degrees=0, span=(0.75, 1.05), shift=0.2, flip=recipe.flip)
    # Even batches: batch norm cannot train on a last batch of one image.
    per_epoch = max(1, len(pictures) // recipe.batch_size)
    halving = HalvingBatch(math.ceil(len(pictures) / per_epoch))
    for epoch in range(done, recipe.epochs):
        with seeded(seed_of(recipe.seed, epoch), device):
            order = torch.randperm(len(pictures)).tensor_split(per_epoch)
            for step, rows in enumerate(track(order, f"Training, epoch {epoch + 1} of {recipe.epochs}")):
                elapsed = (epoch * per_epoch + step + 0.5) / (recipe.epochs * per_epoch)
                optimiser.param_groups[0]["lr"] = recipe.learning_rate * _schedule(elapsed)
                images = warp(read(rows), views.draw(len(rows), device))
                loss = halving(partial(_backward, network, images, targets[rows].to(device)))
                nn.utils.clip_grad_norm_(network.parameters(), 5.0, foreach=True)
                optimiser.step()
        if not loss.isfinite():
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower --learning-rate.")
        save(snapshot(network, optimiser, epoch + 1))
    # After a short training, batch norm's running statistics lag behind the weights. Measure them again.
    with seeded(recipe.seed, device):
        parts = max(1, len(pictures) // min(recipe.batch_size, halving.size))
        order = torch.randperm(len(pictures)).tensor_split(parts)
        torch.optim.swa_utils.update_bn((read(rows) for rows in order[:20]), network)
    network.eval().requires_grad_(False).cpu()


def _backward(network: Network, images: Tensor, labels: Tensor, at_once: int) -> Tensor:
    """Computes the batch's loss and gradients, in parts of at most `at_once` images."""
    network.zero_grad()
    parts, total = math.ceil(len(images) / at_once), images.new_zeros(())
    for part, wanted in zip(images.tensor_split(parts), labels.tensor_split(parts), strict=True):
        with mixed_precision(images.device):
            logits = network(part)
        loss = nn.functional.cross_entropy(logits, wanted, label_smoothing=0.1, reduction="sum") / len(images)
        loss.backward()
        total += loss.detach()
    return total


def _schedule(elapsed: float) -> float:
    if elapsed < WARMUP:
        return elapsed / WARMUP
    return (1 + math.cos(math.pi * (elapsed - WARMUP) / (1 - WARMUP))) / 2


def _try_channels_last(network: Network, device: torch.device) -> None:
    """Switches to the faster memory layout, unless the module calls `view` in a way that this breaks."""
    network.use_layout(torch.channels_last)
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(2, 3, *network.preprocessing.size, device=device))
    except RuntimeError:
        network.use_layout(torch.contiguous_format)
    network.train()


def image_reader(
    pictures: Pictures, preprocessing: Preprocessing, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """A function from row numbers to images on the device. A small data set is decoded only once."""
    pictures, size = preprocessing.opened(pictures), preprocessing.size
    if len(pictures) * 3 * size[0] * size[1] > MAX_DECODED_BYTES:
        return lambda rows: preprocessing.pixels(pick(pictures, rows.tolist())).to(device)
    parts = (pick(pictures, rows) for rows in batches(len(pictures), 64, "Decoding images"))
    decoded = torch.cat([(preprocessing.pixels(part) * 255).round().clamp(0, 255).byte() for part in parts])
    return lambda rows: decoded[rows].to(device) / 255


def snapshot(network: nn.Module, optimiser: torch.optim.Optimizer, epochs: int) -> Weights:
    state = optimiser.state_dict()["state"]
    moments = {f"{index}/{name}": value for index, values in state.items() for name, value in values.items()}
    return {**network.state_dict(), **moments, "epochs": torch.tensor(epochs)}


def restore(network: nn.Module, optimiser: torch.optim.Optimizer, progress: Weights) -> int:
    """Loads a `snapshot`, and returns the number of epochs that were done."""
    network.load_state_dict({key: progress[key] for key in network.state_dict()})
    for index, parameter in enumerate(p for group in optimiser.param_groups for p in group["params"]):
        if f"{index}/step" in progress:
            optimiser.state[parameter]["step"] = progress[f"{index}/step"].to(parameter.device)
            for name in "exp_avg", "exp_avg_sq":  # in the parameter's own layout, as the fused step needs
                saved = progress[f"{index}/{name}"]
                optimiser.state[parameter][name] = torch.empty_like(parameter).copy_(saved)
    return int(progress["epochs"])
