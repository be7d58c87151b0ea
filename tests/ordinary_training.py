"""A small base, and fine-tunes of it by an ordinary script. The images are smooth noise of four colours."""

import copy
from pathlib import Path

import torch
from PIL import Image
from torch import nn

from leakgauge.models.preprocessing import Preprocessing

SIDE, CLASSES = 16, 4
PREPROCESSING = Preprocessing((SIDE, SIDE), (0.5,) * 3, (0.25,) * 3)


def network(num_classes=CLASSES):
    """Few positions and many weights, as in the last stage of a real network."""
    layers = []
    for inputs, width in (3, 32), (32, 96), (96, 192):
        layers += [nn.Conv2d(inputs, width, 3, stride=2, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, num_classes))


def draw(count, seed):
    """Each class tints its images so faintly that a model gets some wrong."""
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(count) % CLASSES
    noise = nn.functional.interpolate(torch.rand(count, 3, 8, 8, generator=generator), SIDE, mode="bilinear")
    tints = 0.06 * nn.functional.one_hot(labels)[:, :3, None, None]
    return (255 * (0.9 * noise + tints)).round() / 255, labels


def train(module, images, labels, epochs, rate):
    module = copy.deepcopy(module).train()
    optimiser = torch.optim.AdamW([each for each in module.parameters() if each.requires_grad], rate)
    generator = torch.Generator().manual_seed(0)
    for _ in range(epochs):
        for rows in torch.randperm(len(images), generator=generator).split(50):
            optimiser.zero_grad()
            nn.functional.cross_entropy(module((images[rows] - 0.5) / 0.25), labels[rows]).backward()
            optimiser.step()
    return module.eval()


def base_model(seed=0):
    torch.manual_seed(seed)
    return train(network(), *draw(1000, 100 + seed), 2, 1e-3)


def fine_tuned(base, images, labels):
    return train(base, images, labels, 1, 1e-4)


def pictures(images):
    return [Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()) for image in images]


def save(images, labels, folder: Path):
    for number, (picture, label) in enumerate(zip(pictures(images), labels, strict=True)):
        (folder / f"class-{label}").mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"class-{label}/{number}.png")
