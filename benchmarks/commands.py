"""Whole commands by the wall clock, from launch to exit, with default options and the model saved."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import click_rows, peers
from benchmarks.harness import report
from tests.faults.test_memory import memory_cgroup

RELEASE = "165f7ba"
VW = "import sys, vowpalwabbit; vowpalwabbit.Workspace(arg_list=sys.argv[1:]).finish()"
# As for a user, Python keeps its bytecode, and no thread count has been set.
_VARIABLES = {
    name: each
    for name, each in os.environ.items()
    if not name.endswith("_THREADS") and name != "PYTHONDONTWRITEBYTECODE"
}


def seconds(*arguments, out=os.devnull, prefix=(), cwd=None, **variables):
    command = list(map(str, [*prefix, sys.executable, *arguments]))
    os.sync()  # so that no run pays for the writes of the one before
    with open(out, "wb") as file:  # noqa: PTH123
        began = time.perf_counter()
        done = subprocess.run(
            command, stdout=file, stderr=subprocess.PIPE, cwd=cwd, env=_VARIABLES | variables
        )
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return time.perf_counter() - began


def train(data, label, out, *options, **where):
    arguments = "train", data, "--label", label, "--out", out, "--overwrite", *options
    return seconds("-m", "croupier", *arguments, **where)


def vw(*arguments):
    return seconds("-c", VW, "--quiet", "--loss_function", "logistic", *arguments)


def report_times(work, ours, peer, theirs, target):
    report(work, "s", ours, peer, theirs, target, lower_is_faster=True)


def mixed_table(rows):
    """12 columns of numbers, some with blanks, and 8 of 2 to 200 categories."""
    random, columns, scores = np.random.default_rng(0), {}, np.zeros(rows)
    for number in range(12):
        values = random.normal(size=rows)
        scores += 0.4 * random.normal() * values
        blank = random.random(rows) < (0.05 if number % 4 == 0 else 0)
        columns[f"amount{number}"] = np.where(blank, np.nan, values * 10 ** (number % 4)).round(2)
    for number, count in enumerate([2, 3, 4, 6, 10, 20, 50, 200]):
        codes = random.integers(count, size=rows)
        scores += 0.4 * random.normal(size=count)[codes]
        columns[f"kind{number}"] = [f"v{each}" for each in codes]
    labels = np.where(random.random(rows) < 1 / (1 + np.exp(-scores)), "yes", "no")
    return pd.DataFrame(columns | {"y": labels})


class Clicks:
    def __init__(self, harness, rows):
        self.folder = folder = harness.folder()
        for name, count, seed in ("train", rows, 0), ("test", 200_000, 1):
            click_rows.write(folder / name, count, seed)
            click_rows.write_vw(folder / f"{name}.vw", count, seed)
        self.model, self.their_model = folder / "model", folder / "model.vw"
        self.ours(
            "test", "--epochs", 1, "--optimizer", "adagrad", "--l2", 0, "--lr", 0.1
        )  # compiles

    def ours(self, name, *options, **where):
        return train(self.folder / name, click_rows.LABEL, self.model, *options, **where)

    def theirs(self):
        return vw("-d", self.folder / "train.vw", "-b", 22, "-f", self.their_model)

    def losses(self):
        """Of both last models, on the test rows."""
        scores = self.folder / "scores"
        seconds(
            "-m", "croupier", "evaluate", self.model, self.folder / "test", "--json", out=scores
        )
        _, theirs = peers.vowpal_wabbit("-d", self.folder / "test.vw", "-t", "-i", self.their_model)
        ours = json.loads(scores.read_text())["test_log_loss"]
        return f"to test log loss {ours:.4f}", f"Vowpal Wabbit, to {theirs:.4f}"


def from_files(harness):
    clicks = Clicks(harness, rows := 2_000_000)
    click_rows.write_csv(csv := clicks.folder / "train.csv", rows, 0)
    text, predictions = clicks.folder / "train.vw", clicks.folder / "predictions"
    scoring = "-d", text, "-t", "-i", clicks.their_model, "-p", predictions, "--link", "logistic"
    times = harness.in_turn(
        {
            "csv": partial(clicks.ours, csv.name),
            "vw": clicks.theirs,
            "parquet": partial(clicks.ours, "train"),
            "predict": partial(
                seconds, "-m", "croupier", "predict", clicks.model, csv, out=predictions
            ),
            "vw -t": partial(vw, *scoring),
        }
    )
    loss, peer = clicks.losses()
    report_times(f"2 million click rows from CSV, {loss}", times["csv"], peer, times["vw"], "1×")
    report_times("The same from Parquet", times["parquet"], "The same", times["vw"], "1.5×")
    report_times("`predict` on the CSV file", times["predict"], "`vw -t -p`", times["vw -t"], "1×")
    cold = [clicks.ours(csv.name, **_empty_caches(harness))]
    report_times("From CSV, first run on a machine", cold, "Vowpal Wabbit", times["vw"], "")


def _empty_caches(harness):
    """Numba's kernels and matplotlib's list of fonts."""
    return {"NUMBA_CACHE_DIR": str(harness.folder()), "MPLCONFIGDIR": str(harness.folder())}


def many_rows(harness):
    clicks = Clicks(harness, 20_000_000)
    times = harness.in_turn({"ours": partial(clicks.ours, "train"), "vw": clicks.theirs})
    loss, peer = clicks.losses()
    report_times(f"20 million from Parquet, {loss}", times["ours"], peer, times["vw"], "1.5×")


def small_table(harness):
    folder = harness.folder()
    mixed_table(5000).to_csv(file := folder / "table.csv", index=False)
    ours = partial(train, file, "y", folder / "model")
    theirs = partial(seconds, peers.HERE / "table_peer.py", file, "y", folder / "theirs")
    ours(), theirs()
    times = harness.in_turn({"ours": ours, "theirs": theirs})
    peer = "pandas and `LogisticRegressionCV`"
    report_times("5,000 rows of 20 mixed columns", times["ours"], peer, times["theirs"], "1×")
    cold = [ours(**_empty_caches(harness))]
    report_times("The same, first run on a machine", cold, "The same", times["theirs"], "")


def awkward_tables(harness):
    folder, release, table = harness.folder(), harness.folder(), mixed_table(100_000)
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=peers.HERE.parent)
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    (parts := folder / "parts").mkdir()
    for number in range(5000):
        table[20 * number :][:20].to_csv(parts / f"part-{number}.csv", index=False)
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 20_000)).round(3)).add_prefix(
        "x"
    )
    wide.assign(y=1 * (wide.x0 + wide.x1 > 0)).to_csv(folder / "wide.csv", index=False)
    as_released = {"cwd": release, "PYTHONPATH": str(release)}
    for where in {}, as_released:
        table[:2000].to_csv(folder / "warm.csv", index=False)
        train(folder / "warm.csv", "y", harness.folder(), **where)
    for work, data in (
        ("5,000 CSV parts of 20 rows", parts),
        ("200 rows of 20,000 columns", folder / "wide.csv"),
    ):
        times = harness.in_turn(
            {
                "now": partial(train, data, "y", harness.folder()),
                "release": partial(train, data, "y", harness.folder(), **as_released),
            }
        )
        report_times(work, times["now"], "Version 0.1.0", times["release"], "5×")


def beyond_memory(harness):
    """It times the epoch's steps, which include the shuffle on disk, and then the whole command."""
    folder, rows = harness.folder(), 20_000_000
    click_rows.write(folder / "train", rows, 0)
    # 23 indices, 3 values, two offsets, a label and a checksum.
    limit, hashes = rows * (23 * 4 + 7 * 8) // 3, set()

    def run(**where):
        whole = train(folder / "train", click_rows.LABEL, folder / "model", **where)
        job = json.loads((folder / "model/job.json").read_text())
        hashes.add(job["weights_sha256"])
        shutil.rmtree(folder / "model")
        return job["train_seconds"], whole

    def limited():
        with memory_cgroup(limit) as prefix:
            return run(prefix=prefix)

    times = harness.in_turn({"limited": limited, "free": run})
    assert len(hashes) == 1
    (steps, whole), (free_steps, free_whole) = (zip(*x, strict=True) for x in times.values())
    work = f"An epoch of `global` over {3 * limit / 1e9:.0f} GB of rows, in {limit / 1e9:.0f} GB"
    report_times(work, steps, "Itself with no limit, to the same bits", free_steps, "0.3×")
    report_times("The same, as a whole command", whole, "The same", free_whole, "")


ALL = [from_files, small_table, awkward_tables, many_rows, beyond_memory]
