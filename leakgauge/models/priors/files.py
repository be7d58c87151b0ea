"""Makes a generator from its weights alone: their names and shapes give the layers."""

import re

import torch
from torch import Tensor, nn

from leakgauge.errors import InputError, first_few
from leakgauge.models.checkpoints.state_dicts import Weights, load_strictly, under_prefix
from leakgauge.models.priors.networks import Critic, Gan, Generator

# The layers of Dosovitskiy and Brox's (2016) ImageNet generators, from the code to the image.
DEEPSIM_LAYERS = ["defc7", "defc6", "defc5", "Rconv6", "Rconv7", "Rconv8"]
DEEPSIM_LAYERS += ["deconv5", "conv5_1", "deconv4", "conv4_1", "deconv3", "conv3_1"]
DEEPSIM_LAYERS += ["deconv2", "deconv1", "deconv0"]
DEEPSIM_MEAN = (123.0, 117.0, 104.0)


class DeePSiM(nn.Module):
    """Draws 256 px images from a CaffeNet layer's activations: fc6, fc7, fc8 or pool5."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        for name in (name for name in DEEPSIM_LAYERS if f"{name}.weight" in weights):
            first, second, *kernel = weights[f"{name}.weight"].shape
            if name.startswith("defc"):
                self.add_module(name, nn.Linear(second, first))
            elif name.startswith("Rconv"):
                self.add_module(name, nn.Conv2d(second, first, 3, padding=0 if name == "Rconv8" else 1))
            else:
                self.add_module(name, nn.ConvTranspose2d(first, second, kernel[0], kernel[0] - 2, 1))
        self.latents = weights["defc7.weight"].shape[1] if "defc7.weight" in weights else 256 * 6 * 6

    def forward(self, latents: Tensor) -> Tensor:
        values = latents
        for name, layer in self.named_children():
            if values.ndim == 2 and not isinstance(layer, nn.Linear):
                values = values.unflatten(1, (256, 6, 6) if name == "Rconv6" else (256, 4, 4))
            values = layer(values) if name == "deconv0" else nn.functional.leaky_relu(layer(values), 0.3)
        rgb = values.float().flip(1) + values.new_tensor(DEEPSIM_MEAN, dtype=torch.float32).view(3, 1, 1)
        return (rgb / 255).clamp(0, 1)


def gan_from(weights: Weights, name: str) -> Gan:
    """Takes leakgauge's own priors, plain DCGAN generators, and lucent's `upconvGAN_*.pt`."""
    try:
        gan = _build({key.removeprefix("module."): value.float() for key, value in weights.items()}, name)
        with torch.no_grad():
            images = gan.generator(torch.zeros(1, gan.latents))
    except InputError:
        raise
    except (IndexError, KeyError, RuntimeError, ValueError) as error:
        keys = first_few(list(weights), 3)
        raise InputError(f"--prior {name} is no DCGAN or DeePSiM generator: it has {keys}.") from error
    if not images.isfinite().all():
        raise InputError(f"--prior {name} draws NaN values.")
    return gan


def _build(weights: Weights, name: str) -> Gan:
    def loaded(module: nn.Module, own: Weights) -> nn.Module:
        load_strictly(module, own, f"--prior {name}", f"a {type(module).__name__}", "")
        return module.eval().requires_grad_(False)

    if any("deconv0" in key for key in weights):
        own = {re.sub(r"^G\.|(?<=\.)1\.", "", key): value for key, value in weights.items()}
        deepsim = DeePSiM(own)
        return Gan(loaded(deepsim, own), deepsim.latents)
    own = {
        re.sub(r"^(generator\.)?([a-z_]+\.)?", "main.", key): value
        for key, value in weights.items()
        if not key.startswith("critic.")
    }
    kernels = [own[f"main.{3 * n}.weight"] for n in range(sum(value.ndim == 4 for value in own.values()))]
    channels = [len(kernels[0]), *(kernel.shape[1] for kernel in kernels)]
    generator, critic = loaded(Generator(channels), own), under_prefix(weights, "critic.")
    return Gan(generator, channels[0], loaded(Critic(channels[:0:-1]), critic) if critic else None)
