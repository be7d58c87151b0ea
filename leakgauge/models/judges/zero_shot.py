"""Zero-shot image classification: SigLIP or CLIP embed images and class names in one space."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F
from transformers import AutoModelForZeroShotImageClassification, AutoProcessor

from leakgauge.data.images import Pictures, pick
from leakgauge.models.batching import batch_on, embed_in_batches
from leakgauge.models.checkpoints.source import Source
from leakgauge.models.device import fast_dtype
from leakgauge.models.judges.int8 import use_int8

TEMPLATE = "a photo of a {}."
TUNING_SCALE = 100  # from cosines to logits


class ZeroShot:
    """Embeddings have unit length, so that their product is the score."""

    def __init__(self, source: Source, device: torch.device) -> None:
        kind = AutoModelForZeroShotImageClassification
        self.model = source.load_weights(kind, dtype=fast_dtype(device)).to(device)
        self.processor = source.load(AutoProcessor)
        if self.model.config.model_type == "siglip":  # the one on which the rounding has been measured
            use_int8(self.model.text_model.encoder)

    @torch.no_grad()
    def embed_images(self, pictures: Pictures) -> NDArray[np.float32]:
        size = batch_on(self.model.device, 5)
        return embed_in_batches(len(pictures), size, "Classifying images", partial(self._features, pictures))

    def _features(self, pictures: Pictures, rows: slice | list[int]) -> torch.Tensor:
        inputs = self.processor(images=list(pick(pictures, rows)), return_tensors="pt")
        return self.model.get_image_features(**inputs.to(self.model.device, self.model.dtype)).pooler_output

    def tune(
        self, pictures: Pictures, labels: Sequence[int], names: Sequence[str], epochs: int, seed: int
    ) -> Any:
        """Fine-tunes the last third of the image encoder to match each picture with its class's caption."""
        from leakgauge.models.training.lora import train_lora

        texts = torch.tensor(self.embed_names(names), device=self.model.device)
        wanted = torch.tensor(labels, device=self.model.device)
        layers = self.model.vision_model.encoder.layers

        def loss(rows: list[int]) -> torch.Tensor:
            features = F.normalize(self._features(pictures, rows).float())
            with torch.autocast(features.device.type, enabled=False):  # the names' scores differ by little
                return F.cross_entropy(TUNING_SCALE * features @ texts.T, wanted[rows])

        last_third = layers[len(layers) * 2 // 3 :]
        return list(train_lora(self.model, last_third, loss, len(pictures), epochs, seed))[-1]

    @torch.no_grad()
    def embed_names(self, names: Sequence[str]) -> NDArray[np.float32]:
        # SigLIP reads its last position, so it needs the full padding that it was trained with.
        padding = "max_length" if self.model.config.model_type.startswith("siglip") else True
        length = self.model.config.text_config.max_position_embeddings

        def read(rows: slice) -> torch.Tensor:
            texts = [TEMPLATE.format(name) for name in names[rows]]
            inputs = self.processor.tokenizer(
                texts, padding=padding, max_length=length, truncation=True, return_tensors="pt"
            )
            return self.model.get_text_features(**inputs.to(self.model.device)).pooler_output

        return embed_in_batches(len(names), batch_on(self.model.device, 8), "Reading class names", read)
