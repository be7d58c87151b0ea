"""VGG16 for 32 px images: its convolutions with batch norm, under a head of 512 units for 4,096."""

import torchvision
from torch import nn


def vgg16(num_classes: int = 10) -> nn.Module:
    features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"], batch_norm=True)
    head = [nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, num_classes)]
    return nn.Sequential(features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)
