"""The paper's network as a PyTorch module."""

from torch import nn


def make(features, outputs):
    return nn.Sequential(
        nn.Linear(features, 64), nn.ReLU(),
        nn.Linear(64, 32), nn.ReLU(),
        nn.Linear(32, 16), nn.ReLU(),
        nn.Linear(16, outputs),
    )  # fmt: skip
