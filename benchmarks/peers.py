"""Other libraries' attacks, behind the signature of ours. Install them with `pip install ".[peers]"`.

Each gets the target with frozen weights, at its own input size, in float32.
"""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.models.target import Target


class _Plain(nn.Module):
    """The target as a module with a named last layer, for lucent to hook."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.run, self.logits = target.network.forward, nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return self.logits(self.run(images))


def lucent(target: Target, outputs: Sequence[int], steps: int, seed: int, device: torch.device) -> Tensor:
    """Its default image, transforms and optimiser, with all the images in one batch."""
    from lucent.optvis import objectives, param, render

    torch.manual_seed(seed)
    np.random.seed(seed)
    size, wanted = target.preprocessing.size[0], torch.tensor(outputs, device=device)[:, None]
    target.network.to(device)
    (images,) = render.render_vis(
        _Plain(target),
        objectives.Objective(lambda layer: -layer("logits").gather(1, wanted).sum()),
        lambda: param.image(size, batch=len(outputs)),
        thresholds=(steps,),
        preprocess=False,
        fixed_image_size=size,
        progress=False,
        show_image=False,
    )
    target.network.cpu()
    return torch.tensor(images).permute(0, 3, 1, 2)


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
