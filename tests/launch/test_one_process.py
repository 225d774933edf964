"""What a job in the calling process does for speed leaves its bits alone."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import croupier
from croupier.data.dataset import DamagedRowsError
from croupier.launch import engines, external_shuffle, lookahead
from tests.support import make_data, run_cli, train_here

RUN = {"shards": 3, "batch_size": 4, "epochs": 3}


def sparse_rows():
    X, y = make_data(rows=403, features=30, density=0.15)
    X[:, 20:] = X[:, 20:] != 0  # which are stored trimmed
    return csr_array(X), y, np.arange(1.0, 404)


@pytest.fixture
def sweeps(monkeypatch):
    """Call it to leave room for about a third of the rows. It gives the epochs that are swept."""
    swept, sweep = [], external_shuffle.ExternalShuffle._sweep

    def start():
        monkeypatch.setattr(external_shuffle, "room_for_files", lambda: 15_000)
        monkeypatch.setattr(external_shuffle, "_CACHED_RUN_BYTES", 1000)
        monkeypatch.setattr(
            external_shuffle.ExternalShuffle, "_sweep", lambda x: swept.append(x._epoch) or sweep(x)
        )
        return swept

    return start


@pytest.mark.parametrize(
    "options",
    [
        *({"order": each} for each in ("global", "local", "iid", "flipflop", "balanced")),
        {"local_steps": 5},
        {"model": "mlp:4", "eval_every": 7},
    ],
)
@pytest.mark.parametrize("data", [sparse_rows(), make_data(rows=403)], ids=["sparse", "dense"])
def test_rows_beyond_memory_give_the_same_bits(sweeps, data, options):
    expected = train_here(data, **RUN, **options)
    swept = sweeps()
    assert train_here(data, **RUN, **options).weights_sha256 == expected.weights_sha256
    assert swept == [0, 1, 2]


def test_an_order_that_reads_in_runs_needs_no_sweep(sweeps):
    expected = train_here(sparse_rows(), **RUN | {"shards": 1}, order="fixed")
    swept = sweeps()
    result = train_here(sparse_rows(), **RUN | {"shards": 1}, order="fixed")
    assert (result.weights_sha256, swept) == (expected.weights_sha256, [])


def test_damage_to_the_temporary_file_is_found(sweeps, monkeypatch):
    sweeps()
    monkeypatch.setattr("os.preadv", lambda _, buffers, __: np.asarray(buffers[0]).fill(0))
    with pytest.raises(DamagedRowsError):
        train_here(sparse_rows(), **RUN)


@pytest.mark.parametrize("options", [{}, {"order": "balanced"}, {"model": "fm:2", "eval_every": 7}])
def test_threads_give_the_same_bits_and_scores(monkeypatch, options):
    expected = train_here(sparse_rows(), **RUN, **options)
    monkeypatch.setattr(lookahead, "_FEWEST_ENTRIES", 0)
    monkeypatch.setattr(lookahead, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(lookahead, "_ENTRIES_AT_ONCE", 200)
    monkeypatch.setattr("croupier.step.evaluation._BLOCKS_WORTH_THREADS", 0)
    result = train_here(sparse_rows(), **RUN, **options)
    assert result.weights_sha256 == expected.weights_sha256
    assert [x["objective"] for x in result.metrics] == [x["objective"] for x in expected.metrics]


class ClusterWantedError(Exception):
    pass


@pytest.mark.parametrize(
    ("options", "workers"),
    [
        ({}, 0),
        ({"model": "mlp:64,32"}, 0),
        ({"model": "mlp:512,512"}, 2),
        ({"local_steps": 4}, 2),
        ({"spread": "always"}, 2),
        ({"audit": 1}, 2),
        ({"workers": 3}, 3),
    ],
)
def test_a_cluster_starts_only_where_it_may_pay_or_is_asked_for(monkeypatch, options, workers):
    def refuse(_, __, count, ___):
        raise ClusterWantedError(count)

    monkeypatch.setattr(engines, "LocalCluster", refuse)
    try:
        started = croupier.train(make_data(), epochs=1, progress=False, **options).job[
            "bytes_exchanged"
        ]
    except ClusterWantedError as wanted:
        (started,) = wanted.args
    assert started == workers


@pytest.mark.slow
def test_a_file_that_the_users_code_leaves_open_is_written(tmp_path):
    (tmp_path / "mine.py").write_text(
        "log = open('log', 'w')\n"
        "def order(rows, epoch, generator):\n"
        "    log.write('x')\n"
        "    return range(rows)\n"
    )
    done = run_cli("train", "sample:iris", "--order", "mine.py:order", "--epochs", 3, cwd=tmp_path)
    assert (tmp_path / "log").read_text() == "xxx", done.stderr


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("has_links", [True, False])
def test_out_is_the_same_on_a_disk_without_hard_links(tmp_path, monkeypatch, workers, has_links):
    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr("os.link", refuse)
    result = croupier.train(make_data(), workers=workers, out=tmp_path / "out", progress=False)
    result.save(tmp_path / "copy")
    for name in "model.safetensors", "state.safetensors":
        ours, copy = tmp_path / "out" / name, tmp_path / "copy" / name
        assert ours.read_bytes() == copy.read_bytes()
        assert (ours.stat().st_mode, ours.stat().st_nlink) == (copy.stat().st_mode, 1)
