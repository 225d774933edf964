import numpy as np
import pytest
from sklearn.linear_model import ElasticNet

import croupier
from tests.plain_loop import recorded_steps, slopes
from tests.support import make_data, train_here


@pytest.mark.parametrize("density", [0.1, 1.0])
def test_ftrl_follows_the_papers_algorithm(tmp_path, density):
    X, y = make_data(60, 30, density=density)
    options = {"scale": "none", "schedule": "constant", "intercept": False, "record_order": True}
    options |= {"shards": 2, "batch_size": 3, "epochs": 2, "lr": 0.5, "l1": 0.01, "l2": 0.02}
    model = train_here((X, y), optimizer="ftrl", out=tmp_path, **options).model
    X = X.toarray() if density < 1 else X
    w, z, n = np.zeros((3, 30))
    for step, rows in enumerate(recorded_steps(tmp_path)):
        g = X[rows].T @ slopes("logistic", X[rows] @ w[:, None], y[rows])[:, 0] / 6
        steps_due = 10 * (step // 10 + 1)
        for i in np.flatnonzero(g):
            z[i] += g[i] - (np.sqrt(n[i] + g[i] ** 2) - np.sqrt(n[i])) / 0.5 * w[i]
            n[i] += g[i] ** 2
            shrunk = np.sign(z[i]) * max(abs(z[i]) - 0.01 * steps_due, 0)
            w[i] = -shrunk / (np.sqrt(n[i]) / 0.5 + 0.02 * steps_due)
    np.testing.assert_allclose(model.tensors["weight"][0], w, atol=1e-7)
    assert np.array_equal(model.tensors["weight"][0] == 0, w == 0)
    assert 0 < np.count_nonzero(w) < 30


def test_l1_finds_the_elastic_nets_weights_and_its_zeros():
    X, y = make_data(400, 60, classes=0, density=0.05)
    result = train_here((X, y), scale="none", l1=0.02, l2=0.005, lr=2.0, epochs=100)
    found, peer = result.model.tensors["weight"][0], ElasticNet(0.025, l1_ratio=0.8).fit(X, y)
    np.testing.assert_allclose(found, peer.coef_, atol=0.05)
    assert np.count_nonzero((found == 0) != (peer.coef_ == 0)) <= 2 < np.count_nonzero(found == 0)
    errors = result.model.predict(X) - y
    objective = np.mean(errors**2) / 2 + 0.02 * abs(found).sum() + 0.0025 * found @ found
    assert result.metrics[-1]["objective"] == pytest.approx(objective)


def test_l1_can_prune_a_model_that_was_trained_without_it():
    data = make_data(400, 60, density=0.05)
    first = train_here(data, optimizer="adagrad", l2=0, epochs=3)
    pruned = train_here(data, init=first, l1=0.005, epochs=30)
    assert first.model.tensors["weight"].all()
    assert 10 < np.count_nonzero(pruned.model.tensors["weight"]) < 50


@pytest.mark.parametrize(
    "options",
    [{"optimizer": "sgd"}, {"momentum": 0.9}, {"local_steps": 2}, {"average": True}],
    ids=str,
)
def test_what_would_leave_no_zeros_is_refused(options):
    with pytest.raises(croupier.InputError, match="--l1"):
        train_here(make_data(), l1=0.1, **options)
