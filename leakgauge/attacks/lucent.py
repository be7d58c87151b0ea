"""Feature visualisation by the lucent library itself: its image, transforms and optimiser, in batches."""

import copy
import sys
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.attacks.request import Request
from leakgauge.models.accelerate import images_at_once
from leakgauge.models.batching import in_batches
from leakgauge.models.network import Network
from leakgauge.models.target import Target

BATCH_FACTOR = 8  # lucent gains from batches this many times larger than those of our own loop


def import_lucent() -> ModuleType:
    """lucent pins an old kornia, whose `jit` package calls TorchScript on import. Torch no longer has
    TorchScript, and lucent never uses that package, so an empty one takes its place."""
    sys.modules.setdefault("kornia.jit", ModuleType("kornia.jit"))
    import lucent.optvis.render

    return lucent.optvis


class _TargetFault(Exception):
    """Carries a RuntimeError past lucent."""


class _Hookable(nn.Module):
    """Shows lucent one layer, the logits. It would hook every other, and swallow the target's errors."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.run, self.logits, self.calls = network.forward, nn.Identity(), 0

    def forward(self, images: Tensor) -> Tensor:
        self.calls += 1
        try:
            return self.logits(self.run(images))
        except RuntimeError as error:
            raise _TargetFault(error) from None


def invert(target: Target, request: Request) -> Tensor:
    network = copy.deepcopy(target.network).to(request.device)
    outputs = torch.tensor(request.outputs)
    size = BATCH_FACTOR * images_at_once(network, target, request.device)
    state = np.random.get_state()
    np.random.seed(request.seed)  # its transforms draw from NumPy's global generator
    try:
        parts = in_batches(
            len(outputs), size, "Inverting", lambda at: _render(network, target, outputs[at], request)
        )
        return torch.cat(parts)
    finally:
        np.random.set_state(state)


@torch.enable_grad()
def _render(network: Network, target: Target, outputs: Tensor, request: Request) -> Tensor:
    optvis = import_lucent()
    objectives, param, render, transform = optvis.objectives, optvis.param, optvis.render, optvis.transform

    hookable = _Hookable(network.to(transform.device))  # lucent takes the first GPU wherever there is one
    height, width = size = target.preprocessing.size
    wanted = outputs.to(transform.device)[:, None]
    try:
        (images,) = render.render_vis(
            hookable,
            objectives.Objective(lambda layer: -layer("logits").gather(1, wanted).sum()),
            lambda: param.image(width + width % 2, height, batch=len(outputs)),  # an odd width would fail
            thresholds=(request.steps,),
            preprocess=False,
            fixed_image_size=size,
            progress=False,
            show_image=False,
        )
    except _TargetFault as fault:
        raise fault.args[0] from None
    if hookable.calls < request.steps:  # it swallows Ctrl-C, and returns what it has
        raise KeyboardInterrupt
    return torch.tensor(images).permute(0, 3, 1, 2)[..., :width]
