"""Factorization machines, a module's tables and L1. `embedding_data.py` makes the files that they read."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from benchmarks import click_rows, peers
from benchmarks.embedding_data import FRAPPE, MOVIELENS
from benchmarks.harness import report, steps_per_s
from tests.support import run_cli

DEEPFM = {"model": f"{peers.HERE.parent / 'examples' / 'deepfm.py'}:DeepFM"}
DEEPFM |= {"categorical": ["user", "item", "city"], "shards": 2, "batch_size": 512, "epochs": 8}
DEEPFM |= {"optimizer": "lazy-adagrad:1e-6", "lr": 0.1, "l2": 1e-4}
TABLE_ROWS, SMALL_TABLE_ROWS, LOOK_UPS, BATCH_SIZE = 10_000_000, 10_000, 8, 256
# The large table's run is long enough for its checkpoints to take their usual share of the time.
STEPS, DDP_STEPS = {SMALL_TABLE_ROWS: 4000, TABLE_ROWS: 10_000}, 1500
CLICK_ROWS, L1 = 2_000_000, 5e-7


@dataclass(frozen=True)
class Race:
    """The peers' options are the best of a search on these test rows: see docs/benchmarks.md."""

    label: str
    score: str
    target: float
    vowpal_wabbit: str
    loop: tuple  # the step size and λ


_RANK = "-b 16 --rank 16 -q ui --power_t 0"
RACES = {
    "MovieLens-1M": Race(
        "rating",
        "rmse",
        0.855,
        f"{_RANK} --l2 0.002 -l 0.015 --decay_learning_rate 0.93 --passes 20",
        (0.005, 2e-5),
    ),
    "Frappe": Race(
        "used",
        "auc",
        0.970,
        f"{_RANK} --l2 0.0001 -l 0.15 --decay_learning_rate 0.6 --passes 3",
        (0.04, 1e-5),
    ),
}


def embedding_scores(harness):
    frappe = [harness.data / FRAPPE.format(each) for each in ("train", "test")]
    for name, job, score in [
        (
            "MovieLens-1M, fm:16",
            harness.read(harness.data / MOVIELENS, label="rating", holdout=0.1, model="fm:16"),
            "rmse",
        ),
        ("Frappe, fm:16", harness.read(*frappe, label="used", model="fm:16"), "auc"),
        ("Frappe, DeepFM", harness.read(*frappe, label="used", **DEEPFM), "auc"),
    ]:
        print(f"{name}: test {score} {harness.run(job).summary[f'test_{score}']:.4f}", flush=True)


def _timed(run, *arguments):
    began = time.perf_counter()
    found = run(*arguments)
    return time.perf_counter() - began, found


def write_vw(table, label, path):
    """The item is in the namespace i, and all other columns are in u."""
    frame = pd.read_csv(table).astype(str)
    labels = frame.pop(label).replace("0", "-1")
    lines = labels + " |i " + frame.pop("item") + " |u"
    for name in frame:
        lines += f" {name}=" + frame[name].str.replace(" ", "_")
    path.write_text("\n".join(lines) + "\n")
    return path


def vowpal_wabbit(race, train, test, labels, options):
    """Trains from its text, and gives its score on the test rows."""
    folder, loss = train.parent, "logistic" if race.score == "auc" else "squared"
    common = "--cache_file", folder / "cache", "-k", "--holdout_off"
    peers.vowpal_wabbit("-d", train, "-f", folder / "model", *common, *options.split(), loss=loss)
    peers.vowpal_wabbit(
        "-d", test, "-t", "-i", folder / "model", "-p", folder / "predictions", loss=loss
    )
    scorer = roc_auc_score if race.score == "auc" else root_mean_squared_error
    return scorer(labels, pd.read_csv(folder / "predictions", header=None)[0])


