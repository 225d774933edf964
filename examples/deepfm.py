"""DeepFM (Guo et al. 2017) on a raw table. A step moves only the rows of its embeddings that the batch uses.

    croupier train events.csv --label used --holdout 0.1 --categorical user,item \
        --model examples/deepfm.py:DeepFM --optimizer lazy-adagrad:1e-6 --lr 0.1 --l2 1e-4 \
        --shards 2 --batch-size 512 --epochs 8
"""

import torch
from torch import nn


class DeepFM(nn.Module):
    def __init__(self, categories, numbers, outputs, rank=16, width=64, gain=3.0):
        """`categories` has each categorical column's size, and `numbers` counts the other columns."""
        super().__init__()
        self.register_buffer("starts", torch.tensor([0, *categories]).cumsum(0)[:-1])
        self.weights = nn.EmbeddingBag(sum(categories), outputs, mode="sum", sparse=True)
        self.factors = nn.Embedding(sum(categories), outputs * rank, sparse=True)
        nn.init.zeros_(self.weights.weight)
        nn.init.normal_(self.factors.weight, std=0.01)
        # The network wants a stronger L2 penalty than the pairs do, so those are scaled up.
        self.outputs, self.gain = outputs, gain
        self.deep = nn.Sequential(
            nn.Linear(len(categories) * outputs * rank + numbers, width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Dropout(0.2),
            nn.Linear(width, width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Linear(width, outputs),
        )

    def forward(self, categories, numbers):
        """`categories` is int64 and `numbers` float32, each with a line for every row."""
        rows = categories + self.starts
        factors = self.factors(rows)
        products = (factors.sum(1).square() - factors.square().sum(1)) / 2
        pairs = products.unflatten(1, (self.outputs, -1)).sum(2)
        deep = self.deep(torch.cat([factors.flatten(1), numbers], 1))
        return self.weights(rows) + self.gain * pairs + deep
