import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from click.testing import CliRunner

import croupier
from croupier.cli.commands.export import command
from croupier.inference.onnx import export_onnx
from tests.inference import pages
from tests.support import make_data, train_here

QUICK = {"epochs": 3, "shards": 2}


def exported(model, folder, **options):
    manual = export_onnx(model, folder / "model.onnx", **options)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx"), manual


def assert_agrees(session, feed, model, data):
    prediction, *probabilities = session.run(None, feed)
    tolerance = 2e-5 if model.signature.is_network else 1e-9
    if model.labels:
        assert prediction.tolist() == model.predict(data).tolist()
        np.testing.assert_allclose(probabilities[0], model.probabilities(data), atol=tolerance)
    else:
        np.testing.assert_allclose(prediction, model.predict(data), rtol=tolerance)


MODELS = [
    ("logistic", 2),
    ("softmax", 2),
    ("softmax", 4),
    ("linear", 0),
    ("mlp:8,5", 2),
    ("mlp:8", 4),
    ("mlp:8", 0),
    ("fm:3", 4),
    ("fm:3", 0),
]


@pytest.mark.parametrize("scale", ["auto", "none"])
@pytest.mark.parametrize(("name", "classes"), MODELS)
def test_raw_rows_give_croupiers_predictions(tmp_path, name, classes, scale):
    X, y = make_data(classes=classes)
    X, y = (X * np.arange(1, 13) + 3).astype(np.float32), 10 * y + 100
    model = train_here((X, y), model=name, scale=scale, clip=10, **QUICK).model
    session, _ = exported(model, tmp_path)
    assert_agrees(session, {"features": X}, model, (X, y))
    assert session.run(None, {"features": X[:0]})[0].shape == (0,)


@pytest.mark.parametrize("labels", [["no", "Zürich", "=yes"], [-0.5, 0.5, 2.0], [1, 2, 1e30]])
def test_images_keep_their_shape_and_labels_their_kind(tmp_path, labels):
    X, y = make_data(classes=3)
    data = X.astype(np.float32).reshape(-1, 1, 3, 4), np.array(labels)[y]
    model = train_here(data, model="mlp:8", task="classification", **QUICK).model
    assert_agrees(exported(model, tmp_path)[0], {"features": data[0]}, model, data)


def test_float64_tells_timestamps_apart(tmp_path):
    X, y = make_data()
    X += 1.7e9
    model = train_here((X, y), model="mlp:8", **QUICK).model
    assert_agrees(exported(model, tmp_path, float64=True)[0], {"features": X}, model, (X, y))


@pytest.mark.parametrize(
    ("name", "density"), [("logistic", 0.1), ("mlp:8", 0.01), ("mlp:8", 0.7), ("fm:2", 0.7)]
)
def test_sparse_rows_are_padded_indices_and_values(tmp_path, name, density):
    X, y = make_data(features=300, density=density)
    model = train_here((X, y), model=name, **QUICK).model
    lengths = np.diff(X.indptr)
    filled = np.arange(lengths.max()) < lengths[:, np.newaxis]
    indices, values = np.zeros(filled.shape, np.int64), np.zeros(filled.shape)
    indices[filled], values[filled] = X.indices, X.data
    session, _ = exported(model, tmp_path, sparse=True, float64=True)
    assert_agrees(session, {"indices": indices, "values": values}, model, (X, y))


def table(rows, seed, towns):
    generator = np.random.default_rng(seed)
    age = generator.normal(40, 9, rows)
    return pd.DataFrame(
        {
            "age": np.where(generator.random(rows) < 0.2, np.nan, age),
            "town": generator.choice(towns, rows),
            "meter": 1.7e9 + 50 * generator.random(rows),
            "user": [f"u{seed * row % 3}-{min(row, 1010)}" for row in range(rows)],
            "day": pd.to_datetime(generator.uniform(-1e8, 1e8, rows), unit="s").where(age > 30),
            "wild": np.where(np.arange(rows) == 3, 999999, age[::-1]),
            "kind": generator.choice(["a", "b"], rows),
            "label": np.where(age > 40, "old", "young"),
        }
    )


@pytest.mark.parametrize("name", ["logistic", "mlp:6", "fm:2"])
@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({}, ["numbers", "categories", "buckets", "times"]),
        ({"ignore": ["user", "town", "kind", "day"]}, ["numbers"]),
        ({"ignore": ["age", "meter", "day", "wild"], "hash_bits": 2}, ["buckets"]),
    ],
)
def test_a_tables_graph_takes_raw_cells(tmp_path, name, options, inputs):
    training = table(1100, 0, ["Oslo", "Zürich", ""])
    training["day"] = training["day"].dt.floor("D")  # so that --init adds the hour
    first = train_here(training, model=name, batch_size=100, **QUICK, **options)
    model = train_here(table(40, 2, ["Rome"]), init=first, lr=0.1).model
    session, manual = exported(model, tmp_path)
    assert [port["name"] for port in manual["inputs"]] == inputs
    new, feed, bucket = (
        table(40, 1, ["Zürich", "", "Rome", "Unseen"]),
        {},
        pages.function("data.md", "bucket"),
    )
    stored = json.loads(session.get_modelmeta().custom_metadata_map["croupier"])
    for port in stored["inputs"]:
        cells = new[port["columns"]].to_numpy()
        if port["name"] == "buckets":
            bits = stored["encoding"]["hash_bits"]
            pairs = (zip(port["columns"], row, strict=True) for row in cells)
            cells = np.array([[bucket(*pair, bits) for pair in row] for row in pairs])
        elif port["name"] == "times":
            cells = (cells - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        feed[port["name"]] = cells
    assert_agrees(session, feed, model, new)
    assert ("buckets" in inputs) == any("Hashing" in each for each in manual["left_to_the_caller"])


def test_a_text_is_its_terms_buckets_and_values(tmp_path):
    frame = pd.DataFrame({"note": ["very good", "bad"] * 5, "label": [1, 0] * 5})
    model = train_here(frame, text="note", **QUICK).model
    bucket = pages.function("data.md", "bucket")
    terms = [
        [bucket("note", x, 12, ":") for x in row]
        for row in (["very", "good", "very good"], ["bad"] * 3)
    ]
    feed = {"terms": np.array(terms), "term_values": np.array([[2 / 3**0.5] * 3, [2, 0, 0]])}
    assert_agrees(exported(model, tmp_path)[0], feed, model, frame[:2])


def export(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def test_the_command_says_what_the_graph_contains_and_overwrites_nothing(tmp_path):
    (tmp_path / "rows.svm").write_text("1 1:2 3:1\n-1 2:4\n1 1:1\n-1 2:3 3:1\n")
    train_here(tmp_path / "rows.svm", out=tmp_path / "run", **QUICK)
    said = export(tmp_path / "run").stdout
    assert "features (float32, rows × 3)" in said
    assert "in the graph:\n  Any scaling" in said
    assert "index 1 is feature 0" in said
    for options, message in [
        ([], "exists"),
        (["--out", tmp_path / "run" / "model.safetensors", "--overwrite"], "End it with .onnx"),
        (["--out", tmp_path / "absent" / "m.onnx"], "no folder"),
    ]:
        with pytest.raises(croupier.InputError, match=message):
            export(tmp_path / "run", *options)
    manual = json.loads(export(tmp_path / "run", "--overwrite", "--sparse", "--json").stdout)
    session = onnxruntime.InferenceSession(manual["path"])
    assert [each.name for each in session.get_inputs()] == ["indices", "values"]
    assert manual["labels"] == [-1, 1]
