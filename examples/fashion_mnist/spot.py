"""Trains convnet.py on a cluster whose processes keep dying, as on spot machines, and draws the run.

apt-get install dataset-fashion-mnist
python examples/fashion_mnist/spot.py
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from socket import create_server

from matplotlib.figure import Figure
from run import MODEL_FILE, OPTIONS, process, read

import croupier

# At each share of the job's steps, this process is killed if it runs, and otherwise started.
CHANGES = [(0.05, "worker 2"), (0.25, "worker 1"), (0.3, "worker 3"), (0.5, "master")]
CHANGES += [(0.5, "master"), (0.7, "worker 2"), (0.7, "worker 3"), (0.7, "worker 4")]


def train_with_kills(train, test, epochs, state, stack):
    """Returns the result, the job's step over time, and when each process was started and killed."""
    with create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    master = ["ps", "--listen", address, "--state-dir", state]
    worker = ["worker", "--address", address, "--credentials", state / "credentials"]
    running, times, steps, began = {}, {}, [], time.monotonic()

    def start_or_kill(name):
        times.setdefault(name, []).append(time.monotonic() - began)
        if name in running:
            os.killpg(running[name].pid, signal.SIGKILL)
            running.pop(name).wait()
        else:
            command = master if name == "master" else [*worker, "--models", MODEL_FILE]
            running[name] = stack.enter_context(process(*command))

    start_or_kill("master")
    start_or_kill("worker 1")
    client = stack.enter_context(croupier.Client(address, state / "credentials", wait_s=120))
    # Scoring only a sample of the training rows keeps the pause after each epoch short.
    name = client.submit(train, test, epochs=epochs, eval_rows=2000, **OPTIONS).name
    changes = CHANGES.copy()
    for update in client.watch(name):
        steps.append((time.monotonic() - began, update.job.step))
        while changes and update.job.step >= changes[0][0] * update.job.steps:
            start_or_kill(changes.pop(0)[1])
    client.wait(name)
    return client.fetch(name), steps, times


def draw(steps, times, path):
    figure = Figure((8, 3.6), layout="constrained")
    progress, lives = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    progress.plot(*zip(*steps, strict=True), color="#0072B2")
    for row, moments in enumerate(times.values()):
        starts, kills = moments[::2], moments[1::2]
        ends = [*kills, steps[-1][0]][: len(starts)]
        lives.hlines([row] * len(starts), starts, ends, color="#9ec9e2", linewidth=7)
        lives.plot(kills, [row] * len(kills), "x", color="#D55E00", markeredgewidth=2)
        for moment in kills:
            progress.axvline(moment, color="#D55E00", linestyle=":", linewidth=1)
    progress.set(ylabel="Steps taken")
    lives.set(yticks=range(len(times)), yticklabels=list(times), ylim=(len(times) - 0.4, -0.6))
    lives.set(xlabel="Seconds. Each × is a kill -9.", xlim=0)
    for axes in progress, lives:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--rows", type=int, help="use only so many images, for a quick check")
    parser.add_argument("--picture", type=Path, default="spot.svg")
    arguments = parser.parse_args()
    if not (arguments.data / "train-images-idx3-ubyte.gz").is_file():
        parser.error(f"{arguments.data} lacks Fashion-MNIST. Install dataset-fashion-mnist")
    train, test = (read(arguments.data, part, arguments.rows) for part in ("train", "t10k"))
    with tempfile.TemporaryDirectory() as state, ExitStack() as stack:
        result, steps, times = train_with_kills(train, test, arguments.epochs, Path(state), stack)
    draw(steps, times, arguments.picture)
    options = OPTIONS | {"model": f"{MODEL_FILE}:network", "epochs": arguments.epochs}
    alone = croupier.train(train, test, workers=0, progress=False, **options)
    for name, each in ("With kills", result), ("In one process", alone):
        accuracy = each.summary["test_accuracy"]
        print(f"{name}: test accuracy {accuracy:.2%}, weights {each.weights_sha256}")
    if result.weights_sha256 != alone.weights_sha256:
        sys.exit("The two models differ.")
    print(f"The two models are the same, bit for bit. The run is drawn in {arguments.picture}.")


if __name__ == "__main__":
    main()
