"""Jobs whose hashes are the same on every CPU. `python -m tests.other_cpus.pinned` checks them here.

It needs no test library, so that an emulator can run it. With `--print` it gives the lines for hashes.json.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

import croupier

HASHES = json.loads(Path(__file__).with_name("hashes.json").read_text())
ROWS = 150
ORDERS = [
    "local",
    "once",
    "fixed",
    "iid",
    "flipflop",
    "balanced",
    "riffle:2",
    "top-to-random:9",
    "blocks:8,2",
]
SCHEDULES = [
    "constant",
    "cosine",
    "stages",
    "strongly-convex",
    "convex",
    "non-convex",
    "mishchenko",
]
OPTIONS = {
    "momentum": {"momentum": 0.9, "clip": 0.3, "warmup": 3},
    "adagrad": {"optimizer": "adagrad", "l2": 0},
    "lazy-adagrad": {"optimizer": "lazy-adagrad", "class_weight": "balanced"},
    "rowwise-adagrad": {"optimizer": "rowwise-adagrad", "average": True},
    "adamw": {"optimizer": "adamw", "schedule": "cosine"},
    "l1": {"l1": 0.01},
    "local steps": {"local_steps": 2, "clip": 0.3, "outer_momentum": 0.5},
    "int8": {"compress": "int8"},
    "best": {"validation": 0.3, "keep_best": True, "patience": 1, "eval_every": 1},
}


def draws(seed, *shape):
    """From -1 to 1, by whole numbers alone."""
    raw = np.random.PCG64(seed).random_raw(int(np.prod(shape))).reshape(shape)
    return (raw % np.uint64(2001)).astype(float) / 1000 - 1


def arrays(model, density):
    X = (draws(1, ROWS, 37) * np.arange(1, 38) + 3) * (abs(draws(2, ROWS, 37)) <= density)
    score = (X * draws(3, 37)).sum(axis=1) / 20 + draws(4, ROWS)
    labels = {"linear": score, "poisson": abs(score) // 1, "softmax": np.digitize(score, [-1, 1])}
    return csr_array(X) if density < 1 else X, labels.get(model, score > 0)


def table(folder, seed, rows=ROWS):
    words = ["red", "green", "blue", "very good", "not good", f"new {seed}"]
    lines = ["price,user,day,note,label"]
    for a, b, c, d in (draws(seed, rows, 4) + 1).tolist():
        price = "" if c < 0.2 else f"${100 * a:.2f}"
        day = np.datetime64("2026-01-01") + int(40 * c)
        note = " ".join(words[int(2.9 * each)] for each in (a, b, c, d))
        lines.append(f"{price},{int(6 * b)},{day},{note},{a + d * (int(6 * b) % 2):.3f}")
    (path := Path(folder, f"{seed}.csv")).write_text("\n".join(lines))
    return path


def hashes():
    def train(data, **options):
        return croupier.train(data, workers=0, progress=False, **{"epochs": 2} | options)

    for form, density in ("dense", 1), ("sparse", 0.15):
        for model in "logistic", "softmax", "linear", "poisson", "fm:5":
            yield f"{form} {model}", train(arrays(model, density), model=model)
        X, amounts = arrays("linear", density)
        yield f"{form}, eleven classes", train((X, amounts * 9 // 1 % 11), model="softmax")
        data = arrays("softmax", density)
        for name, options in OPTIONS.items():
            yield f"{form}, {name}", train(data, **options)
        for order in ORDERS:
            yield f"{form}, order {order}", train(data, order=order)
        for schedule in SCHEDULES:
            yield f"{form}, schedule {schedule}", train(data, schedule=schedule)
    for name, options in OPTIONS.items():
        yield f"fm, {name}", train(data, model="fm:5", **options)
    with tempfile.TemporaryDirectory() as folder:
        for model in "linear", "fm:5":
            first = train(table(folder, 5), model=model, epochs=None if model == "linear" else 5)
            yield f"table {model}", first
            yield f"table {model}, continued", train(table(folder, 6, 40), init=first)


def found():
    return {name: result.weights_sha256[:16] for name, result in hashes()}


if __name__ == "__main__":
    ours = found()
    if "--print" in sys.argv:
        print(json.dumps(ours, indent=2))
    elif differing := [name for name in ours | HASHES if ours.get(name) != HASHES.get(name)]:
        sys.exit(f"These jobs have other hashes here: {'; '.join(differing)}")
    else:
        print(f"All {len(ours)} hashes are the pinned ones.")
