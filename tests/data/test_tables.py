"""What is fitted on a table, and that formats, parts and batches play no part in it."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from croupier.data.dataset import Description
from croupier.data.readers.hashing import text_buckets
from croupier.data.readers.tables import typed
from croupier.data.rows import Csr
from croupier.data.splits import Holdout, Share
from croupier.errors import InputError
from tests.data.conftest import dense


@pytest.fixture
def small():
    columns = {"x": [1.0, 3.0, None], "town": ["b", None, "a"], "w": [1, 2, 0]}
    return pd.DataFrame({**columns, "label": ["no", "yes", "no"]})


@pytest.fixture
def large():
    random, rows = np.random.default_rng(0), 5000
    columns = {
        "x": np.where(random.random(rows) < 0.1, np.nan, random.normal(1e6, 1, rows)),
        "shop": np.where(random.random(rows) < 0.1, np.nan, random.integers(0, 9, rows)),
        "user": [f"u{each}" for each in random.integers(0, 3000, rows)],
        "member": random.random(rows) < 0.5,
    }
    return pd.DataFrame({**columns, "label": random.integers(0, 2, rows)})


def test_the_features_of_a_small_table(reader, small):
    data = reader.train(small, weight="w")
    # x, x is missing, town is missing, town is a, town is b
    assert dense(data) == [[-1, 0, 0, 0, 1], [1, 0, 1, 0, 0], [0, 1, 0, 1, 0]]
    assert (data.rows.labels.tolist(), data.rows.weights.tolist()) == ([0, 1, 0], [1, 2, 0])
    assert data.description.scaled
    assert isinstance(data.rows.features, Csr)
    assert Description.from_dict(json.loads(data.description.to_json())) == data.description


def test_numbers_alone_are_dense_and_can_stay_unscaled(reader, small):
    data = reader.train(small, ignore=("town", 2), scale="none")
    assert data.rows.features.tolist() == [[1, 0], [3, 0], [2, 1]]


def test_formats_parts_and_batches_give_one_data_set(reader, large, monkeypatch):
    options = {"holdout": 0.2, "categorical": ("shop",)}
    expected = reader.both(large, **options)
    for part, (start, stop) in enumerate(pairwise([0, 1, 1, 2100, 5000]), 8):
        rows = large[start:stop][large.columns[:: 1 if start == 0 else -1]]
        reader.file(f"text/part-{part}.csv", rows.to_csv(index=False))
        reader.file(f"parquet/batch-{part}/a.parquet", rows.to_parquet(row_group_size=900))
    reader.file("parquet/_SUCCESS", "")
    reader.file("text/part-99.csv", "")
    monkeypatch.setattr(typed, "BATCH_ROWS", 777)
    monkeypatch.setattr("croupier.data.readers.tables.table.ENOUGH_BYTES", 0)
    for source in [
        reader.folder / "parquet",
        str(reader.folder / "text" / "*.csv"),
        pa.Table.from_pandas(large),
        large.astype({"user": "category", "shop": "Int64"}),
        (large.drop(columns="label"), large["label"]),
    ]:
        data = reader.both(source, **options)
        assert (data.train.id, data.test.id) == (expected.train.id, expected.test.id)


def test_a_polars_frame(reader, small):
    polars = pytest.importorskip("polars")
    frame = polars.from_pandas(small).with_columns(polars.col("label").cast(polars.Categorical))
    assert reader.train(frame).id == reader.train(small).id


def test_only_training_rows_are_fitted(reader, large):
    data = reader.both(large, holdout=0.3, seed=5)
    held = Holdout(Share(0.3), 5).held(0, len(large))
    apart = reader.both(large[~held], large[held])
    assert (data.train.id, data.test.id) == (apart.train.id, apart.test.id)
    x = data.train.description.encoding["numbers"][0]
    assert x["offset"] == pytest.approx(large.x[~held].mean(), rel=1e-14)
    assert x["divisor"] == pytest.approx(large.x[~held].std(ddof=0), rel=1e-9)


def plain_hash(column, value, bits):
    state = 0xCBF29CE484222325
    for byte in f"{column}=".encode() + value.encode()[:1024]:
        state = (state ^ byte) * 0x100000001B3 % 2**64
    return state * 0x9E3779B97F4A7C15 % 2**64 >> (64 - bits)


def test_the_hash_matches_its_documentation():
    texts = ["skipped", "u123", "", "Zürich", "42", "x" * 2000, "a"]
    found = text_buckets("user=", pa.array(texts)[1:], 22).tolist()
    assert found == [plain_hash("user", text, 22) for text in texts[1:]]
    assert found[:4] == [2503699, 558501, 3654822, 2823272]


def test_colliding_categories_add_up(reader):
    frame = pd.DataFrame(np.random.default_rng(0).choice(list("pqrs"), (50, 5)), columns=[*"abcde"])
    expected = [
        np.bincount([plain_hash(*cell, 2) for cell in row.items()], minlength=4).tolist()
        for row in frame.to_dict("records")
    ]
    assert dense(reader.train(frame.assign(label=1), hash_bits=2)) == expected


def test_frequent_values_of_a_large_vocabulary_are_one_hot_and_the_others_hashed(reader, large):
    encoding, counts = reader.train(large).description.encoding, large.user.value_counts()
    assert (encoding["hashed"], encoding["hash_bits"]) == (["user"], 12)
    assert encoding["one_hot"] == [{"name": "user", "values": sorted(counts.index[counts > 1])}]


def test_unseen_and_missing_in_test_rows(reader, small):
    trained = reader.train(small, weight="w")
    new = pd.DataFrame({"label": ["yes.", None, "maybe"], "town": ["c", "a", "a"], "x": 2})
    rows = reader.like(new, trained, labelled=True)
    assert dense(rows) == [[0, 0, 0, 0, 0], [0, 0, 0, 1, 0]]
    assert rows.labels.tolist() == [1, 2]
    for notice in ["1 row with no label", "such as 'c'", "('maybe')", "'yes.'", "weighs 1"]:
        assert notice in reader.said
    assert reader.like(new, trained).labels.tolist() == [0, 0, 0]
    assert dense(reader.like([[2, "a"]], trained)) == [[0, 0, 0, 1, 0]]


def test_init_keeps_the_encoding(reader, small):
    first = reader.train(small, weight="w").description
    today = small.assign(x=5.5, note="new")
    second = reader.train(today, like=first, label="label", weight="w", ignore=("note",))
    assert second.description == first
    assert dense(second)[0][0] == 3.5
    for options in [{"label": "town"}, {"ignore": ("x",)}, {"hash_bits": 9}]:
        with pytest.raises(InputError, match="would change the encoding"):
            reader.train(today, like=first, **options)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("a,Target,b\n1,2.5,3\n", "Target"),
        ("a,b,c\n1.5,2,x\n2.5,2,y\n", "c"),
        ("1,0.5,0.5\n0,1.5,2.5\n", "0"),
        ("a,b,c\nx,2,2007\ny,2,2008\n", "a"),
        ("a,b,c\nx,2,9.5\ny,2,7.5\n", None),
        ("a,b,c\nx,2,1\ny,2,0\n", None),
        ("a,class,label\n1,2,3\n", None),
    ],
)
def test_the_label_is_guessed_only_where_evident(reader, text, label):
    path = reader.file("a.csv", text)
    if label:
        assert reader.train(path).description.encoding["label"] == label
    else:
        with pytest.raises(InputError, match=r"--label\. Candidates: 'c"):
            reader.train(path)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"label": "price"}, "no column 'price'; it has 'x', 'town'"),
        ({"label": 4}, "from 0 to 3"),
        ({"label": "x", "ignore": ("0",)}, "--label and --ignore both"),
        ({"numeric": ("x",), "categorical": ("x",)}, "both name"),
        ({"weight": "x"}, r"row 2 .* the weight '' is not a number"),
        ({"hash_bits": 40}, "1 to 26"),
        ({"ignore": ("x", "town", "w")}, "at least one more"),
    ],
)
def test_wrong_options(reader, small, options, fault):
    with pytest.raises(InputError, match=fault):
        reader.train(small, **options)


def test_odd_column_types(reader, small):
    odd = small.assign(day=pd.Timestamp("2024-01-05"), mixed=[1, "a", None], lists=[[1], [], [2]])
    with pytest.raises(InputError, match=r"'lists' holds list.*--ignore"):
        reader.train(odd)
    encoding = reader.train(odd, ignore=("lists",)).description.encoding
    assert [each["name"] for each in encoding["one_hot"]] == ["town", "day", "mixed"]


def test_wrong_parts(reader, small):
    reader.file("parts/1.parquet", small.to_parquet())
    uncompressed = small.to_parquet(compression=None)
    for name, content, fault in [
        ("2.parquet", small.drop(columns="x").to_parquet(), r"2\.parquet: lacks 'x'"),
        ("2.parquet", small.to_parquet()[:-20], r"2\.parquet: cut short"),
        ("2.parquet", uncompressed.replace(b"yes", b"y\xffs"), r"2\.parquet: .*UTF-8"),
        ("2.parquet", uncompressed.replace(b"town", b"t\xffwn"), r"2\.parquet: cut short"),
        ("3.csv", small.to_csv(), "must have one format"),
    ]:
        with pytest.raises(InputError, match=fault):
            reader.train(reader.file(f"parts/{name}", content).parent)


def test_tables_and_matrices_do_not_mix(reader, small):
    with pytest.raises(InputError, match="training data was a table"):
        reader.like(reader.file("a", "1 1:1\n"), reader.train(small))
    with pytest.raises(InputError, match="had no named columns"):
        reader.like(reader.file("a.csv", "a,b\n1,2\n"), reader.train(([[1, 2]], [1])))
