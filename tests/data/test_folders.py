"""Which files of a folder are its rows: parts, links, and the tables of a lakehouse."""

import json
import sys

import pyarrow as pa
import pytest
from pyarrow import parquet

from croupier.data.readers.tables.encoding import Encoding
from croupier.errors import InputError


def rows(*labels, **more):
    return pa.table({"x": [2.0 * each for each in labels], "label": list(labels), **more})


def write_part(path, *labels, **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(rows(*labels, **more), path)


def labels_in(reader, source):
    return sorted(reader.train(source).rows.labels.tolist())


@pytest.fixture
def deltalake():
    return pytest.importorskip("deltalake")


def test_a_delta_table_gives_its_live_rows_and_all_its_columns(reader, deltalake):
    folder = reader.folder / "a table"
    deltalake.write_deltalake(folder, rows(1, 2, town=["a", "b"]), partition_by="town")
    deltalake.write_deltalake(folder, rows(3, 4, 5, town=["a b", "c%", "c%"]), mode="overwrite")
    table = deltalake.DeltaTable(folder)
    table.delete("label = 4")
    table.create_checkpoint()
    for commit in sorted((folder / "_delta_log").glob("*.json"))[:-1]:
        commit.unlink()
    newer = rows(6, town=["d"], age=[40])
    deltalake.write_deltalake(folder, newer, mode="append", schema_mode="merge")
    data = reader.train(folder)
    assert data.rows.labels.tolist() == [3, 5, 6]
    encoding = Encoding.from_dict(data.description.encoding)
    assert encoding.one_hot[0].values == ["a b", "c%", "d"]
    assert [(each.name, each.marks_missing) for each in encoding.numbers] == [
        ("x", False),
        ("age", True),
    ]
    assert len(reader.like(folder, data)) == 3
    next(folder.glob("town=d/*")).unlink()
    with pytest.raises(InputError, match="town=d"):
        reader.train(folder)


@pytest.mark.parametrize(
    "setting", [{"delta.enableDeletionVectors": "true"}, {"delta.columnMapping.mode": "name"}]
)
def test_delta_features_that_arrow_would_misread_are_refused(reader, deltalake, setting):
    deltalake.write_deltalake(reader.folder / "t", rows(1, 2), configuration=setting)
    with pytest.raises(InputError, match="deletion vectors or column mapping"):
        reader.train(reader.folder / "t")


def test_an_unknown_delta_feature_is_refused(reader, deltalake):
    deltalake.write_deltalake(reader.folder / "t", rows(1, 2))
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": ["new"], "writerFeatures": ["new"]}
    reader.file(f"t/_delta_log/{1:020}.json", json.dumps({"protocol": protocol}))
    with pytest.raises(InputError, match="cannot read this Delta Lake table"):
        reader.train(reader.folder / "t")


def test_delta_without_its_library_names_the_remedy(reader, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    reader.file("t/_delta_log/0.json", "")
    with pytest.raises(InputError, match="pip install deltalake"):
        reader.train(reader.folder / "t")


@pytest.mark.parametrize("source", ["lake", "lake/t/data/day=1", "lake/t/**/*.parquet", "link"])
@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta Lake", "_delta_log/0.json"),
        ("Iceberg", "metadata/v1.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_the_files_of_a_table_are_never_read_as_parts(reader, source, kind, log):
    reader.file(f"lake/t/{log}", "{}")
    write_part(reader.folder / "lake/t/data/day=1/part.parquet", 1, 2)
    (reader.folder / "link").symlink_to(reader.folder / "lake/t/data")
    with pytest.raises(InputError, match=f"the {kind} table .*lake/t,"):
        reader.train(reader.folder / source)


@pytest.mark.parametrize("source", ["_out", "_out/*", "_out/**/*.parquet"])
def test_a_writers_unfinished_parts_are_skipped(reader, source):
    write_part(reader.folder / "_out/part.parquet", 1, 2)
    write_part(reader.folder / "_out/_temporary/0/part.parquet", 3)
    assert labels_in(reader, reader.folder / source) == [1, 2]


def test_a_linked_folder_is_read_once_and_a_broken_link_is_an_error(reader):
    folder = reader.folder / "days"
    write_part(folder / "monday/part.parquet", 1, 2)
    write_part(reader.folder / "archive/part.parquet", 3)
    (folder / "sunday").symlink_to(reader.folder / "archive")
    (folder / "latest").symlink_to("monday")
    (folder / "monday/up").symlink_to("..")
    assert labels_in(reader, folder) == [1, 2, 3]
    (folder / "tuesday.parquet").symlink_to("gone")
    with pytest.raises(InputError, match=r"tuesday\.parquet"):
        reader.train(folder)


def test_columns_that_are_not_read_are_named(reader):
    write_part(reader.folder / "t/day=1/part.parquet", 1, 2)
    write_part(reader.folder / "t/day=2/part.parquet", 3, age=[40])
    write_part(reader.folder / "t/later/part.parquet", 3)
    reader.train(reader.folder / "t")
    assert "age" in reader.notices[0] and "first part lacks" in reader.notices[0]
    assert "day" in reader.notices[1] and "folders' names" in reader.notices[1]
