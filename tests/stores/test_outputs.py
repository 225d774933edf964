"""A file is never taken for a folder, or a folder for a file, on a disk or in a store."""

import pytest

from croupier.base.stores import (
    Address,
    as_address,
    check_folder_output,
    location,
    mirrored,
    writing,
)
from croupier.errors import AccessError, InputError
from tests.support import make_data, run_cli, train_here


@pytest.fixture(params=["disk", pytest.param("store", marks=pytest.mark.slow)])
def root(request, tmp_path):
    (folder := tmp_path / "root/run").mkdir(parents=True)
    (folder / "rows.csv").write_text("mine")
    if request.param == "disk":
        return folder.parent
    return location(request.getfixturevalue("bucket").copy(folder, "run")).parent


def test_an_output_of_the_wrong_kind_is_refused(root):
    file = root / "run/rows.csv"
    for out in file, file / "below", file / "far/below":
        with pytest.raises(InputError, match=r"rows\.csv(, which)? is a file"):
            train_here(make_data(), out=out, overwrite=True)
        with pytest.raises(InputError, match="is a file"), mirrored(out, ()):
            pass
    for out, fault in (
        (root, "is a folder"),
        (file.parent, "is a folder"),
        (file / "x", "is a file"),
    ):
        with pytest.raises(InputError, match=fault), writing(out) as path:
            path.write_text("new")
    assert [*root.iterdir()] == [file.parent] and [*file.parent.iterdir()] == [file]
    assert file.read_bytes() == b"mine"


@pytest.mark.slow
def test_export_does_not_hide_a_result(bucket):
    train_here(make_data(), epochs=1, out=(out := f"{bucket.url}/run"))
    for target in out, bucket.url:
        done = run_cli("export", out, "--out", target, "--overwrite")
        assert done.returncode == 2 and "is a folder" in done.stderr


def test_rights_to_the_parents_are_not_needed(monkeypatch):
    asked = []

    def is_file(address):
        asked.append(str(address))
        raise AccessError("denied")

    monkeypatch.setattr(Address, "is_file", is_file)
    check_folder_output(as_address("s3://b/team/run"))
    assert asked == ["s3://b/team/run", "s3://b/team"]
