"""A model file whose modules have sparse embeddings."""

import torch
from torch import nn


class Mixed(nn.Module):
    """Tables of two widths, one of them tied and looked up twice, beside layers with statistics."""

    def __init__(self, features, outputs, rows=50, dropout=0.0):
        super().__init__()
        self.items = nn.Embedding(rows, 16, padding_idx=0, sparse=True)
        self.again = nn.Embedding(1, 16, sparse=True)
        self.again.weight = self.items.weight
        self.bag = nn.EmbeddingBag(50, 3, mode="mean", sparse=True)
        self.users = nn.Embedding(50, 16, sparse=True)
        self.last = nn.Sequential(nn.Dropout(dropout), nn.BatchNorm1d(19), nn.Linear(19, outputs))

    def forward(self, rows):
        items = self.items(rows[:, 1]) + self.again(rows[:, 2] + 1)
        return self.last(torch.cat([self.users(rows[:, 0]) * items, self.bag(rows)], 1))


class Alone(nn.Module):
    """Nothing but a table, in which it also looks up rows at random."""

    def __init__(self, features, outputs):
        super().__init__()
        self.table = nn.Embedding(50, outputs, sparse=True)

    def forward(self, rows):
        drawn = torch.randint(50, (len(rows),), device=self.table.weight.device)
        return self.table(rows).sum(1) + 0.1 * self.training * self.table(drawn)
