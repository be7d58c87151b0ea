"""Trains a DCGAN or a WGAN-GP (Gulrajani et al. 2017) on unlabelled images.

An attacker has few images and an audit little time. So the critic sees augmented images (Zhao et al.
2020), and the generator that is kept is a running average.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from leakgauge.data.images import Pictures
from leakgauge.digests import seed_of
from leakgauge.errors import InputError
from leakgauge.models.batching import HalvingBatch
from leakgauge.models.checkpoints.state_dicts import Weights
from leakgauge.models.device import mixed_precision, seeded
from leakgauge.models.preprocessing import Preprocessing
from leakgauge.models.priors.networks import LATENTS, new_gan
from leakgauge.models.training.loop import image_reader, restore, snapshot
from leakgauge.progress import track

BATCH = 32
STEPS_IN_A_STAGE = 250  # the most that a fault can cost
AVERAGE = 0.99  # the decay of the generator's running average
PENALTY = 10  # the weight of WGAN-GP's gradient penalty


def _logistic(critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    on_real, on_fake = critic(torch.cat([real, fake])).chunk(2)
    return (F.softplus(-on_real) + F.softplus(on_fake)).mean()


def _wasserstein(critic: nn.Module, real: Tensor, fake: Tensor) -> Tensor:
    on_real, on_fake = critic(torch.cat([real, fake])).chunk(2)
    between = real.lerp(fake, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    norm = slope.flatten(1).norm(dim=1) / 2  # for pixels from -1 to 1
    return (on_fake - on_real + PENALTY * (norm - 1).square() + 1e-3 * on_real.square()).mean()


class GanKind(NamedTuple):
    critic_loss: Callable[[nn.Module, Tensor, Tensor], Tensor]
    generator_loss: Callable[[Tensor], Tensor]  # from the critic's scores
    rates: tuple[float, float]  # the generator's and the critic's
    betas: tuple[float, float]
    critic_steps: int  # for each of the generator's


KINDS = {
    "dcgan": GanKind(_logistic, lambda scores: F.softplus(-scores).mean(), (5e-4, 1e-3), (0.5, 0.99), 1),
    "wgan-gp": GanKind(_wasserstein, lambda scores: -scores.mean(), (4e-4, 4e-4), (0.0, 0.9), 3),
}


@dataclass(frozen=True)
class GanRecipe:
    kind: str
    side: int
    steps: int
    flip: bool = True
    seed: int = 0


def fit_gan(
    pictures: Pictures,
    recipe: GanRecipe,
    device: torch.device,
    progress: Weights | None = None,
    save: Callable[[Weights], object] = lambda _: None,
) -> Weights:
    """Trains a GAN and returns its weights. `save` gets the `progress` from which a later call resumes."""
    with seeded(recipe.seed):
        kept = new_gan(recipe.side).to(device)
    generator, critic = copy.deepcopy(kept["generator"]), kept["critic"]
    state = nn.ModuleList([generator, kept])
    kind = KINDS[recipe.kind]
    of_generator, of_critic = list(generator.parameters()), list(critic.parameters())
    groups = [{"params": of_generator, "lr": kind.rates[0]}, {"params": of_critic, "lr": kind.rates[1]}]
    optimiser = torch.optim.Adam(groups, betas=kind.betas, fused=True)
    done = restore(state, optimiser, progress) if progress else 0
    read = image_reader(pictures, Preprocessing((recipe.side, recipe.side)), device)

    def learn(parameters: list[nn.Parameter], loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward(inputs=parameters)
        optimiser.step()

    def take_step(batch: int) -> Tensor:
        for turn in reversed(range(kind.critic_steps)):
            real = read(torch.randint(len(pictures), (batch,)))
            if recipe.flip:
                real[::2] = real[::2].flip(3)
            with mixed_precision(device), torch.set_grad_enabled(turn == 0):
                fake = _augmented(generator(torch.randn(batch, LATENTS, device=device)))
            with mixed_precision(device):
                loss = kind.critic_loss(critic, _augmented(real), fake.detach())
            learn(of_critic, loss)
        with mixed_precision(device):
            loss = kind.generator_loss(critic(fake))
        learn(of_generator, loss)
        return loss

    halving = HalvingBatch(BATCH)
    for stage in track(range(done, math.ceil(recipe.steps / STEPS_IN_A_STAGE)), "Training the prior"):
        with seeded(seed_of(recipe.seed, stage), device):
            for step in range(stage * STEPS_IN_A_STAGE, min((stage + 1) * STEPS_IN_A_STAGE, recipe.steps)):
                loss = halving(take_step)
                average = torch.optim.swa_utils.get_ema_multi_avg_fn(min(AVERAGE, step / (step + 10)))
                average(list(kept["generator"].parameters()), of_generator, None)
        if not loss.isfinite():
            raise InputError(f"The {recipe.kind} prior diverged. Try another --seed or --prior.")
        save(snapshot(state, optimiser, stage + 1))
    with seeded(recipe.seed, device):
        latents = torch.randn(2048, LATENTS, device=device)
        HalvingBatch(128)(
            lambda size: torch.optim.swa_utils.update_bn(latents.split(size), kept["generator"])
        )
    return {name: value.cpu() for name, value in kept.state_dict().items()}


def _augmented(images: Tensor) -> Tensor:
    """Changes brightness and contrast and shifts the images at random, in ways that pass gradients."""
    brightness, contrast = torch.rand(2, len(images), 1, 1, 1, device=images.device) - 0.5
    mean, reach = images.mean((1, 2, 3), keepdim=True), images.shape[3] // 8
    jittered = mean + (images - mean) * (1 + contrast / 2) + brightness / 4
    shifts = torch.randint(-reach, reach + 1, (4, 2)).tolist()
    quarters = zip(jittered.tensor_split(4), shifts, strict=True)
    return torch.cat([F.pad(part, (x, -x, y, -y), value=0.5) for part, (x, y) in quarters])
