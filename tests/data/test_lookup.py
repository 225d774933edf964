"""The compiled short cut for categories gives what the plain way does."""

import numpy as np
import pandas as pd
import pytest

from croupier.data.readers.hashing import text_buckets
from croupier.data.readers.tables import cells, features
from tests.data.conftest import dense

ODD = [
    *cells.MISSING,
    None,
    " a",
    "a ",
    "a b",
    "\ta",
    "7",
    "7.0",
    "7.00",
    "7.000",
    "-7.0",
    ".0",
    "0",
]
ODD += ["Zoë", "Zoe\u0308", "a\u00a0b", "x" * 1023, "x" * 1024, "x" * 1025, "x" * 1024 + "y"]


def frame(seed, values):
    random = np.random.default_rng(seed)
    pool = np.array([*ODD, *(f"v{each}" for each in range(values))], object)
    return pd.DataFrame({x: random.choice(pool, 3000) for x in "ab"} | {"y": random.random(3000)})


@pytest.mark.parametrize(("values", "bits"), [(5, None), (5000, None), (5000, 3)])
def test_rows_and_notices_are_the_same(reader, monkeypatch, values, bits):
    found = []
    for enough in np.inf, 0:
        monkeypatch.setattr(features, "CELLS_WORTH_COMPILING", enough)
        reader.notices.clear()
        data = reader.both(
            frame(0, values), frame(1, 2 * values), categorical=("a", "b"), hash_bits=bits
        )
        found.append((data.train.id, data.test.id, reader.said))
    assert found[0] == found[1]


def test_values_in_one_bucket_add_up(reader):
    table = pd.DataFrame(
        np.random.default_rng(0).choice(list("pqrs"), (50, 6)), columns=list("abcdef")
    )
    data = reader.train(table.assign(y=np.arange(50.0)), label="y", hash_bits=1)
    buckets = np.array([text_buckets(f"{x}=", cells.pa.array(list(table[x])), 1) for x in table])
    assert dense(data) == np.column_stack([6 - buckets.sum(0), buckets.sum(0)]).tolist()
