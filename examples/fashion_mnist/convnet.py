"""A small convolutional network, for --model convnet.py:network. It is plain PyTorch."""

import torch
from torch import nn


def block(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


def network(features, outputs):
    return nn.Sequential(
        block(1, 16),
        block(16, 32),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(32 * features // 16, 128),
        nn.ReLU(),
        nn.Linear(128, outputs),
    )


def transform(images):
    """Mirrors one image in ten. Croupier seeds the generator by step and shard."""
    mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.1
    return torch.where(mirrored, images.flip(-1), images)
