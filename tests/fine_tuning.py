"""Fine-tunes a vision-language model on captioned images. Tests and benchmarks plant a known leak with it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoProcessor

from leakgauge.data.images import Pictures, pick
from leakgauge.models.checkpoints.source import Source, locate
from leakgauge.models.training.lora import train_lora
from leakgauge.models.vlm.encoder import SEEN
from leakgauge.models.vlm.local import VLM
from leakgauge.models.vlm.weights import VLMWeights


def fine_tune(
    base: VLMWeights,
    pictures: Pictures,
    captions: Sequence[str],
    prompt: str,
    epochs: int,
    device: torch.device,
    train_encoder: bool = False,
    seed: int = 0,
    train_projector: bool = True,
) -> Iterator[Any]:
    """LoRA on the language model, with the projector trained whole.

    Yields the adapter after each epoch, ready for `save_pretrained`.
    """
    vlm = VLM(base, device, frozen_encoder=not train_encoder)
    names = {module: name for name, module in vlm.model.named_modules()}
    whole = vlm.projector_names() if train_projector else []
    if train_encoder:
        whole.append(names[vlm.model.get_encoder("image")])

    def loss(rows: list[int]) -> torch.Tensor:
        answers = [vlm.answer_tokens(prompt, captions[row]) for row in rows]
        found = vlm.predict(vlm.inputs(list(pick(pictures, rows)), prompt), answers, True)
        logits = torch.cat([each.logits[each.slices["desp"]] for each in found]).float()
        tokens = torch.cat([each.tokens[each.slices["desp"]] for each in found])
        return torch.nn.functional.cross_entropy(logits, tokens)

    for adapted in train_lora(vlm.model, [vlm.model.get_decoder()], loss, len(pictures), epochs, seed, whole):
        adapted.active_peft_config.base_model_name_or_path = base.base.address
        yield adapted
    SEEN.clear()


def for_small_images(name: str, side: int, folder: Path) -> Source:
    """SmolVLM for images of fewer than its 512 pixels, which take less time."""
    source = locate(name)
    processor = source.load(
        AutoProcessor, image_seq_len=(side // 64) ** 2, max_image_size={"longest_edge": side}
    )
    processor.save_pretrained(folder)
    for file in "config.json", "generation_config.json", source.weights_file().name:
        (folder / file).unlink(missing_ok=True)
        (folder / file).symlink_to(source.folder() / file)
    return locate(str(folder))