def _race(harness, name, train, test):
    race, folder = RACES[name], harness.folder()
    texts = [write_vw(each, race.label, folder / f"{each.stem}.vw") for each in (train, test)]
    labels = pd.read_csv(test)[race.label]

    def ours():
        options = "--test", test, "--label", race.label, "--model", "fm:16", "--json"
        done = run_cli("train", train, *options, "--out", harness.folder(), check=True)
        return json.loads(done.stdout)[f"test_{race.score}"]

    def loop():
        arguments = map(str, [train, test, race.label, race.target, *race.loop])
        command = [sys.executable, peers.HERE / "fm_peer.py", *arguments]
        return float(subprocess.check_output(command).split()[-1])

    figures = harness.in_turn(
        {
            "ours": lambda: _timed(ours),
            "Vowpal Wabbit": lambda: _timed(
                vowpal_wabbit, race, *texts, labels, race.vowpal_wabbit
            ),
            "A plain PyTorch loop": lambda: _timed(loop),
        }
    )
    seconds = {who: [took_s for took_s, _ in runs] for who, runs in figures.items()}
    work = f"{name}, to {figures['ours'][0][1]:.4f}"
    for peer, target in ("Vowpal Wabbit", "under 1×"), ("A plain PyTorch loop", "at most 0.2×"):
        beside = f"{peer}, to {figures[peer][0][1]:.4f}"
        report(work, "s", seconds["ours"], beside, seconds[peer], target)


def split_movielens(data, folder):
    rows = pd.read_csv(data / MOVIELENS).sample(frac=1, random_state=0)
    rows[len(rows) // 10 :].to_csv(train := folder / "train.csv", index=False)
    rows[: len(rows) // 10].to_csv(test := folder / "test.csv", index=False)
    return train, test


def embedding_times(harness):
    _race(harness, "MovieLens-1M", *split_movielens(harness.data, harness.folder()))
    _race(harness, "Frappe", *(harness.data / FRAPPE.format(each) for each in ("train", "test")))


def large_table(harness):
    random, jobs, script = np.random.default_rng(0), {}, peers.HERE / "lookups.py"
    options = {
        "model": f"{script}:make",
        "optimizer": "adagrad",
        "lr": 0.01,
        "l2": 0,
        "eval_rows": 1000,
    }
    options |= {"shards": 2, "batch_size": BATCH_SIZE, "epochs": 1}
    for rows, steps in STEPS.items():
        X = random.integers(rows, size=(2 * BATCH_SIZE * steps, LOOK_UPS))
        jobs[rows] = harness.read((X, y := X[:, 0] % 2), set={"rows": rows}, **options)
    first = slice(2 * BATCH_SIZE * DDP_STEPS)
    np.savez(work := harness.folder() / "work.npz", X=X[first], y=y[first])
    figures = harness.in_turn(
        {rows: lambda job=job: steps_per_s(harness.run(job)) for rows, job in jobs.items()}
        | {"ddp": lambda: peers.torchrun(script, work, TABLE_ROWS, BATCH_SIZE, 0.01)["steps_per_s"]}
    )
    name, ours = f"A module with {TABLE_ROWS:,} rows of 16, b = {BATCH_SIZE}", figures[TABLE_ROWS]
    report(
        name,
        "steps/s",
        ours,
        f"Itself with {SMALL_TABLE_ROWS:,}",
        figures[SMALL_TABLE_ROWS],
        "0.8×",
    )
    report("The same", "steps/s", ours, "DDP, sparse gradients", figures["ddp"], "2×")


def l1(harness):
    folder = harness.folder()
    for name, rows, seed in ("train", CLICK_ROWS, 0), ("test", CLICK_ROWS // 10, 1):
        click_rows.write(folder / name, rows, seed)
    for each in 0, L1:
        job = harness.read(folder / "train", folder / "test", label=click_rows.LABEL, l1=each)
        result = harness.run(job, 0)
        weights, loss = (
            np.count_nonzero(result.model.tensors["weight"]),
            result.summary["test_log_loss"],
        )
        print(f"Click rows, --l1 {each}: {weights:,} non-zero weights, test log loss {loss:.5f}")


ALL = [embedding_times, large_table, embedding_scores, l1]
