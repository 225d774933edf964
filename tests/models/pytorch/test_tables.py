"""Sparse embeddings travel and are updated by rows, as under PyTorch's sparse optimisers."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import croupier
from croupier.models import blocks
from tests.plain_loop import recorded_steps
from tests.support import Cluster, Notes, train_here

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from tests.models.pytorch import tabled  # noqa: E402

X = np.random.default_rng(0).integers(40, size=(96, 3))
Y = (X[:, 0] + X[:, 1] > 40).astype(int)
RUN = {"shards": 3, "batch_size": 4, "epochs": 2, "lr": 0.01}
DEEPFM = f"{Path(__file__).parents[3] / 'examples' / 'deepfm.py'}:DeepFM"


@pytest.mark.parametrize(
    ("optimizer", "for_tables", "for_others"),
    [("sgd", "SGD", "SGD"), ("adagrad", "Adagrad", "Adagrad"), ("adamw", "SparseAdam", "Adam")],
)
def test_it_follows_pytorchs_sparse_optimisers(tmp_path, optimizer, for_tables, for_others):
    module = tabled.Mixed(3, 2)
    module.last[1] = nn.Identity()
    options = RUN | {"schedule": "constant", "l2": 0, "record_order": True, "optimizer": optimizer}
    result = train_here((X, Y), model=deepcopy(module), out=tmp_path, **options)
    tables = [module.items.weight, module.bag.weight, module.users.weight]
    optimizers = [
        getattr(torch.optim, for_tables)(tables, lr=0.01),
        getattr(torch.optim, for_others)(module.last.parameters(), lr=0.01),
    ]
    for step, rows in enumerate(recorded_steps(tmp_path), 1):
        if (
            for_tables == "SparseAdam"
        ):  # which, unlike Adam, adds its epsilon before the bias correction
            optimizers[0].param_groups[0]["eps"] = 1e-8 * (1 - 0.999**step) ** 0.5
        module.zero_grad()
        functional.cross_entropy(module(torch.tensor(X[rows])), torch.tensor(Y[rows])).backward()
        with torch.sparse.check_sparse_tensor_invariants():
            for each in optimizers:
                each.step()
    for name, tensor in module.state_dict().items():
        np.testing.assert_allclose(result.model.tensors[name], tensor, atol=1e-5)
    expected = module(torch.tensor(X)).softmax(1).detach()
    np.testing.assert_allclose(result.model.probabilities(X), expected, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"average": True}, {"local_steps": 2}], ids=str)
def test_rows_that_are_never_looked_up_stand_still(options):
    module = tabled.Mixed(3, 2)
    trained = train_here((X, Y), model=deepcopy(module), l2=1.0, **RUN, **options).model.tensors
    moved = (trained["users.weight"] != module.users.weight.detach().numpy()).any(1)
    assert np.flatnonzero(moved).tolist() == np.unique(X[:, 0]).tolist()


def test_one_shards_local_steps_are_its_steps():
    options = RUN | {"shards": 1, "model": tabled.Alone, "optimizer": "adamw"}
    steps, rounds = (train_here((X, Y), local_steps=h, **options).model.tensors for h in (0, 4))
    np.testing.assert_allclose(rounds["table.weight"], steps["table.weight"], atol=1e-5)


def test_a_large_table_is_scored_by_rows_to_the_same_numbers(monkeypatch):
    whole = train_here((X, Y), (X[:30] + 5, Y[:30]), model=tabled.Mixed, **RUN)
    monkeypatch.setattr(blocks, "LARGE_TABLES", 0)
    by_rows = train_here((X, Y), (X[:30] + 5, Y[:30]), model=tabled.Mixed, **RUN)
    assert by_rows.summary["test_loss"] == whole.summary["test_loss"]
    assert by_rows.weights_sha256 == whole.weights_sha256


def with_forward(forward):
    class Net(nn.Module):
        def __init__(self, features, outputs):
            super().__init__()
            self.table, self.layer = nn.Embedding(50, 2, sparse=True), nn.Linear(2, 2)

        def forward(self, rows):
            return forward(self, rows, self.table(rows).sum(1))

    return Net


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x, found: (found @ m.table.weight.T)[:, :2],
        lambda m, x, found: found if m.training else m.table.weight[x].sum(1),
        lambda m, x, found: found + sum(each.square().sum() for each in m.parameters()),
        lambda m, x, found: found + m.table(40 + (found.sum(1) * 1000).long() % 10),
        lambda m, x, found: (
            found + m.table((m.layer.bias[:1] > 0.2).long() + (m.layer.bias[:1] > 0))
        ),
    ],
)
def test_a_table_that_is_used_whole_stays_dense(forward):
    notes = Notes()
    croupier.train((X, Y), model=with_forward(forward), workers=0, progress=notes, **RUN)
    assert "'table.weight' travels and is updated whole" in notes.text


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (
            lambda m, x, found: found * (m.table.weight.mean() if x.max() > 30 else 1),
            "in another way",
        ),
        (
            lambda m, x, found: m.table(40 + (found[:, 0] * 1000).long() % 10 * (x[:, 0] > 30)),
            "on the weights",
        ),
        (
            lambda m, x, found: m.table(x + 20).sum(1),
            "out of range for the 50 rows of table.weight",
        ),
    ],
)
def test_look_ups_that_cannot_be_served_fail_with_the_reason(forward, message):
    with pytest.raises(croupier.JobFailedError, match=message):
        train_here((X, Y), model=with_forward(forward), **RUN)


def test_a_gradient_hook_or_a_metric_over_all_rows_leaves_the_table_dense():
    module = with_forward(lambda m, x, found: found)(3, 2)
    first = module.table.weight.detach().numpy().copy()

    def hooked():
        (copy := deepcopy(module)).table.weight.register_hook(torch.zeros_like)
        return copy

    assert np.array_equal(
        train_here((X, Y), model=hooked, l2=0, **RUN).model.tensors["table.weight"], first
    )

    def batch_metrics(module, batch):
        return {"top": (module(batch[0]) @ module.table.weight.T).argmax(1) == 3}

    assert (
        "train_top" in train_here((X, Y), model=module, batch_metrics=batch_metrics, **RUN).summary
    )


def test_an_error_that_only_the_made_up_values_cause_is_no_error():
    def forward(module, rows, found):
        assert (found >= 0).all()
        return found

    nn.init.constant_((module := with_forward(forward)(3, 2)).table.weight, 9)
    assert (train_here((X, Y), model=module, **RUN).model.tensors["table.weight"] != 9).any()


def events(rows, seed, shops="abcd"):
    generator = np.random.default_rng(seed)
    user, shop = generator.integers(12, size=rows), generator.choice(list(shops), rows)
    day = np.datetime64("2026-01-01") + generator.integers(20, size=rows)
    liked = (user % 2 == 0) == np.isin(shop, ["a", "b", "e"])
    price = np.where(generator.random(rows) < 0.1, np.nan, generator.normal(size=rows))
    return pd.DataFrame({"user": user, "shop": shop, "day": day, "price": price, "label": liked})


def test_a_module_gets_a_tables_categories_as_indices_and_its_numbers_beside_them():
    seen = []

    class Net(nn.Linear):
        def __init__(self, categories, numbers, outputs):
            super().__init__(numbers, outputs)
            self.sizes = categories

        def forward(self, categories, numbers):
            seen.append((self.sizes, categories, numbers))
            return super().forward(numbers)

    frame = events(200, 0).assign(visitor=[f"v{row % 190}" for row in range(200)])
    first = train_here(frame, model=Net, epochs=1)
    later = train_here(events(200, 1, "ade").assign(visitor="v1"), init=first, epochs=1)
    new = frame[:6].assign(shop=["a", "b", "c", "d", "e", "unseen"])
    for result, shops in (first, [1, 2, 3, 4, 0, 0]), (later, [1, 2, 3, 4, 5, 0]):
        result.model.predict(new)
        sizes, categories, numbers = seen[-1]
        assert (categories.dtype, numbers.dtype) == (torch.int64, torch.float32)
        assert categories[:, 1].tolist() == shops
        assert categories[:, -1].tolist() == (new["day"].dt.day_of_week + 1).tolist()
        assert (categories < torch.tensor(sizes)).all()
        assert numbers[:, 1].tolist() == new["price"].isna().tolist()


def test_hashed_values_stay_in_their_own_field():
    frame = events(300, 0)
    result = train_here(frame, model=DEEPFM, hash_bits=3, set={"width": 4}, epochs=1)
    assert result.model.signature.fields[:2] == [1 + 8 + 16] * 2


def test_the_deepfm_example_learns_pairs():
    options = {"set": {"width": 8}, "shards": 1, "batch_size": 50, "epochs": 15, "lr": 0.01}
    result = train_here(events(1000, 0), events(300, 1), model=DEEPFM, **options)
    assert result.summary["test_auc"] > 0.99


def test_fields_need_a_table():
    with pytest.raises(croupier.InputError, match="need a table"):
        train_here((X, Y), model=DEEPFM)
    with pytest.raises(croupier.InputError, match="no column was read as such"):
        train_here(events(50, 0)[["price", "label"]], model=DEEPFM)


@pytest.mark.slow
def test_a_cluster_gives_the_same_bits_and_moves_only_rows(tmp_path):
    large = {"set": {"rows": 4_000_000, "dropout": 0.1}, "optimizer": "sgd", "epochs": 60}
    rounds = {"local_steps": 3, "compress": "int8", "optimizer": "rowwise-adagrad"}
    model, common = f"{tabled.__file__}:Mixed", RUN | {"spread": "always", "clip": 1.0}
    with Cluster(tmp_path) as cluster:
        cluster.start(3, worker_options=["--models", tabled.__file__])
        for options in {}, {"compress": "bf16"}, rounds, {"spread": "auto", "epochs": 20}:
            result = cluster.client.train((X, Y), model=model, **common | options)
            assert (
                result.weights_sha256
                == train_here((X, Y), model=model, **common | options).weights_sha256
            )
        cluster.client.submit((X, Y), name="large", model=model, **common | large)
        cluster.await_step("large", 100)
        # Of every worker, since any may be the one that sent the first weights.
        workers = [psutil.Process(each.pid) for each in cluster.workers.values()]
        private = max(x.memory_full_info().uss for each in workers for x in each.children(True))
        cluster.workers["worker-0"].kill()
        cluster.master.kill()
        cluster.master.wait()
        cluster.start_master()
        cluster.client.wait("large")
        result = cluster.client.fetch("large")
    assert result.weights_sha256 == train_here((X, Y), model=model, **common | large).weights_sha256
    assert result.job["bytes_exchanged"] / result.job["steps"] < 20_000
    assert private < 4 * 16 * 4_000_000
