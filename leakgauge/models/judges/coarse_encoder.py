"""Has SmolVLM's vision encoder read an image at 384 pixels, which takes half the time of its own 512.

The language model still gets as many image tokens as it was trained with: with fewer it writes nonsense.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.modeling_outputs import BaseModelOutput

from leakgauge.models.batching import batch_on
from leakgauge.models.judges.int8 import use_int8

OWN_PATCHES, PATCHES = 32, 24  # on a side


def is_smolvlm(config: Any) -> bool:
    """Whether it has the encoder of SmolVLM 256M and 500M. Other encoders are untested, and run unchanged."""
    if config.model_type not in ("idefics3", "smolvlm"):
        return False
    return (config.vision_config.image_size, config.vision_config.patch_size) == (16 * OWN_PATCHES, 16)


class CoarseEncoder:
    """Replaces the encoder's `forward` with one that reads a smaller image."""

    def __init__(self, encoder: Any) -> None:
        # Holding the encoder itself would make a cycle, which keeps an unloaded model in memory.
        self.embed, self.layers = encoder.embeddings.patch_embedding, encoder.encoder
        self.norm = encoder.post_layernorm
        places = encoder.embeddings.position_embedding.weight.detach()[None]
        self.places = _resampled(places, OWN_PATCHES, PATCHES, "bicubic")
        for layer in encoder.encoder.layers:
            layer.mlp.activation_fn = nn.GELU()  # within 0.001 of its tanh form, and far faster on a CPU
        use_int8(encoder.encoder)
        encoder.forward = self

    def __call__(self, pixel_values: Tensor, **_: Any) -> BaseModelOutput:
        # One image's activations stay in a processor's cache.
        parts = pixel_values.split(batch_on(pixel_values.device, 1))
        return BaseModelOutput(torch.cat([self._encode(part) for part in parts]))

    def _encode(self, pixels: Tensor) -> Tensor:
        smaller = F.interpolate(pixels.float(), 16 * PATCHES, mode="bilinear", antialias=True)
        patches = self.embed(smaller.to(pixels.dtype)).flatten(2).mT
        tokens = self.layers(patches.contiguous() + self.places).last_hidden_state
        return _resampled(self.norm(tokens), PATCHES, OWN_PATCHES, "bilinear")


def _resampled(tokens: Tensor, side: int, to: int, mode: str) -> Tensor:
    """Interpolates a square grid of tokens from (n, side², width) to (n, to², width)."""
    return F.interpolate(tokens.mT.unflatten(2, (side, side)), to, mode=mode).flatten(2).mT.contiguous()
