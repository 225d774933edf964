"""Sparse rows are stored without their last values of 1, and come back whole."""

import json

import numpy as np
import pytest

from croupier.base.kernels import compile_now
from croupier.data.dataset import DamagedRowsError, Dataset, Description
from croupier.data.dataset_writer import DatasetWriter
from croupier.data.gathering import gather
from croupier.data.rows import Rows, as_dense, as_sparse

WIDTH = 9
SHARES_OF_ONES = 0, 0.5, 0.9, 1


def matrix(share_of_ones):
    random = np.random.default_rng(0)
    X = np.where(random.random((60, WIDTH)) < share_of_ones, 1, random.normal(size=(60, WIDTH)))
    return X * (random.random(X.shape) < random.random((60, 1)))  # some rows are empty


def store(X, folder, rows_at_once=7):
    rows = Rows(as_sparse(X), np.arange(len(X), dtype=float))
    with DatasetWriter(folder) as writer:
        for start in range(0, len(X), rows_at_once):
            writer.append(rows[start : start + rows_at_once])
        return writer.finish(Description((WIDTH,)))


def selections():
    """For NumPy's two ways of taking rows, and for the kernel."""
    compile_now(gather)
    shuffled = np.random.default_rng(1).permutation(60)
    return slice(0, 60), shuffled, shuffled.astype(np.uint32)


@pytest.mark.parametrize("share", SHARES_OF_ONES)
def test_rows_come_back_whole(tmp_path, share):
    data = store(X := matrix(share), tmp_path)
    for rows in *selections(), slice(13, 29), slice(5, 5):
        assert np.array_equal(as_dense(data.take(rows).features), X[rows])
    assert np.array_equal(as_dense(data.rows.features), X)
    assert data.rows.features.nbytes == as_sparse(X).nbytes


def test_only_the_values_up_to_a_rows_last_other_one_are_stored(tmp_path):
    X = np.zeros((4, WIDTH))
    X[0, :4], X[1, :3], X[3, :2] = (5, 1, 2, 1), 1, (1, 7)
    store(X, tmp_path)
    assert np.fromfile(tmp_path / "values").tolist() == [5, 1, 2, 1, 7]
    assert np.fromfile(tmp_path / "valptr", np.int64).tolist() == [0, 3, 3, 3, 5]


@pytest.mark.parametrize("share", SHARES_OF_ONES)
def test_whole_values_in_format_2_open_under_the_same_id(tmp_path, share):
    trimmed = store(X := matrix(share), tmp_path / "trimmed", rows_at_once=60)
    store(X, folder := tmp_path / "whole")
    (values := as_sparse(X).values).tofile(folder / "values")
    (folder / "valptr").unlink(missing_ok=True)
    info = json.loads((folder / "info.json").read_text()) | {"format": 2}
    info["bytes"]["values"] = values.nbytes
    (folder / "info.json").write_text(json.dumps(info))
    for data in trimmed, Dataset(folder):
        data.check_hash()
        assert data.id == trimmed.id
        assert all(np.array_equal(as_dense(data.take(x).features), X[x]) for x in selections())


@pytest.mark.parametrize("change", [1, -1, 1 << 40, -1 << 40])
def test_a_damaged_offset_of_the_values_is_found(tmp_path, change):
    data = store(matrix(0.5), tmp_path)
    np.memmap(tmp_path / "valptr", np.int64, "r+")[30] += change
    for rows in selections():
        with pytest.raises(DamagedRowsError):
            data.take(rows)
    with pytest.raises(DamagedRowsError):
        data.check_hash()
