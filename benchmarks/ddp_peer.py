"""The peer: PyTorch DistributedDataParallel on gloo, one thread a rank. Run it under torchrun.

It trains on the same rows in the same batches as Croupier, with the same update. Its batches are
built before the clock starts, which Croupier's are not.
"""

import argparse
import json
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel


class SparseLogistic(nn.Module):
    def __init__(self, features, sparse_gradient):
        super().__init__()
        # The last row is the intercept, so that a step is one all-reduce.
        self.table = nn.EmbeddingBag(features + 1, 1, mode="sum", sparse=sparse_gradient)
        nn.init.zeros_(self.table.weight)

    def forward(self, indices, offsets, values):
        return self.table(indices, offsets, per_sample_weights=values)[:, 0]


def network(widths):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def sparse_batches(data, dealt):
    indptr, indices, values, labels = (data[name] for name in ("indptr", "indices", "values", "y"))
    for rows in dealt:
        spans = [slice(indptr[row], indptr[row + 1]) for row in rows]
        columns = [np.append(indices[span], data["features"]) for span in spans]
        offsets = np.cumsum([0, *map(len, columns[:-1])])
        entries = np.concatenate([np.append(values[span], 1) for span in spans]).astype("f")
        inputs = np.concatenate(columns).astype(np.int64), offsets, entries
        yield tuple(map(torch.from_numpy, inputs)), torch.from_numpy(labels[rows].astype("f"))


def dense_batches(data, dealt):
    X, y = torch.from_numpy(data["X"]), torch.from_numpy(data["y"])
    for rows in dealt:
        rows = torch.from_numpy(rows.astype(np.int64))
        yield (X[rows],), y[rows]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("work", type=Path, help="an .npz of scaled rows and of each step's rows")
    parser.add_argument("--sparse-gradient", action="store_true")
    parser.add_argument("--steps", type=int, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    data = dict(np.load(arguments.work))
    dealt = data["dealt"][: arguments.steps, dist.get_rank()]
    if "X" in data:
        model, loss = network(data["widths"].tolist()), functional.cross_entropy
        batches = list(dense_batches(data, dealt))
    else:
        model = SparseLogistic(int(data["features"]), arguments.sparse_gradient)
        loss, batches = (
            functional.binary_cross_entropy_with_logits,
            list(sparse_batches(data, dealt)),
        )
    model = DistributedDataParallel(model, gradient_as_bucket_view=not arguments.sparse_gradient)
    # PyTorch has no weight decay for sparse gradients, so that set-up is spared the work.
    decay = 0 if arguments.sparse_gradient else float(data["l2"])
    optimizer = torch.optim.SGD(model.parameters(), float(data["lr"]), weight_decay=decay)
    times = []
    for inputs, targets in batches:
        optimizer.zero_grad()
        loss(model(*inputs), targets).backward()
        optimizer.step()
        times.append(time.time())
    if dist.get_rank() == 0:
        timed = times[len(times) // 10 :]  # after its buckets have settled
        speed = (len(timed) - 1) / max(timed[-1] - timed[0], 1e-9)
        print(json.dumps({"steps_per_s": speed, "first_step_at": times[0]}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
