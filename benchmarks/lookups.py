"""A module that is nearly all table, for Croupier and for DDP with sparse gradients.

Under torchrun it is the peer: `lookups.py WORK.npz ROWS BATCH_SIZE LR`. Its batches are built before the
clock starts, which Croupier's are not.
"""

import json
import os
import sys
import time

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

WIDTH = 16


def make(features, outputs, rows=10_000):
    table = nn.Embedding(rows, WIDTH, sparse=True)
    return nn.Sequential(
        table, nn.Flatten(), nn.Linear(features * WIDTH, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


def main(work, rows, batch_size, lr):
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    data, own = np.load(work), slice(dist.get_rank(), None, dist.get_world_size())
    X, y = (torch.from_numpy(data[name][own].copy()).split(int(batch_size)) for name in "Xy")
    model = nn.parallel.DistributedDataParallel(make(X[0].shape[1], 2, int(rows)))
    optimizer, took_s = torch.optim.Adagrad(model.parameters(), float(lr)), []
    for inputs, targets in zip(X, y, strict=True):
        began = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
        took_s.append(time.perf_counter() - began)
    if dist.get_rank() == 0:
        timed = took_s[len(took_s) // 10 :]
        print(json.dumps({"steps_per_s": len(timed) / sum(timed)}), flush=True)
    dist.barrier()
    os._exit(0)  # gloo's threads sometimes abort an ordinary exit


if __name__ == "__main__":
    main(*sys.argv[1:])
