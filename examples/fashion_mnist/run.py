"""Trains convnet.py on Fashion-MNIST twice, kills a worker during the second run, and compares.

apt-get install dataset-fashion-mnist
python examples/fashion_mnist/run.py
"""

import argparse
import gzip
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from socket import create_server

import numpy as np

import croupier

MODEL_FILE = Path(__file__).with_name("convnet.py")
# BatchNorm follows the first layer, and scaling each pixel by itself would distort the images.
OPTIONS = {"model": "torch:convnet.network", "scale": "none", "shards": 4, "batch_size": 32}
OPTIONS |= {"optimizer": "adamw", "lr": 0.003}


def read(folder, part, rows=None):
    """Images of n × 1 × 28 × 28 bytes, and their labels."""
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    images = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 1, 28, 28)
    return images[:rows], np.frombuffer(labels, np.uint8, offset=8)[:rows]


@contextmanager
def process(module, *arguments):
    command = [sys.executable, "-P", "-m", module, *map(str, arguments), "--log-level", "warning"]
    with subprocess.Popen(command, start_new_session=True) as started:
        try:
            yield started
        finally:
            started.terminate()


@contextmanager
def cluster():
    """A master and two workers that have the model file. Gives a client, and the workers by name."""
    with create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ExitStack() as stack:
        state = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(process("ps", "--listen", address, "--state-dir", state))
        options = ["--address", address, "--credentials", state / "credentials"]
        options += ["--models", MODEL_FILE]
        workers = {
            name: stack.enter_context(process("worker", *options, "--name", name))
            for name in ("first", "second")
        }
        client = stack.enter_context(croupier.Client(address, state / "credentials", wait_s=120))
        yield client, workers


def kill_a_worker(client, workers, name):
    """Waits until a third of the job is done, and then kills a worker that holds shards."""
    while (job := client.job(name)).state in (job.WAITING, job.RUNNING):
        for worker in client.workers() if job.step > job.steps // 3 else ():
            if any(holding.shards for holding in worker.holdings):
                os.killpg(workers[worker.name].pid, signal.SIGKILL)
                if (step := client.job(name).step) < job.steps:
                    print(f"Killed the worker {worker.name!r} at step {step} of {job.steps}.")
                    return
        time.sleep(0.05)
    sys.exit(f"The job ended before a worker could be killed. {job.reason}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--rows", type=int, help="use only so many images, for a quick check")
    parser.add_argument("--out", type=Path, help="save the model here")
    arguments = parser.parse_args()
    if not (arguments.data / "train-images-idx3-ubyte.gz").is_file():
        parser.error(f"{arguments.data} lacks Fashion-MNIST. Install dataset-fashion-mnist")
    train, test = (read(arguments.data, part, arguments.rows) for part in ("train", "t10k"))
    results = []
    with cluster() as (client, workers):
        for name in ("undisturbed", "disturbed"):
            client.submit(train, test, name=name, epochs=arguments.epochs, **OPTIONS)
            if name == "disturbed":
                kill_a_worker(client, workers, name)
            client.wait(name)
            results.append(result := client.fetch(name))
            accuracy = result.summary["test_accuracy"]
            print(f"{name}: test accuracy {accuracy:.2%}, weights {result.weights_sha256}")
    if arguments.out:
        results[0].save(arguments.out)
    if results[0].weights_sha256 != results[1].weights_sha256:
        sys.exit("The two models differ.")
    print("The two models are the same, bit for bit.")


if __name__ == "__main__":
    main()
