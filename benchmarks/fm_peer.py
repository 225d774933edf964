"""The peer: a factorization machine in a plain PyTorch loop, from CSV until it has a test score.

    python fm_peer.py TRAIN TEST LABEL TARGET LR L2

Every column but the label is a category. The score is AUC for two classes, and else RMSE.
"""

import sys

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional

RANK, BATCH_SIZE, MOST_EPOCHS = 16, 2048, 40


def main(train, test, label, target, lr, l2):
    torch.manual_seed(0)
    both = pd.concat([known := pd.read_csv(train), pd.read_csv(test)])
    y, count = torch.tensor(both.pop(label).to_numpy("f")), len(known)
    X = torch.stack([torch.tensor(pd.factorize(both[name])[0]) for name in both], 1)
    X += (sizes := X.max(0).values + 1).cumsum(0) - sizes
    is_binary = len(y.unique()) == 2
    loss = functional.binary_cross_entropy_with_logits if is_binary else functional.mse_loss
    table = nn.Embedding(int(sizes.sum()), 1 + RANK)
    bias = nn.Parameter(y[:count].mean() * (not is_binary))
    nn.init.normal_(table.weight, std=0.02)
    groups = [{"params": table.parameters(), "weight_decay": float(l2)}, {"params": [bias]}]
    optimizer = torch.optim.Adam(groups, float(lr))

    def outputs(rows):
        sums, squares = (found := table(rows)).sum(1), found[:, :, 1:].square().sum((1, 2))
        return bias + sums[:, 0] + (sums[:, 1:].square().sum(1) - squares) / 2

    for _ in range(MOST_EPOCHS):
        for rows in torch.randperm(count).split(BATCH_SIZE):
            optimizer.zero_grad()
            loss(outputs(X[rows]), y[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            found = outputs(X[count:])
        score = (
            roc_auc_score(y[count:], found) if is_binary else loss(found, y[count:]).sqrt().item()
        )
        print(score)
        if score >= float(target) if is_binary else score <= float(target):
            break


if __name__ == "__main__":
    main(*sys.argv[1:])
