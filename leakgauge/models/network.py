"""Any classifier behind one interface: RGB images from 0 to 1 in, logits out."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from leakgauge.data.colours import LUMA
from leakgauge.data.images import Size, channel_tensor
from leakgauge.models.preprocessing import Preprocessing


class Network(nn.Module):
    """Maps (n, 3, height, width) images to (n, outputs) logits, whatever the module takes and returns."""

    mean: Tensor
    std: Tensor
    luma: Tensor
    directions: Tensor | None  # replaces the last layer's weights; see `aiming.with_decoys`
    layer_directions: Tensor  # maps the channels of `layer` to outputs; see `aiming.at_layer`

    def __init__(self, module: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.module = module
        self.head: str | None = None  # the name of the last layer
        self.layer: str | None = None  # an inner layer that stands in for the outputs
        self.part = 0  # which of the tensors that the module returns holds the scores
        self.preprocessing = preprocessing
        self.probabilities = False  # whether the scores are probabilities, which must become logits
        self.read_head = False  # whether to take the logits from the last layer, before a softmax or sigmoid
        self.dtype = torch.float32
        self.layout = torch.contiguous_format
        for name, values in ("mean", preprocessing.mean), ("std", preprocessing.std), ("luma", LUMA):
            self.register_buffer(name, channel_tensor(values), persistent=False)
        for name in "directions", "layer_directions":
            self.register_buffer(name, None, persistent=False)

    def use_layout(self, layout: torch.memory_format) -> None:
        self.layout = layout
        for parameter in self.module.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=layout)

    def raw_outputs(self, images: Tensor) -> list[Tensor]:
        """Each floating-point tensor in the module's answer, as (n, values)."""
        if len(self.mean) == 1:
            images = (images * self.luma).sum(1, keepdim=True)
        elif self.preprocessing.bgr:
            images = images.flip(1)
        output = self.module(((images - self.mean) / self.std).to(self.dtype, memory_format=self.layout))
        if isinstance(output, Mapping):
            output = output["logits"] if "logits" in output else list(output.values())
        parts = output if isinstance(output, tuple | list) else [output]
        floats = [part for part in parts if torch.is_tensor(part) and part.is_floating_point()]
        per_image = [part for part in floats if part.ndim > 0 and part.numel() >= len(images)]
        return [part.float().reshape(len(images), -1) for part in per_image]

    def raw_scores(self, images: Tensor) -> Tensor:
        """The scores as the module returns them, which may be probabilities."""
        return self.raw_outputs(images)[self.part]

    def forward(self, images: Tensor) -> Tensor:
        if self.layer is None:
            return self._logits(images)
        seen: list[Tensor] = []
        layer = self.module.get_submodule(self.layer)
        with layer.register_forward_hook(lambda *call: seen.append(as_tokens(call[2]).mean(1))):
            self.raw_scores(images)
        return seen[-1] @ self.layer_directions.T

    def _logits(self, images: Tensor) -> Tensor:
        if self.read_head and self.head is not None:
            seen: list[Tensor] = []
            head = self.module.get_submodule(self.head)
            with head.register_forward_hook(lambda _, inputs, output: seen.extend((inputs[0], output))):
                self.raw_scores(images)
            features, logits = (pooled(tensor.float(), head) for tensor in seen[-2:])
            if self.directions is not None:
                return features @ self.directions.T
        else:
            logits = self.raw_scores(images)
            if self.probabilities:
                logits = logits.logit(1e-7) if logits.shape[1] == 1 else logits.clamp_min(1e-30).log()
        is_binary = logits.shape[1] == 1  # a single score stands for two classes
        return torch.cat([-logits, logits], 1) / 2 if is_binary else logits


def as_tokens(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Reshapes a convolution's planes or a transformer's tokens to (n, places, channels)."""
    tensor = (output[0] if isinstance(output, tuple) else output).float()
    return (tensor.movedim(1, -1) if tensor.ndim == 4 else tensor[:, None]).flatten(1, -2)


def pooled(tensor: Tensor, head: nn.Module) -> Tensor:
    """The input or output of the last layer, averaged over places or tokens: (n, channels)."""
    if isinstance(head, nn.Conv2d):
        return tensor.mean((2, 3))
    return tensor.reshape(len(tensor), -1, tensor.shape[-1]).mean(1)


def probe_images(size: Size, count: int = 4) -> Tensor:
    """Fixed, smooth images on which to compare two forms of a network."""
    coarse = torch.rand(count, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    return nn.functional.interpolate(coarse, size, mode="bilinear")
