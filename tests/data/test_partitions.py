"""Folders such as day=7 are columns."""

import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from pyarrow import csv, parquet

from croupier.data.readers import read_cells
from croupier.errors import InputError
from tests.data.conftest import dense

TABLE = pa.table(
    {
        "x": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
        "won": [0, 1, 1, 0, 0, 1],
        "day": [7, 7, 8, 8, 10, None],
        "town": ["a/b", "a/b", "c d", "zé", "zé", "zé"],
    }
)


def partitioned(reader, format="parquet", table=TABLE, by=("day", "town")):
    folder = reader.folder / "run=1" / "t"
    ds.write_dataset(table, folder, format=format, partitioning=by, partitioning_flavor="hive")
    return folder


def flat(reader, table=TABLE, format="parquet"):
    write = parquet.write_table if format == "parquet" else csv.write_csv
    write(table, path := reader.folder / f"flat.{format}")
    return path


@pytest.mark.parametrize("format", ["parquet", "csv"])
@pytest.mark.parametrize("pattern", ["", "day=*", "**/part-*"])
def test_they_give_the_table_that_was_partitioned(reader, format, pattern):
    found = reader.train(partitioned(reader, format) / pattern, label="won")
    assert found.id == reader.train(flat(reader, format=format), label="won").id
    assert "read 'day', 'town' from the folders' names" in reader.said


def test_one_day_is_predicted_with_its_columns(reader, monkeypatch):
    folder = partitioned(reader)
    data = reader.train(folder, label="won")
    assert dense(reader.like(folder / "day=8", data)) == dense(data)[2:4]
    kept = read_cells(folder / "day=8", data.description, ["town", "day"])
    assert [list(map(str, row)) for row in kept] == [["town", "day"], ["c d", "8"], ["zé", "8"]]
    monkeypatch.chdir(next((folder / "day=7").iterdir()))
    assert dense(reader.like("part-0.parquet", data)) == dense(data)[:2]
    with pytest.raises(InputError, match="lacks 'day', 'town'"):
        reader.like(flat(reader, TABLE.select(["x"])), data)


def test_a_folder_that_was_typed_is_no_column_in_training(reader):
    data = reader.train(partitioned(reader) / "day=8", label="won")
    assert data.description.encoding["columns"] == ["x", "won", "town"]


@pytest.mark.parametrize(
    "options", [{}, {"label": -1}, {"label": "-1"}, {"label": 1}, {"ignore": ("town",)}]
)
def test_the_label_stays_the_files_last_column(reader, options):
    data = reader.train(folder := partitioned(reader), **options)
    assert data.description.encoding["label"] == "won"
    assert reader.train(folder, like=data.description, **options).id == data.id


def test_a_folder_may_be_the_label(reader):
    table = TABLE.select(["x", "won"]).rename_columns(["x", "label"])
    data = reader.train(partitioned(reader, table=table, by=["label"]))
    assert data.rows.labels.tolist() == [0, 0, 0, 1, 1, 1]


def test_a_model_without_those_columns_reads_the_folder_as_before(reader):
    """Version 0.1.0 trained on the files' columns alone."""
    earlier, folder = reader.train(flat(reader, TABLE.select(["x", "won"]))), partitioned(reader)
    assert dense(reader.like(folder, earlier)) == dense(earlier)
    for options in {"label": -1}, {"ignore": ("day", "town")}:
        assert reader.train(folder, like=earlier.description, **options).id == earlier.id
    assert dense(reader.train(folder, ignore=("day", "town"))) == dense(earlier)


def test_a_files_own_column_wins(reader):
    reader.file("t/day=1/a.csv", "Day,label\n5,0\n")
    reader.file("t/day=2/a.csv", "Day,label\n6,1\n")
    assert dense(reader.train(reader.folder / "t", scale="none")) == [[5], [6]]


def test_files_without_a_header_keep_their_positions(reader):
    reader.file("t/day=1/a.csv", "0.5,0\n1.5,1\n")
    reader.file("t/day=2/a.csv", "2.5,0\n3.5,1\n")
    assert reader.train(reader.folder / "t").description.encoding["columns"] == ["0", "1"]
    assert "left out 'day'" in reader.said
