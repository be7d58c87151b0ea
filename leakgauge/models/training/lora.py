"""Fine-tunes part of a large model through LoRA (Hu et al. 2021), with peft."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import peft
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from leakgauge.digests import seed_of
from leakgauge.models.batching import HalvingBatch
from leakgauge.models.device import mixed_precision, seeded
from leakgauge.progress import track

Adapter = dict[str, NDArray[np.float32]]
BATCH = 4
LORA_RATE = 4e-4
FULL_RATE = 2e-5  # for modules that are trained whole


def _settings(layers: list[str], whole: Sequence[str] = ()) -> Any:
    return peft.LoraConfig(r=16, lora_alpha=32, target_modules=layers, modules_to_save=list(whole) or None)


def train_lora(
    model: nn.Module,
    parts: Iterable[nn.Module],
    loss: Callable[[list[int]], Tensor],
    count: int,
    epochs: int,
    seed: int,
    whole: Sequence[str] = (),
) -> Iterator[Any]:
    """Trains a LoRA of rank 16 on every linear layer within the `parts`, with AdamW at a constant rate.

    `loss` takes some of `count` rows. The model changes in place, and peft's handle on it is yielded
    after each epoch.
    """
    device, head = next(model.parameters()).device, model.get_output_embeddings()  # type: ignore[operator]
    chosen = {layer for part in parts for layer in part.modules() if isinstance(layer, nn.Linear)} - {head}
    layers = [name for name, layer in model.named_modules() if layer in chosen]
    with seeded(seed, device):
        adapted = peft.get_peft_model(model, _settings(layers, whole))
    trained = {name: value for name, value in adapted.named_parameters() if value.requires_grad}
    for value in trained.values():
        value.data = value.data.float()  # bfloat16 would round the small updates away
    groups = [
        {"params": [value for name, value in trained.items() if "lora_" in name], "lr": LORA_RATE},
        {"params": [value for name, value in trained.items() if "lora_" not in name], "lr": FULL_RATE},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    halving = HalvingBatch(BATCH)

    def backward(rows: Tensor, at_once: int) -> None:
        optimiser.zero_grad()
        for part in rows.split(at_once):
            with mixed_precision(device):
                value = loss(part.tolist())
            (value * (len(part) / len(rows))).backward()

    for epoch in range(epochs):
        with seeded(seed_of(seed, epoch), device):
            order = torch.randperm(count).split(BATCH)
        for rows in track(order, f"Fine-tuning, epoch {epoch + 1} of {epochs}"):
            halving(partial(backward, rows))
            optimiser.step()
        yield adapted


def adapter_of(adapted: Any) -> Adapter:
    weights = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    return {name: value.cpu().numpy() for name, value in weights.items()}


def apply_adapter(model: nn.Module, adapter: Adapter) -> None:
    """Adds the weights from `adapter_of` to the model, in place."""
    layers = {name.removeprefix("base_model.model.").partition(".lora_")[0] for name in adapter}
    adapted = peft.get_peft_model(model, _settings(sorted(layers)))
    peft.set_peft_model_state_dict(adapted, {name: torch.tensor(value) for name, value in adapter.items()})
    model.eval().requires_grad_(False)
