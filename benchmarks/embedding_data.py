"""Makes the tables of the embedding benchmarks from the published files. Their terms forbid passing them on.

    python benchmarks/embedding_data.py FOLDER

FOLDER holds ratings.rda and Mobile_Frappe.zip: see docs/benchmarks.md.
"""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

MOVIELENS, FRAPPE = "movielens.csv", "frappe.{}.csv"
_NEGATIVES = 2
_SHARES = {"train": 0.7, "validation": 0.2, "test": 0.1}


def movielens(folder):
    import pyreadr

    pyreadr.read_r(folder / "ratings.rda")["ratings"].to_csv(folder / MOVIELENS, index=False)


def frappe(folder):
    """Each event gets negatives: the same context, with an app that was never used in it."""
    with zipfile.ZipFile(folder / "Mobile_Frappe.zip") as archive:
        events = pd.read_csv(archive.open("Mobile_Frappe/frappe/frappe.csv"), sep="\t")
    events, random = events.drop(columns="cnt"), np.random.default_rng(0)
    apps = events["item"].unique()
    context = events.groupby(list(events.columns.drop("item"))).ngroup().to_numpy()
    used, parts = context * (apps.max() + 1) + events["item"].to_numpy(), [events.assign(used=1)]
    for _ in range(_NEGATIVES):
        drawn = events["item"].to_numpy().copy()
        while (clash := np.isin(context * (apps.max() + 1) + drawn, used)).any():
            drawn[clash] = random.choice(apps, clash.sum())
        parts.append(events.assign(item=drawn, used=0))
    rows = pd.concat(parts).sample(frac=1, random_state=0)
    cuts = np.cumsum([0, *_SHARES.values()]) * len(rows)
    for name, start, stop in zip(_SHARES, cuts, cuts[1:], strict=False):
        rows[round(start) : round(stop)].to_csv(folder / FRAPPE.format(name), index=False)


if __name__ == "__main__":
    movielens(Path(sys.argv[1]))
    frappe(Path(sys.argv[1]))
