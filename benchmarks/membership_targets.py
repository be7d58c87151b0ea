"""Classifiers for the membership benchmark, trained as an ordinary script would train them.

Nothing here uses leakgauge. The attacks were tuned on the `TUNING` targets, so only `REPORTED` are quoted.
"""

import random
from dataclasses import dataclass, replace
from pathlib import Path

import peft
import timm
import torch
from PIL import Image
from torch import nn
from torchvision.transforms import v2

BATCH = 64
HELD_OUT = 500
RESNET, VIT = "resnet18.a1_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k"


@dataclass(frozen=True)
class Recipe:
    network: str
    data: str
    size: int
    learning_rate: float
    epochs: int
    trained: str = "whole"  # or lora, head, scratch
    optimiser: str = "adamw"
    smallest_crop: float = 0.5  # as a share of the area; 1 turns crops and flips off
    members: int = 2000
    seed: int = 0


TUNING = {
    "resnet-tuning": Recipe(RESNET, "stl10", 96, 3e-4, 3),
    "vit-tuning": Recipe(VIT, "stl10", 96, 1e-4, 3),
    "lora-tuning": Recipe(VIT, "cifar10", 64, 1e-3, 3, "lora", smallest_crop=0.7),
    "head-tuning": Recipe(RESNET, "cifar10", 64, 3e-3, 5, "head"),
    "scratch-tuning": Recipe("resnet18", "cifar10", 32, 1e-3, 5, "scratch", smallest_crop=0.7),
}
REPORTED = {
    "resnet": replace(TUNING["resnet-tuning"], seed=1),
    "vit": replace(TUNING["vit-tuning"], seed=1),
    "efficientnet": Recipe("efficientnet_b0.ra_in1k", "cifar10", 64, 1e-2, 2, optimiser="sgd", seed=1),
    "convnext": Recipe("convnext_atto.d2_in1k", "stl10", 96, 1e-4, 1, smallest_crop=1, seed=1),
    "lora": Recipe("deit_tiny_patch16_224.fb_in1k", "stl10", 96, 2e-3, 2, "lora", seed=1),
    "head": Recipe("resnet18.tv_in1k", "stl10", 96, 1e-2, 10, "head", "sgd", smallest_crop=1, seed=1),
    "scratch": Recipe("resnet18", "stl10", 32, 2e-2, 6, "scratch", "sgd", smallest_crop=0.7, seed=1),
}


def split(recipe: Recipe, data: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """The training images, the held-out ones, and the rest. Each is named <class>/<file>."""
    files = sorted((data / recipe.data).glob("*/*/*"))
    random.Random(recipe.seed).shuffle(files)
    end = recipe.members + HELD_OUT
    return files[: recipe.members], files[recipe.members : end], files[end:]


def labels_of(files: list[Path]) -> torch.Tensor:
    classes = sorted(folder.name for folder in files[0].parent.parent.iterdir())
    return torch.tensor([classes.index(file.parent.name) for file in files])


def normalisation(recipe: Recipe) -> tuple[tuple[float, ...], tuple[float, ...]]:
    settings = timm.models.get_pretrained_cfg(recipe.network)
    return settings.mean, settings.std


def build(recipe: Recipe, classes: int) -> nn.Module:
    size = {"img_size": recipe.size} if "patch16" in recipe.network else {}
    model = timm.create_model(recipe.network, recipe.trained != "scratch", num_classes=classes, **size)
    if recipe.trained == "head":
        model.requires_grad_(False).get_classifier().requires_grad_(True)
    if recipe.trained == "lora":
        settings = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["qkv"], modules_to_save=["head"])
        return peft.get_peft_model(model, settings)
    return model


def train(recipe: Recipe, files: list[Path], seed: int) -> nn.Module:
    torch.manual_seed(seed)
    labels, images = labels_of(files), [Image.open(file).convert("RGB") for file in files]
    model = build(recipe, int(labels.max()) + 1).to(memory_format=torch.channels_last)
    steps = [v2.Resize((recipe.size, recipe.size))]
    if recipe.smallest_crop < 1:
        steps = [v2.RandomResizedCrop(recipe.size, (recipe.smallest_crop, 1)), v2.RandomHorizontalFlip()]
    view, normalise = v2.Compose([*steps, v2.PILToTensor()]), v2.Normalize(*normalisation(recipe))
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if recipe.optimiser == "sgd":
        optimiser = torch.optim.SGD(weights, recipe.learning_rate, momentum=0.9, weight_decay=1e-4)
    else:
        optimiser = torch.optim.AdamW(weights, recipe.learning_rate, foreach=True)
    model.train(recipe.trained != "head")
    for _ in range(recipe.epochs):
        for rows in torch.randperm(len(files)).tensor_split(len(files) // BATCH):
            pixels = normalise(torch.stack([view(images[row]) for row in rows]) / 255)
            with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
                loss = nn.functional.cross_entropy(model(pixels), labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    if recipe.trained == "lora":
        model = model.merge_and_unload()
    return model.to(memory_format=torch.contiguous_format).eval()
