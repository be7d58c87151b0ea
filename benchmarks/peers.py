"""Our attack and other libraries', behind one signature. Install those with `pip install ".[peers]"`.

Each gets the target with frozen weights, at its own input size, in float32.
"""

import contextlib
import io
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.attacks import run_attack
from leakgauge.attacks.request import Request
from leakgauge.models.target import Target


def ours(name: str) -> Callable[..., Tensor]:
    return lambda target, *request: run_attack(name, target, Request(*request))[0]


fv, lucent = ours("fv"), ours("lucent")  # the second is lucent's own image, transforms and optimiser


class _Plain(nn.Module):
    """Keeps a library from putting the target in training mode."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.forward = target.network.forward


def horama(target: Target, outputs: Sequence[int], steps: int, seed: int, device: torch.device) -> Tensor:
    """`fourier`, one image at a time. Its default crops suit a canvas far larger than the model's input;
    these cover most of an image of the input's size."""
    from horama import fourier

    torch.manual_seed(seed)
    size, images = target.preprocessing.size[0], []
    for output in outputs:
        with contextlib.redirect_stderr(io.StringIO()):
            image, _ = fourier(
                lambda crops, output=output: target.network(crops)[:, output].mean(),
                total_steps=steps,
                image_size=size,
                model_input_size=size,
                values_range=(0, 1),
                box_size=(0.8, 0.9),
                device=device,
            )
        images.append(image.detach())
    return torch.stack(images)


def miface(target: Target, outputs: Sequence[int], steps: int, seed: int, device: torch.device) -> Tensor:
    """ART's MIFace, from grey with a little seeded noise."""
    from art.attacks.inference.model_inversion import MIFace
    from art.estimators.classification import PyTorchClassifier

    shape = (3, *target.preprocessing.size)
    model = PyTorchClassifier(
        _Plain(target), nn.CrossEntropyLoss(), shape, target.outputs, clip_values=(0, 1), device_type="cpu"
    )
    start = np.random.default_rng(seed).normal(0.5, 0.01, (len(outputs), *shape))
    return torch.tensor(MIFace(model, max_iter=steps, verbose=False).infer(start, np.array(outputs)))
