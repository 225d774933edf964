"""A table may stand beside any dense blocks, and trains as it would if it were dense itself."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from croupier.models.blocks import Block, Blocks, Role
from croupier.optim import OPTIMIZERS, parse_optimizer
from croupier.optim.base import Update
from croupier.step.exchange import Gradient
from croupier.step.lazy import LazyParameters, parameters_class
from tests.support import make_data, train_here

ROWS, WIDTH, OTHERS = 30, 4, 11


def parameters(role, optimizer, l2, weights):
    blocks = Blocks(
        [
            Block("bias", (3,), "float64", Role.DENSE),
            Block("table", (ROWS, WIDTH), "float64", role, decays=True),
            Block("layer", (4, 2), "float64", Role.DENSE, decays=True),
        ]
    )
    rule = parse_optimizer(optimizer)
    return parameters_class(blocks, rule, l2)(blocks, weights.copy(), rule, True, 3.0)


@pytest.mark.parametrize("l2", [0, 0.9])
@pytest.mark.parametrize("optimizer", sorted(OPTIMIZERS.keys() - {"rowwise-adagrad"}))
def test_only_touched_rows_need_be_exchanged(optimizer, l2):
    generator = np.random.default_rng(0)
    first = generator.normal(size=ROWS * WIDTH + OTHERS)
    table, dense = (parameters(role, optimizer, l2, first) for role in (Role.ROWS, Role.DENSE))
    assert isinstance(table, LazyParameters) == parse_optimizer(optimizer).is_lazy(l2)
    for step in range(1, 40):
        pushes, whole = [], np.zeros_like(first)
        for count in generator.integers(0, 9, 2):
            rows = generator.permutation(ROWS)[:count].astype(np.int32)
            places = np.r_[
                (WIDTH * rows[:, None] + range(WIDTH)).flat, ROWS * WIDTH + np.arange(OTHERS)
            ]
            np.testing.assert_allclose(table.pull(rows), dense.pull(None)[places], atol=1e-12)
            pushes.append(Gradient(generator.normal(size=table.push_length(rows)), rows))
            whole[places] += pushes[-1].values
        update = 0.3, 0.5, l2, step, 1, (l2, l2 * step)
        table.apply(table.add(*pushes), 2, Update(*update))
        dense.apply(Gradient(whole), 2, Update(*update))
    np.testing.assert_allclose(table.result(), dense.result(), atol=1e-9)


@pytest.mark.parametrize("local_steps", [0, 4])
def test_lazy_adagrad_finds_the_optimum_of_the_whole_penalty(local_steps):
    X, y = make_data(400, 60, classes=0, density=0.05)
    options = {
        "optimizer": "lazy-adagrad:0.001",
        "scale": "none",
        "l2": 0.02,
        "lr": 1.0,
        "epochs": 100,
        "shards": 2,
    }
    found = train_here((X, y), local_steps=local_steps, **options).model.tensors["weight"][0]
    np.testing.assert_allclose(found, Ridge(0.02 * 400).fit(X, y).coef_, atol=0.05)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("optimizer", ["sgd", "rowwise-adagrad", "ftrl"])
def test_steps_that_are_taken_while_a_large_table_is_copied_stay_out_of_the_copy(
    monkeypatch, optimizer, dtype
):
    monkeypatch.setattr("croupier.models.blocks.LARGE_TABLES", 0)
    generator = np.random.default_rng(0)
    blocks = Blocks(
        [
            Block("table", (ROWS, WIDTH), dtype, Role.ROWS, True),
            Block("bias", (3,), dtype, Role.DENSE),
        ]
    )
    rule, weights = parse_optimizer(optimizer), generator.normal(size=blocks.size).astype(dtype)
    table = parameters_class(blocks, rule, 0.9)(blocks, weights, rule, True, None)

    def take_steps(count):  # enough of them to multiply the scale into the weights
        for step in range(1, count):
            rows = np.sort(generator.permutation(ROWS)[:5]).astype(np.int32)
            values = generator.normal(size=table.push_length(rows)).astype(dtype)
            table.apply(Gradient(values, rows), 2, Update(0.5, 0.5, 0.9, step))

    take_steps(4)
    expected = {name: each.tobytes() for name, each in table.state().items()}
    finish = table.begin_copy()
    take_steps(20)
    assert table.weights.tobytes() != expected["weights"]
    assert {name: each.tobytes() for name, each in finish().items()} == expected
