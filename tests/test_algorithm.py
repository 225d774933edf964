"""Promise 1: Croupier computes what a plain loop computes."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from croupier.data.dataset import Description
from croupier.data.rows import as_sparse
from croupier.models.base import ModelContext, ModelSetup, ShardBatch
from croupier.models.catalog import make_model
from croupier.models.layers import Layers
from croupier.models.signature import Signature
from tests.plain_loop import plain_loop, plain_network, recorded_steps
from tests.support import make_data, train_here

CLASSES = {"logistic": 2, "softmax": 3, "linear": 0}
LAYOUTS = pytest.mark.parametrize("density", [1.0, 0.1], ids=["dense", "sparse"])
PLAIN = {"scale": "none", "schedule": "constant", "record_order": True}


def check_against_loop(folder, model, data, eta=None, **options):
    options = PLAIN | {"shards": 3, "batch_size": 4, "epochs": 3, "lr": 0.1, "l2": 0.05} | options
    result = train_here(data, model=model, out=folder, **options)
    weight, bias = plain_loop(
        model,
        *data,
        recorded_steps(folder),
        divisor=min(options["shards"] * options["batch_size"], len(data[1])),
        eta=eta or (lambda k: options["lr"]),
        l2=options["l2"],
        average=options.get("average", False),
        intercept=options.get("intercept", True),
    )
    assert np.abs(weight).max() > 1e-3
    np.testing.assert_allclose(result.model.tensors["weight"], weight, rtol=0, atol=1e-10)
    np.testing.assert_allclose(result.model.tensors["bias"], bias, rtol=0, atol=1e-10)
    return result


@LAYOUTS
@pytest.mark.parametrize("model", CLASSES)
@pytest.mark.parametrize("order", ["global", "local", "once", "fixed", "iid"])
def test_each_order_and_model(tmp_path, order, model, density):
    data = make_data(53, 20, CLASSES[model], density)
    result = check_against_loop(tmp_path, model, data, order=order)
    assert result.job["sparse_path"] == (density < 1)


@LAYOUTS
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize(
    ("lr", "l2", "epochs"),
    [(0.2, 1e-4, 60), (0.2, 0.5, 60), (0.5, 2, 2), (0.5, 3, 2), (0.2, 0, 10)],
    ids=["slow decay", "many folds", "decay to zero", "decay past zero", "no decay"],
)
def test_long_runs_and_strong_decay(tmp_path, density, average, lr, l2, epochs):
    data = make_data(201, 30, 2, density)
    options = {"shards": 1, "batch_size": 2, "lr": lr, "l2": l2, "epochs": epochs}
    check_against_loop(tmp_path, "logistic", data, average=average, **options)


@LAYOUTS
@pytest.mark.parametrize(("rows", "shards", "batch_size"), [(13, 1, 12), (21, 32, 1), (5, 3, 9)])
def test_short_steps_weigh_every_row_the_same(tmp_path, density, rows, shards, batch_size):
    data = make_data(rows, 40, 3, density)
    check_against_loop(tmp_path, "softmax", data, shards=shards, batch_size=batch_size)


@LAYOUTS
def test_no_intercept(tmp_path, density):
    result = check_against_loop(tmp_path, "logistic", make_data(density=density), intercept=False)
    assert not result.model.tensors["bias"].any()


@pytest.mark.parametrize(
    ("schedule", "eta"),
    [
        ("linear", lambda k: 0.3 * (1 - (k - 1) / 15)),
        ("cosine", lambda k: 0.15 * (1 + math.cos(math.pi * (k - 1) / 15))),
        ("stages", lambda k: 0.3 if k <= 5 else 0.03 if k <= 10 else 0.003),
        ("stages:1,0.5,0.5,0.5,2", lambda k: 0.3 if k <= 3 else 0.15 if k <= 12 else 0.6),
        ("strongly-convex", lambda k: 0.3 / k),
        ("convex:7", lambda k: 0.3 / math.sqrt(k + 7)),
        ("non-convex", lambda k: 0.3),
        ("mishchenko", lambda k: min(0.3, 1 / (2 + 2 / 3 * max(0, k - 15 / 40)))),
    ],
)
def test_schedules(tmp_path, schedule, eta):
    data = make_data(density=0.15)
    check_against_loop(tmp_path, "logistic", data, eta, schedule=schedule, lr=0.3, l2=2)


def test_the_strongly_convex_schedule_defaults_to_the_papers():
    result = train_here(make_data(), schedule="strongly-convex", l2=0.5, epochs=20)
    assert result.metrics[-1]["lr"] == 2 / (0.5 * result.job["steps"])


def test_row_weights_multiply_the_loss(tmp_path):
    X, y = make_data()
    shares = np.random.default_rng(1).uniform(0, 5, len(y))
    table = pd.DataFrame(X).add_prefix("x").assign(label=y, share=shares)
    options = PLAIN | {"shards": 2, "batch_size": 4, "epochs": 2, "lr": 0.1, "l2": 0.05}
    result = train_here(table, label="label", weight="share", out=tmp_path, **options)
    steps = recorded_steps(tmp_path)
    weight, _ = plain_loop(
        "logistic", X, y, steps, 8, lambda k: 0.1, 0.05, shares=shares / shares.mean()
    )
    np.testing.assert_allclose(result.model.tensors["weight"], weight, rtol=0, atol=1e-10)


@pytest.mark.parametrize("density", [1.0, 0.01], ids=["dense", "sparse"])
@pytest.mark.parametrize("order", ["global", "local", "once", "fixed", "iid"])
def test_a_network_follows_the_plain_loop_to_single_precision(tmp_path, order, density):
    X, y = make_data(53, 200, 3, density)
    options = PLAIN | {"model": "mlp:7,5", "shards": 3, "batch_size": 4, "epochs": 2, "l2": 0.05}
    result = train_here((X, y), lr=0.05, order=order, out=tmp_path, **options)
    model = Layers(result.model.signature, ModelContext())
    first = {
        name: each.astype(float) for name, each in model.blocks.unpack(model.initial()).items()
    }
    layers = [
        [first[f"layers.{depth}.weight"], first[f"layers.{depth}.bias"]] for depth in range(3)
    ]
    plain_network(
        layers, X if density == 1 else X.toarray(), y, recorded_steps(tmp_path), 12, 0.05, 0.05
    )
    for depth, (weight, bias) in enumerate(layers):
        np.testing.assert_allclose(
            result.model.tensors[f"layers.{depth}.weight"], weight, atol=1e-5
        )
        np.testing.assert_allclose(result.model.tensors[f"layers.{depth}.bias"], bias, atol=1e-5)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("name", "classes"),
    [("logistic", 2), ("softmax", 3), ("linear", 0), ("mlp:5,4", 2), ("mlp:5,4", 3), ("mlp:5", 0)]
    + [("fm:3", classes) for classes in (0, 2, 3)],
)
def test_gradients_agree_with_finite_differences(name, classes, sparse):
    X, y = make_data(9, 6, classes)
    signature = Signature(name, Description((6,)), tuple(map(float, range(classes))), True, sparse)
    model, generator = make_model(signature, ModelContext(), ModelSetup()), np.random.default_rng(0)
    batch = ShardBatch(X, y, generator.random(9), 0, 0)
    batch = replace(batch, features=as_sparse(X)) if sparse else batch
    weights = generator.normal(size=model.blocks.size)
    gradient, spare = np.empty_like(weights), np.empty_like(weights)
    model.gradient(weights, batch, gradient)
    differences = [
        (
            model.gradient(weights + nudge, batch, spare)[0]
            - model.gradient(weights - nudge, batch, spare)[0]
        )
        / 2e-6
        for nudge in 1e-6 * np.eye(len(weights))
    ]
    np.testing.assert_allclose(gradient, differences, atol=1e-6)


@LAYOUTS
def test_logistic_regression_reaches_scikit_learns_optimum(density):
    X, y = make_data(200, 10, 2, density)
    best = LogisticRegression(C=1 / (200 * 0.02), tol=1e-12, solver="newton-cholesky").fit(X, y)
    options = {"scale": "none", "schedule": "constant", "lr": 2, "l2": 0.02}
    result = train_here((X, y), shards=1, batch_size=200, epochs=500, **options)
    np.testing.assert_allclose(result.model.tensors["weight"], best.coef_, atol=1e-7)
    np.testing.assert_allclose(result.model.tensors["bias"], best.intercept_, atol=1e-7)
