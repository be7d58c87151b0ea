"""A network that trains in seconds, for the demo."""

from torch import nn


def convnet(num_classes: int = 10) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, width in (3, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(64 * 16, num_classes))
