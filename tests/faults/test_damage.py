"""Damage to the master's files never changes a model, and never blocks the way out."""

import os
import shutil

import numpy as np
import pytest

from croupier.data.dataset import PIECE_BYTES, DamagedRowsError, Dataset, Description
from croupier.data.dataset_writer import DatasetWriter
from croupier.data.rows import Csr, Rows, as_sparse, concatenate
from croupier.errors import StorageError
from croupier.training.folder import REPORT, JobFolder
from tests.faults.rig import JOBS
from tests.support import make_data, wait_until
from worker.cache import RowCache


def flip_a_bit(path):
    """As a bad disk does: in place, and with no change to the file's times."""
    before = path.stat()
    np.memmap(path, np.uint8, "r+")[before.st_size // 2] ^= 1
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def miscount(path):
    path.write_text(path.read_text().replace('"nonzeros": ', '"nonzeros": 1'))


DAMAGES = {
    "a flipped bit": lambda folder: flip_a_bit(folder / "values"),
    "a short array": lambda folder: (folder / "indices").write_bytes(b"abc"),
    "a lost array": lambda folder: (folder / "labels").unlink(),
    "an empty description": lambda folder: (folder / "info.json").write_text(""),
    "a wrong count": lambda folder: miscount(folder / "info.json"),
}


def stored_rows(rig, name):
    return rig.state_dir / "datasets" / rig.client.job(name).dataset


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_rows_are_sent_again(fleet, damage):
    fleet.assert_undisturbed([name := fleet.submit("sparse")])
    DAMAGES[damage](stored_rows(fleet, name))
    fleet.assert_undisturbed([fleet.submit("sparse")])


def test_damaged_rows_block_neither_the_list_nor_their_deletion(fleet):
    fleet.assert_undisturbed(names := [fleet.submit("sparse"), fleet.submit("dense")])
    damaged, sound = (stored_rows(fleet, name) for name in names)
    DAMAGES["an empty description"](damaged)
    assert sound.name in [each.id for each in fleet.client.datasets()]
    fleet.client.delete_dataset(damaged.name)
    assert not damaged.exists()


def test_a_damaged_report_is_named(fleet):
    fleet.assert_undisturbed([name := fleet.submit("dense")])
    (JobFolder(fleet.state_dir, name).path / REPORT).write_text('{"job": ')
    for read in fleet.client.wait, fleet.client.fetch:
        with pytest.raises(StorageError, match=r"report\.json is damaged"):
            read(name)
    fleet.client.delete(name)


@pytest.mark.slow
def test_a_job_whose_rows_are_lost_waits_for_them_and_goes_on(rig):
    rig.start(1)
    names = rig.under_way(["sparse", "dense"])
    folders = [stored_rows(rig, name) for name in names]
    rig.master.terminate()
    assert rig.master.wait() == 0
    flip_a_bit(folders[0] / "values")
    shutil.rmtree(folders[1])
    rig.start_master()
    for name in names:
        wait_until(lambda: "Submit the job again" in rig.client.job(name).reason)  # noqa: B023
        data, options = JOBS[name.partition("-")[0]]
        rig.client.submit(data, name=name, **options)
    rig.assert_undisturbed(names)
    assert rig.log().count("goes on from its checkpoint") == 2


IN_PLACE = {"a flipped bit": flip_a_bit, "truncation": lambda path: os.truncate(path, 0)}


def harm(folder, how):
    IN_PLACE[how](folder / ("values" if (folder / "values").exists() else "dense"))


@pytest.mark.parametrize("how", IN_PLACE)
def test_a_damaged_cache_is_fetched_again(fleet, how):
    def damage_caches(names):
        for name in names:
            key = fleet.client.job(name).dataset
            (info,) = wait_until(lambda: list(fleet.folder.glob(f"caches/*/{key}.*/info.json")))  # noqa: B023
            harm(info.parent, how)

    def noticed():
        return fleet.log("far").count("are damaged")

    before, names = noticed(), fleet.under_way(["sparse", "dense"])
    fleet.await_holding("far", names)
    damage_caches(names)
    fleet.release()
    fleet.assert_undisturbed(names)
    wait_until(lambda: noticed() > before)


def test_a_cache_entry_whose_format_number_is_damaged_is_fetched_again(tmp_path):
    rows, cache = Rows(np.eye(3), np.arange(3.0)), RowCache(tmp_path, 1 << 20)
    info = cache.open("key", 100, 3, lambda: [rows]).folder / "info.json"
    info.write_text(info.read_text().replace('"format": 3', '"format": 6'))
    again = cache.open("key", 100, 3, lambda: [rows])
    assert again.folder != info.parent
    assert again.rows.labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "how", [pytest.param("truncation", marks=pytest.mark.slow), "a flipped bit"]
)
def test_a_job_whose_rows_are_damaged_under_it_waits_for_them(fleet, how):
    names = fleet.under_way(["sparse", "dense"])
    fleet.await_holding("near", names)
    fleet.workers["far"].terminate()
    fleet.await_workers(1)
    for name in names:
        harm(stored_rows(fleet, name), how)
    fleet.start_worker("--no-shared-memory", name="far")
    fleet.release()
    for name in names:
        wait_until(lambda: (job := fleet.client.job(name)).cause == job.UPLOAD_LOST)  # noqa: B023
        data, options = JOBS[name.partition("-")[0]]
        fleet.client.submit(data, name=name, **options)
    fleet.assert_undisturbed(names)


