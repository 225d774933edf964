"""Factorization machines, against a plain loop that shares no code with them."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import croupier
from croupier.models import blocks
from croupier.models.base import ModelContext
from croupier.models.factorization import Factorization
from croupier.sklearn import CroupierRegressor
from croupier.studies.explain import explain
from tests.plain_loop import recorded_steps, slopes
from tests.support import make_data, train_here

PLAIN = {"model": "fm:3", "scale": "none", "schedule": "constant", "record_order": True}
PLAIN |= {"shards": 5, "batch_size": 3, "epochs": 3, "lr": 0.1, "l2": 0.02}


def plain_outputs(table, bias, X):
    outputs = bias + X @ table[:, :, 0]
    for i, j in combinations(range(X.shape[1]), 2):
        outputs += np.outer(X[:, i] * X[:, j], (table[i, :, 1:] * table[j, :, 1:]).sum(1))
    return outputs


def plain_gradient(loss, table, bias, X, y):
    slope, gradient = slopes(loss, plain_outputs(table, bias, X), y), np.zeros_like(table)
    gradient[:, :, 0] = X.T @ slope
    for i, j in np.ndindex(len(table), len(table)):
        if i != j:
            gradient[i, :, 1:] += ((X[:, i] * X[:, j]) @ slope)[:, None] * table[j, :, 1:]
    return gradient, slope.sum(0)


@pytest.mark.parametrize("optimizer", ["sgd", "rowwise-adagrad:0.01"])
@pytest.mark.parametrize(("loss", "classes"), [("linear", 0), ("logistic", 2), ("softmax", 3)])
def test_it_follows_a_plain_loop(tmp_path, loss, classes, optimizer):
    X, y = make_data(40, 8, classes, density=0.15)
    model = train_here((X, y), optimizer=optimizer, out=tmp_path, **PLAIN).model
    first = Factorization(model.signature, ModelContext())
    table, bias = first.blocks.unpack(first.initial()).values()
    squares, bias_squares, counts = np.full(8, 0.01), 0.01, np.zeros(8)
    for k, rows in enumerate(recorded_steps(tmp_path), 1):
        found = plain_gradient(loss, table, bias, X[rows].toarray(), y[rows])
        (slope, bias_slope), l2 = (each / 15 for each in found), 0.02 * len(rows) / 15
        if optimizer == "sgd":
            table, bias = table - 0.1 * (slope + l2 * table), bias - 0.1 * bias_slope
            continue
        for i in np.unique(X[rows].indices):
            squares[i], counts[i] = squares[i] + np.mean(slope[i] ** 2), counts[i] + 1
            size = 0.1 / np.sqrt(squares[i])
            table[i] = (table[i] - size * slope[i]) / (1 + size * l2 * k / counts[i])
        bias_squares = bias_squares + bias_slope**2
        bias = bias - 0.1 * bias_slope / np.sqrt(bias_squares)
    np.testing.assert_allclose(model.tensors["embeddings"], table, atol=1e-8)
    np.testing.assert_allclose(model.tensors["bias"], bias, atol=1e-8)
    if not classes:
        expected = plain_outputs(table, bias, X.toarray())[:, 0]
        np.testing.assert_allclose(croupier.load(tmp_path).predict(X), expected, atol=1e-7)


def ratings(rows, seed, users=range(30)):
    """Neither a user nor an item says anything alone. Both are numbers, as in published data."""
    generator = np.random.default_rng(seed)
    tastes = np.random.default_rng(0).choice([-1, 1], (2, 40))
    user, item = generator.choice(users, rows), generator.integers(20, size=rows)
    rating = 3 + tastes[0, user] * tastes[1, item] + 0.3 * generator.normal(size=rows)
    return pd.DataFrame(
        {"user": user, "item": item, "noise": generator.random(rows), "rating": rating}
    )


@pytest.fixture(scope="module")
def rated():
    return train_here(ratings(2000, 1), ratings(500, 2), label="rating", model="fm:4", epochs=15)


def test_the_defaults_learn_pairs_that_a_linear_model_cannot(rated):
    assert rated.summary["test_rmse"] < 0.35
    assert rated.job["spec"]["optimizer"].startswith("rowwise-adagrad")
    assert len(rated.state.tensors["row_squares"]) == rated.job["features"] + 1


def test_explain_names_the_pair(rated):
    strongest, *others = explain(rated.model, ratings(2000, 1), 10, print).columns
    assert strongest.name == "user × item"
    assert strongest.importance == pytest.approx(1, abs=0.15)
    assert all(each.importance < 0.4 for each in others)


def test_explain_gives_a_features_slope_at_the_means():
    X, y = make_data(200, 4, classes=0)
    X = 3 * X + 5
    model = train_here((X, y + X[:, 0] * X[:, 1]), model="fm:2", epochs=20, lr=0.3).model
    found = {x.name: x.effects[0].effect for x in explain(model, (X, y), 10, print).columns}
    at = model.predict(
        X.mean(0) + np.array([[0, 0, 0, 0], [1, 0, 0, 0], [0, 1, 0, 0], [1, 1, 0, 0]])
    )
    assert found["feature 0"] == pytest.approx(at[1] - at[0])
    pair = found.get("feature 0 × feature 1") or found["feature 1 × feature 0"]
    assert pair == pytest.approx(at[3] - at[2] - at[1] + at[0])


def test_init_gives_new_users_their_vectors_and_keeps_the_others(rated):
    new = range(30, 40)
    later = train_here(ratings(600, 3, new), init=rated).model
    assert later.evaluate(ratings(300, 4, new))["test_rmse"] < 0.45
    assert later.evaluate(ratings(500, 2))["test_rmse"] < 0.4


@pytest.mark.parametrize(
    "options",
    [
        {"local_steps": 4},
        {"compress": "int8"},
        {"local_steps": 4, "optimizer": "adamw", "lr": 0.03},
    ],
    ids=str,
)
def test_rounds_and_compression_learn_the_pairs_too(options):
    options = {"model": "fm:4", "epochs": 20, "shards": 2, "lr": 0.3, "l2": 0.001} | options
    result = train_here(ratings(2000, 1), ratings(500, 2), label="rating", **options)
    assert result.summary["test_rmse"] < 0.4


@pytest.mark.parametrize("options", [{}, {"optimizer": "sgd", "average": True}], ids=str)
def test_a_large_table_is_scored_a_few_rows_at_a_time_to_the_same_numbers(monkeypatch, options):
    def run():
        data = make_data(60, 40, density=0.1), make_data(20, 40, density=0.1, seed=1)
        return train_here(*data, **PLAIN | options)

    whole = run()
    monkeypatch.setattr(blocks, "LARGE_TABLES", 0)
    by_rows = run()
    assert by_rows.weights_sha256 == whole.weights_sha256
    for ours, theirs in zip(by_rows.metrics, whole.metrics, strict=True):
        assert ours["test_loss"] == theirs["test_loss"]
        assert ours["objective"] == pytest.approx(theirs["objective"], rel=1e-12)


@pytest.mark.parametrize("scale", ["auto", "none"])
def test_identifiers_are_categories_alone_and_rounded_decimals_are_not(scale):
    frame, generator = ratings(3000, 1), np.random.default_rng(0)
    frame["noise"], frame["shop"] = (
        frame["noise"].round(2).astype(str),
        generator.integers(200, size=3000),
    )
    frame["age"] = generator.integers(18, 70, 3000)
    model = train_here(frame, label="rating", model="fm:2", scale=scale, epochs=1, lr=0.001).model
    encoding = model.signature.description.encoding
    assert [each["name"] for each in encoding["numbers"]] == ["noise", "age"]
    assert [each["name"] for each in encoding["one_hot"]] == ["user", "item", "shop", "age"]


def test_the_estimators_read_a_frames_whole_numbers_as_codes():
    train, test = (ratings(rows, rows)[["user", "item", "rating"]] for rows in (2000, 300))
    fitted = CroupierRegressor(model="fm:4", epochs=15).fit(
        train[["user", "item"]], train["rating"]
    )
    assert fitted.score(test[["user", "item"]], test["rating"]) > 0.85


def test_l1_makes_zeros_and_spares_the_factors_that_matter():
    data = ratings(2000, 1), ratings(500, 2)
    result = train_here(*data, label="rating", model="fm:8", epochs=20, lr=0.4, l1=0.002)
    assert result.summary["test_rmse"] < 0.4
    assert np.mean(result.model.tensors["embeddings"] == 0) > 0.1


def test_init_goes_on_learning_from_more_rows_than_a_pilot_samples(rated, monkeypatch):
    monkeypatch.setattr("croupier.job.defaults.pilot._MOST_ROWS", 40)
    later = train_here(ratings(1500, 3, range(30, 40)), init=rated).model
    assert later.evaluate(ratings(300, 4, range(30, 40)))["test_rmse"] < 0.45
