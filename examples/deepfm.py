"""DeepFM (Guo et al. 2017) on any table. A step moves only the rows of its embeddings that the batch uses.

    croupier train events.csv --label clicked --holdout 0.1 --model examples/deepfm.py:DeepFM \
        --batch-size 512 --shards 2 --epochs 12 --lr 0.005
"""

import torch
from torch import nn


class DeepFM(nn.Module):
    def __init__(self, categories, numbers, outputs, rank=16, width=256, dropout=0.2):
        """`categories` has each categorical column's size, and `numbers` counts the other columns."""
        super().__init__()
        self.register_buffer("starts", torch.tensor([0, *categories]).cumsum(0)[:-1])
        self.weights = nn.EmbeddingBag(sum(categories), outputs, mode="sum", sparse=True)
        self.factors = nn.Embedding(sum(categories), rank, sparse=True)
        nn.init.zeros_(self.weights.weight)
        nn.init.normal_(self.factors.weight, std=0.01)
        self.pairs = nn.Linear(rank, outputs, bias=False)
        self.deep = nn.Sequential(
            nn.Linear(len(categories) * rank + numbers, width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, outputs),
        )

    def forward(self, categories, numbers):
        """`categories` is int64 and `numbers` float32, each with a line for every row."""
        rows = categories + self.starts
        factors = self.factors(rows)
        pairs = (factors.sum(1).square() - factors.square().sum(1)) / 2
        deep = self.deep(torch.cat([factors.flatten(1), numbers], 1))
        return self.weights(rows) + self.pairs(pairs) + deep