def stored(folder, rows):
    with DatasetWriter(folder) as writer:
        writer.append(rows)
        return writer.finish(Description((rows.features.shape[1],)))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("form", ["sparse", "trimmed", "float64", "float32", "uint8"])
def test_every_flipped_bit_is_found_when_its_row_is_used(tmp_path, monkeypatch, form, compiled):
    X, y = make_data(rows=5, features=3)
    X[2] = 0
    X[3:, 1:] = 1 if form == "trimmed" else X[3:, 1:]
    features = as_sparse(X) if form in ("sparse", "trimmed") else abs(9 * X).astype(form)
    data = stored(tmp_path, Rows(features, y.astype(float), np.arange(5.0)))
    monkeypatch.setattr("croupier.data.dataset.has_compiler", lambda: compiled)
    monkeypatch.setattr("croupier.data.rows._is_compiled", lambda _: compiled)
    everything = np.arange(5, dtype=np.uint32)[::-1]
    ways = [lambda: data.take(everything), lambda: data.take(slice(0, 5))]
    for path in set(tmp_path.iterdir()) - {tmp_path / "info.json"}:
        content = np.memmap(path, np.uint8, "r+")
        for place, bit in np.ndindex(len(content), 8):
            content[place] ^= 1 << bit
            for use in ways:
                with pytest.raises(DamagedRowsError):
                    use()
            content[place] ^= 1 << bit
    for use in ways:
        use()
    with pytest.raises(IndexError):
        data.take(np.array([5], np.uint32))


def test_a_changed_description_is_found_on_opening(tmp_path):
    stored(tmp_path, Rows(np.eye(2), np.arange(2.0)))
    info = tmp_path / "info.json"
    info.write_text(info.read_text().replace('"scaled": false', '"scaled": true'))
    with pytest.raises(DamagedRowsError):
        Dataset(tmp_path)


def test_chosen_rows_come_in_bounded_pieces_however_skewed(tmp_path):
    lengths = np.r_[np.full(40, 20_000), np.ones(50_000, int)]
    indices = np.concatenate([np.arange(each, dtype=np.int32) for each in lengths])
    features = Csr(np.r_[0, lengths.cumsum()], indices, np.ones(len(indices)), 20_000)
    data = stored(tmp_path, Rows(features, np.arange(len(lengths), dtype=float)))
    chosen = np.arange(60, dtype=np.uint32)[::-1]
    pieces = list(data.pieces(chosen))
    assert max(piece.nbytes for piece in pieces) <= PIECE_BYTES
    assert concatenate(pieces).labels.tolist() == chosen.tolist()
