"""Runs the peers, each on the very work that Croupier is given."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import links
from croupier.data.rows import Csr
from croupier.job.defaults import resolve
from croupier.models.base import ModelSetup
from tests.support import free_port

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
        model = plan.model(ModelSetup())
        arrays = {"X": features, "widths": widths} | model.blocks.unpack(model.initial())
    dealt = [
        [order.rows(epoch, step, shard) for shard in range(plan.spec.shards)]
        for epoch, step in np.ndindex(plan.epochs, plan.rows // plan.geometry.step_rows)
    ]
    targets = signature.targets(rows.labels)
    step_sizes = [plan.step_size(k + 1) for k in range(len(dealt))]
    np.savez(path, y=targets, dealt=dealt, step_sizes=step_sizes, l2=plan.spec.l2, **arrays)
    return path


def torchrun(script, *arguments):
    """The answer of the script, with two ranks on this machine."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*command, script, *map(str, arguments)], env=variables, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def ddp(work, steps, sparse_gradient=False):
    """Its steps per second, and the seconds from launch to its first step."""
    launched, options = time.time(), ["--sparse-gradient"] * sparse_gradient
    answer = torchrun(HERE / "ddp_peer.py", work, "--steps", steps, *options)
    return answer["steps_per_s"], answer["first_step_at"] - launched


def ddp_between(hosts, work, *options, script=HERE / "ddp_peer.py"):
    """The answer of the script, with a rank on each of these `links.Host`s."""
    variables = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": links.DEVICE}
    variables |= {
        "TORCH_CPP_LOG_LEVEL": "ERROR",
        "MASTER_ADDR": hosts[0].address,
        "MASTER_PORT": str(free_port()),
    }
    command = [sys.executable, script, work, *map(str, options)]
    ranks = [
        subprocess.Popen(
            [*host.prefix, *command],
            env=variables | {"RANK": str(rank), "WORLD_SIZE": str(len(hosts))},
            stdout=subprocess.PIPE,
        )
        for rank, host in enumerate(hosts)
    ]
    answers = [rank.communicate()[0] for rank in ranks]
    return json.loads(answers[0])


def empty_round(folder, submission, rounds):
    """Rounds per second, with messages of the mean size of this job's pulls and pushes."""
    plan = resolve(submission.spec, submission.train, None)
    order, features = plan.order(), submission.train.rows.features
    touched = np.mean([len(set(features[order.rows(0, step, 0)].indices)) for step in range(200)])
    sizes = str(int(8 * touched) + 32), str(int(12 * touched) + 48)
    command = [sys.executable, HERE / "empty_round.py", f"unix:{folder}/empty", str(rounds), *sizes]
    return float(subprocess.check_output(command))


def sgd_classifier(submission):
    """Rows per second of scikit-learn's logistic SGD."""
    from sklearn.linear_model import SGDClassifier

    rows, epochs = submission.train.rows, submission.spec.epochs
    matrix = rows.features.to_scipy().copy()
    matrix.indptr, matrix.indices = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
    peer = SGDClassifier("log_loss", alpha=1 / len(rows), max_iter=epochs, tol=None)
    began = time.perf_counter()
    peer.fit(matrix, rows.labels)
    return epochs * len(rows) / (time.perf_counter() - began)


def vowpal_wabbit(*arguments, loss="logistic"):
    """The seconds that it ran, less its start-up, and its mean loss."""
    script = (
        "import sys, time, vowpalwabbit\n"
        "began = time.perf_counter()\n"
        "vowpalwabbit.Workspace(arg_list=sys.argv[1:]).finish()\n"
        "print(time.perf_counter() - began)"
    )
    command = [sys.executable, "-c", script, "--loss_function", loss, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1]), float(
        re.search(r"average loss = (\S+)", done.stderr + done.stdout)[1]
    )
