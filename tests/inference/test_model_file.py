"""docs/models.md is enough to serve a model."""

import json
import subprocess
import sys

import numpy as np
import pytest

import croupier
from croupier.base.arrays import register_bfloat16
from croupier.base.tensorfile import Bundle, write_bundle
from croupier.data.dataset import Description
from croupier.inference.modelfile import weights_sha256
from croupier.models.signature import Signature
from tests.inference import pages
from tests.support import make_data, train_here

read, serve, documented_hash = (
    pages.function("models.md", name) for name in ("read", "serve", "weights_sha256")
)


def answers(model, rows):
    return model.probabilities((rows, None)) if model.labels else model.predict((rows, None))


@pytest.mark.parametrize(
    ("name", "classes", "density"),
    [
        ("logistic", 2, 1),
        ("softmax", 3, 0.1),
        ("linear", 0, 1),
        ("mlp:5", 2, 1),
        ("mlp:5,4", 3, 0.01),
        ("mlp:5", 0, 1),
        ("fm:2", 3, 0.1),
        ("fm:2", 0, 1),
    ],
)
def test_the_documented_code_serves_a_saved_model(tmp_path, name, classes, density):
    X, y = make_data(features=100, classes=classes, density=density)
    X = 7 * X + 3 if density == 1 else 7 * X.toarray()
    data = X, 10 * y + 100
    result = train_here(data, data, model=name, epochs=2, out=tmp_path)
    header, tensors = read(tmp_path / "model.safetensors")
    model = croupier.load(tmp_path)
    assert header["format"] == (2 if "fm" in name else 1)
    assert (header["kind"], header["labels"]) == ("model", model.labels)
    np.testing.assert_allclose(serve(header, tensors, X), answers(model, X), rtol=1e-5)
    assert documented_hash(tensors) == result.weights_sha256
    score = "test_log_loss" if classes else "test_rmse"
    assert model.evaluate(data)[score] == pytest.approx(result.summary[score], rel=1e-5)


@pytest.mark.parametrize("vector", json.loads(pages.block("models.md", '"answers"')))
def test_the_test_vectors_hold_for_the_docs_and_for_croupier(tmp_path, vector):
    header, rows = vector["header"], np.array(vector["rows"], float)
    tensors = {name: np.array(each, vector["dtype"]) for name, each in vector["tensors"].items()}
    assert weights_sha256(tensors) == documented_hash(tensors) == vector["weights_sha256"]
    np.testing.assert_allclose(serve(header, tensors, rows), vector["answers"], atol=1e-6)

    signature = Signature(
        description=Description((2,), encoding={"version": 1, "kind": "matrix"}),
        classes=tuple(map(float, range(len(header["labels"])))),
        intercept=True,
        sparse=False,
        **header["signature"],
    )
    rest = {"signature": signature.to_dict(), "commonest_class": 0, "model_version": "", "seed": 0}
    write_bundle(tmp_path / "model.safetensors", "model", Bundle(tensors, header | rest))
    np.testing.assert_allclose(answers(croupier.load(tmp_path), rows), vector["answers"], atol=1e-6)


def test_a_damaged_or_missing_model_is_refused(tmp_path):
    with pytest.raises(croupier.InputError, match="there is no model at"):
        croupier.load(tmp_path)
    train_here(make_data(), epochs=1, out=tmp_path)
    whole = (path := tmp_path / "model.safetensors").read_bytes()
    for damaged in (whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(damaged)
        with pytest.raises(croupier.InputError, match="damaged"):
            croupier.load(tmp_path)


def test_prediction_imports_no_trainer(tmp_path):
    train_here(make_data(density=0.1), out=tmp_path, epochs=1)
    script = "import sys, croupier; croupier.load(sys.argv[1]).predict([[1.0] * 12]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    trainer = (
        "croupier.training",
        "croupier.step",
        "croupier.job",
        "croupier.rpc",
        "grpc",
        "numba",
    )
    assert "croupier.inference.predictor" in loaded
    assert [name for name in loaded if name.startswith(trainer)] == []


def test_bfloat16_is_imported_only_for_a_file_that_has_it(tmp_path):
    register_bfloat16()
    write_bundle(tmp_path / "file", "frozen", Bundle({"x": np.ones(2, "bfloat16")}, {}))
    script = (
        "import sys; from croupier.launch import train; from croupier.base import tensorfile\n"
        "assert 'ml_dtypes' not in sys.modules\n"
        "print(tensorfile.read_bundle(sys.argv[1], 'frozen').tensors['x'].dtype)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "file"]) == b"bfloat16\n"
    )
