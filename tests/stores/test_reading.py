"""Data in a store gives the rows that the same files give on a disk."""

import gzip
import io
import shutil

import numpy as np
import pytest
from pyarrow import parquet

from croupier.base.stores import as_address, buckets, downloads
from croupier.data.readers.parts import local_parts, stored_parts
from croupier.errors import AccessError, DiskError, InputError, StorageError
from tests.data.test_folders import rows, write_part
from tests.faults.relay import DOWN, Relay
from tests.support import make_data

pytestmark = pytest.mark.slow


def through(relay, url):
    return f"{url}?endpoint_override={relay.address}&scheme=http"


def csv_text(count, seed=0):
    X, y = make_data(count, 3, seed=seed)
    return "a,b,c,label\n" + "".join(
        f"{a},{b},{c},{label}\n" for (a, b, c), label in zip(X, y, strict=True)
    )


def test_each_format_gives_the_local_data_set(bucket, reader, temporary):
    X, y = make_data()
    np.savez(arrays := io.BytesIO(), X=X, y=y)
    parquet.write_table(rows(1, 2, 3), table := io.BytesIO())
    contents = {
        "a b+c%20é.csv": csv_text(50).encode(),
        "t.tsv.gz": gzip.compress(csv_text(50).replace(",", "\t").encode()),
        "rows.svm": b"1 1:0.5\n0 2:1\n",
        "arrays.npz": arrays.getvalue(),
        "t.parquet": table.getvalue(),
    }
    for name, content in contents.items():
        url, path = bucket.put(name, content), reader.file(name, content)
        stored, local = reader.both(url, url, validation=url), reader.both(path, path)
        assert (stored.train.id, stored.test.id) == (local.train.id, local.test.id)
        assert stored.validation.id == local.test.id
        assert not list(temporary.iterdir())


def test_a_name_stands_for_the_same_parts_as_on_a_disk(bucket, reader):
    names = "part-2.csv part-10.csv _SUCCESS .crc a/1.csv a/2.txt a/b/3.csv ab/4.csv x[1]/5.csv"
    for name in [*names.split(), "_temporary/0/6.csv", "a/_tmp/7.csv", "a/.b/8.csv"]:
        reader.file(f"_t/{name}", "")
    url = bucket.copy(root := reader.folder / "_t", "_t")
    patterns = "/ /a /a/ /* /*.csv /part-?.csv /** /**/*.csv /a* /*/*.csv /a/**/b /[a]/[12].* /x[1]"
    for pattern in [*patterns.split(), "/_temporary", "/_*/0", "/_SUCCESS", "/**/_tmp/*"]:
        local = local_parts(pattern, root.joinpath(pattern[1:]))
        stored = stored_parts(as_address(url + pattern))
        assert [f"{url}/{each.relative_to(root)}" for each in local] == list(map(str, stored))


def test_over_a_thousand_parts_through_a_connection_that_breaks(bucket, reader):
    for part in range(1100):
        reader.file(f"t/day={part % 7}/part-{part}.csv", csv_text(3, part))
    url = bucket.copy(reader.folder / "t", "t")
    with Relay(bucket.endpoint) as relay:
        relay.breaks[DOWN] = list(range(50_000, 2_000_000, 150_000))
        stored = reader.train(through(relay, url))
        assert not relay.breaks[DOWN]
    assert len(stored) == 3300 and "day" in stored.description.encoding["columns"]
    assert stored.id == reader.train(reader.folder / "t").id


def test_a_break_in_a_large_object_costs_only_its_ranges(bucket, reader, monkeypatch):
    monkeypatch.setattr(downloads, "RANGE_BYTES", 1 << 15)
    url = bucket.put("t.csv", content := csv_text(60_000).encode())
    with Relay(bucket.endpoint) as relay:
        relay.breaks[DOWN] = [len(content) // 2, len(content) * 3 // 4, len(content)]
        stored = reader.train(through(relay, url))
        assert not relay.breaks[DOWN] and relay.moved[DOWN] < 2 * len(content)
    assert stored.id == reader.train(reader.file("t.csv", content)).id


def test_a_link_that_stays_broken_is_an_error(bucket, reader, monkeypatch):
    monkeypatch.setattr(buckets, "PAUSES_S", ())
    url = bucket.put("t.csv", csv_text(20_000).encode())
    with Relay(bucket.endpoint) as relay:
        relay.breaks[DOWN] = [100_000] * 100_000
        with pytest.raises(StorageError, match=f"{url}: the store keeps failing"):
            reader.train(through(relay, url))


def test_an_object_that_is_replaced_meanwhile_is_not_mixed(bucket, reader, monkeypatch):
    monkeypatch.setattr(downloads, "RANGE_BYTES", 8)
    monkeypatch.setattr(buckets, "_CALLS_AT_ONCE", 1)
    url, read_range = bucket.put("t.svm", b"1 1:0.5\n0 2:0.5\n"), downloads._read_range

    def read_and_replace(*arguments):
        found = read_range(*arguments)
        bucket.put("t.svm", b"0 3:0.5\n1 4:0.5\n")
        return found

    monkeypatch.setattr(downloads, "_read_range", read_and_replace)
    with pytest.raises(StorageError, match="replaced while it was being read"):
        reader.train(url)


def test_faults_name_the_address(bucket, reader, monkeypatch):
    monkeypatch.setattr(buckets, "PAUSES_S", ())
    url = bucket.put("t/1.svm", b"1 1:0.5\n0 2:x\n")
    with pytest.raises(InputError, match=f"^{url}, line 2"):
        reader.train(f"{bucket.url}/t")
    for missing in f"{bucket.url}/u", f"{bucket.url}/t/*.csv", "s3://no-bucket/t":
        with pytest.raises(InputError, match="no such object or folder"):
            reader.both(url, missing)
    with pytest.raises(AccessError, match=f"^{url}: access is denied") as denial:
        reader.train(url.replace("://", "://someone:HUSH@"))
    assert "HUSH" not in str(denial.value)
    full = shutil.disk_usage(".")._replace(free=3)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    with pytest.raises(DiskError, match="TMPDIR"):
        reader.train(url)


def test_a_delta_table_gives_its_live_rows(bucket, reader):
    deltalake, folder = pytest.importorskip("deltalake"), reader.folder / "t"
    deltalake.write_deltalake(folder, rows(1, 2, town=["a", "b"]), partition_by="town")
    deltalake.write_deltalake(folder, rows(3, 4, 5, town=["a b", "c%", "c%"]), mode="overwrite")
    deltalake.DeltaTable(folder).delete("label = 4")
    stored = reader.train(bucket.copy(folder, "t"))
    assert stored.rows.labels.tolist() == [3, 5] and stored.id == reader.train(folder).id


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/1.metadata.json", ".hoodie/x"])
def test_the_files_of_a_table_are_never_read_as_parts(bucket, reader, log):
    reader.file(f"lake/t/{log}", "{}")
    write_part(reader.folder / "lake/t/data/day=1/part.parquet", 1, 2)
    url = bucket.copy(reader.folder / "lake", "lake")
    for source in "", "/t/data/day=1", "/t/**/*.parquet", "/*/data":
        with pytest.raises(InputError, match=f"table {url}/t,"):
            reader.train(url + source)
