"""Zero-shot image classification: SigLIP or CLIP embed images and class names in one space."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForZeroShotImageClassification, AutoProcessor

from leakgauge.data.images import Pictures, pick
from leakgauge.models.device import fast_dtype
from leakgauge.models.source import Source
from leakgauge.progress import batches

TEMPLATE = "a photo of a {}."


class ZeroShot:
    """Embeddings have unit length, so that their product is the score."""

    def __init__(self, source: Source, device: torch.device) -> None:
        kind = AutoModelForZeroShotImageClassification
        self.model = source.load_weights(kind, dtype=fast_dtype(device)).to(device)
        self.processor = source.load(AutoProcessor)

    @torch.no_grad()
    def embed_images(self, pictures: Pictures) -> NDArray[np.float32]:
        parts = []
        for rows in batches(len(pictures), 10, "Classifying images"):
            inputs = self.processor(images=list(pick(pictures, rows)), return_tensors="pt")
            parts.append(self.model.get_image_features(**inputs.to(self.model.device, self.model.dtype)))
        return unit_rows([part.pooler_output for part in parts])

    @torch.no_grad()
    def embed_names(self, names: Sequence[str]) -> NDArray[np.float32]:
        # SigLIP reads its last position, so it needs the full padding that it was trained with.
        padding = "max_length" if self.model.config.model_type.startswith("siglip") else True
        length = self.model.config.text_config.max_position_embeddings
        parts = []
        for rows in batches(len(names), 32, "Reading class names"):
            texts = [TEMPLATE.format(name) for name in names[rows]]
            inputs = self.processor.tokenizer(
                texts, padding=padding, max_length=length, truncation=True, return_tensors="pt"
            )
            parts.append(self.model.get_text_features(**inputs.to(self.model.device)).pooler_output)
        return unit_rows(parts)


def unit_rows(parts: list[torch.Tensor]) -> NDArray[np.float32]:
    return torch.nn.functional.normalize(torch.cat(parts).float()).cpu().numpy()
