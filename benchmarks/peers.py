"""Runs the peers, each on the very work that Croupier is given."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from croupier.data.rows import Csr
from croupier.defaults import resolve

HERE = Path(__file__).parent


def write_ddp_work(submission, path):
    """The rows as Croupier scales them, and the full batches that its order deals."""
    plan = resolve(submission.spec, submission.train, None)
    signature, rows, order = plan.signature, submission.train.rows, plan.order()
    features = signature.inputs(rows.features)
    if isinstance(features, Csr):
        arrays = {name: getattr(features, name) for name in ("indptr", "indices", "values")}
        arrays["features"] = features.width
    else:
        widths = [features.shape[1], *signature.name.widths, signature.outputs]
        arrays = {"X": features, "widths": widths}
    dealt = [
        [order.rows(epoch, step, shard) for shard in range(plan.spec.shards)]
        for epoch, step in np.ndindex(plan.epochs, plan.rows // plan.geometry.step_rows)
    ]
    targets = signature.targets(rows.labels)
    np.savez(path, y=targets, dealt=dealt, lr=plan.spec.lr, l2=plan.spec.l2, **arrays)
    return path


def ddp(work, steps, sparse_gradient=False):
    """Its steps per second, and the seconds from launch to its first step."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command += [HERE / "ddp_peer.py", work, "--steps", str(steps)]
    command += ["--sparse-gradient"] if sparse_gradient else []
    variables = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    launched = time.time()
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    answer = json.loads(done.stdout)
    return answer["steps_per_s"], answer["first_step_at"] - launched
