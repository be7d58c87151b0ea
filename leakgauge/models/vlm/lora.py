"""Fine-tunes a vision-language model on captioned images. Tests and benchmarks plant a known leak with it."""

from collections.abc import Iterator, Sequence
from typing import Any

import peft
import torch

from leakgauge.data.images import Pictures, pick
from leakgauge.digests import seed_of
from leakgauge.models.device import mixed_precision, seeded
from leakgauge.models.vlm.encoder import SEEN
from leakgauge.models.vlm.local import VLM
from leakgauge.models.vlm.weights import VLMWeights
from leakgauge.progress import track

BATCH = 4
LORA_RATE = 4e-4
FULL_RATE = 2e-5  # for the projector, and for the vision encoder where it is trained


def fine_tune(
    base: VLMWeights,
    pictures: Pictures,
    captions: Sequence[str],
    prompt: str,
    epochs: int,
    device: torch.device,
    train_encoder: bool = False,
    seed: int = 0,
) -> Iterator[Any]:
    """LoRA of rank 16 on every projection of the language model, under AdamW at a constant rate.

    Yields the adapter after each epoch, ready for `save_pretrained`.
    """
    vlm = VLM(base, device, frozen_encoder=not train_encoder)
    names = {module: name for name, module in vlm.model.named_modules()}
    head = vlm.model.get_output_embeddings()
    layers = [
        m for m in vlm.model.get_decoder().modules() if isinstance(m, torch.nn.Linear) and m is not head
    ]
    whole = vlm.projector_names() + [names[vlm.model.get_encoder("image")]] * train_encoder
    settings = peft.LoraConfig(
        r=16, lora_alpha=32, target_modules=[names[layer] for layer in layers], modules_to_save=whole
    )
    with seeded(seed, device):
        adapted = peft.get_peft_model(vlm.model, settings)
    settings.base_model_name_or_path = base.base.address
    trained = {name: value for name, value in adapted.named_parameters() if value.requires_grad}
    for value in trained.values():
        value.data = value.data.float()  # bfloat16 would round the small updates away
    groups = [
        {"params": [value for name, value in trained.items() if ("lora_" in name) == lora], "lr": rate}
        for lora, rate in ((True, LORA_RATE), (False, FULL_RATE))
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    for epoch in range(epochs):
        with seeded(seed_of(seed, epoch), device):
            order = torch.randperm(len(pictures)).split(BATCH)
        for rows in track(order, f"Fine-tuning, epoch {epoch + 1} of {epochs}"):
            answers = [vlm.answer_tokens(prompt, captions[row]) for row in rows]
            with mixed_precision(device):
                found = vlm.predict(vlm.inputs(list(pick(pictures, rows.tolist())), prompt), answers, True)
            logits = torch.cat([each.logits[each.slices["desp"]] for each in found]).float()
            tokens = torch.cat([each.tokens[each.slices["desp"]] for each in found])
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, tokens).backward()
            optimiser.step()
        yield adapted
    SEEN.clear()
