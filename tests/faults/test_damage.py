"""Damage to the master's files never changes a model, and never blocks the way out."""

import shutil

import pytest

from croupier.errors import StorageError
from croupier.jobfolder import REPORT, JobFolder
from tests.faults.rig import JOBS
from tests.support import wait_until


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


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
