"""Trains on a running master with `croupier.Client`, and predicts with the result.

python examples/client.py 127.0.0.1:50051 credentials
"""

import sys

import numpy as np

import croupier

address, credentials = sys.argv[1:]
X = np.random.default_rng(0).normal(size=(1000, 2))
y = np.where(X[:, 1] > X[:, 0], "above", "below")

with croupier.Client(address, credentials) as client:
    job = client.submit((X, y), epochs=5)
    for update in client.watch(job.name):
        for metrics in update.metrics:
            print("epoch {epoch:.0f}: accuracy {train_accuracy:.3f}".format_map(metrics.values))
    result = client.fetch(job.name)

print("predictions:", *result.model.predict(np.array([[-1.0, 1.0], [1.0, -1.0]])))
