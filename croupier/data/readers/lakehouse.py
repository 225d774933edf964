"""Delta Lake, Iceberg and Hudi tables. Their folders keep deleted rows, so only a log says what is live."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from croupier.base.stores import Address, Downloads, Location
from croupier.base.stores.downloads import download
from croupier.errors import AccessError, InputError

_DATA_SUFFIXES = (".parquet", ".orc", ".avro")
_DELTA_LOG = "_delta_log"
_LOGS = (_DELTA_LOG, ".hoodie", "metadata")


@dataclass(frozen=True)
class Snapshot:
    """A Delta Lake table's newest version. A commit between two passes does not change it."""

    rows: Any  # an Arrow dataset
    downloads: Downloads | None = None  # where its files are, if they came from a store


def is_delta(folder: Location) -> bool:
    if isinstance(folder, Path):
        return (folder / _DELTA_LOG).is_dir()
    with suppress(AccessError):  # which listing the parts then reports
        return folder.is_dir() and (folder / _DELTA_LOG).is_dir()
    return False


def open_delta(name: str, folder: Location) -> Snapshot:
    """Of a table in a store, the log is downloaded, and then the files that it calls live."""
    if isinstance(folder, Path):
        return Snapshot(_read_log(name, folder))
    downloads = Downloads()
    stored = {str(each.key.relative_to(folder.key)): each for each in folder.objects()}

    def fetch(paths: Iterable[str]) -> None:
        targets = {}
        for path in paths:
            if path not in stored or ".." in path.split("/"):
                raise InputError(f"{name}: its file {path} is missing")
            targets[stored[path]] = downloads.folder / path
        download(targets, downloads.folder)

    fetch(path for path in stored if path.startswith(f"{_DELTA_LOG}/"))
    rows = _read_log(name, downloads.folder)
    fetch(each.path for each in rows.get_fragments())
    return Snapshot(rows, downloads)


def _read_log(name: str, folder: Path) -> Any:
    from pyarrow import fs

    export = "export its rows as plain Parquet"
    try:
        deltalake = import_module("deltalake")
    except ImportError:
        raise InputError(
            f"{name}: a Delta Lake table. Run pip install deltalake, or {export}"
        ) from None
    try:
        table = deltalake.DeltaTable(folder.resolve())
        # Arrow knows neither: it would give deleted rows, and columns of nulls.
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        if "deletionVectors" in (table.protocol().reader_features or ()) or mapping != "none":
            raise InputError(
                f"{name}: a Delta Lake table with deletion vectors or column mapping, which "
                f"Croupier does not read; {export}"
            )
        files = fs.SubTreeFileSystem(str(folder.resolve()), fs.LocalFileSystem())
        return table.to_pyarrow_dataset(filesystem=files)
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise InputError(f"{name}: cannot read this Delta Lake table ({error}); {export}") from None


def refuse_table_files(name: str, paths: Iterable[Path]) -> None:
    """For the files that a folder or a glob names. A table may be any folder above them."""
    parts = [path for path in paths if path.suffix in _DATA_SUFFIXES]
    # A link may lead into a table, or a table's files may be links.
    direct = {each for path in parts for each in (path.parent.resolve(), path.resolve().parent)}
    folders = direct.union(*(each.parents for each in direct))
    for folder in sorted(folders, reverse=True):
        _refuse_table(name, folder)


def refuse_table_objects(
    name: str, objects: Iterable[Address], root: Address, listing: Iterable[Address]
) -> None:
    """The same in a store. `listing` has what lies below `root`, which saves asking of each folder."""
    folders = {x for each in objects if each.suffix in _DATA_SUFFIXES for x in each.parents}
    logs = {x for each in listing for x in each.parents if x.name in _LOGS}
    suspects = folders & {root, *root.parents, *(each.parent for each in logs)}
    for folder in sorted(suspects, key=str, reverse=True):
        with suppress(AccessError):  # credentials may reach no higher than the data
            _refuse_table(name, folder)


def _refuse_table(name: str, folder: Location) -> None:
    if is_delta(folder):
        kind, remedy = "Delta Lake", "Give that folder itself, or export the rows that you want"
    elif (folder / ".hoodie").is_dir():
        kind, remedy = "Hudi", "Export the table's rows"
    elif _is_iceberg(folder):
        kind, remedy = "Iceberg", "Export the table's rows"
    else:
        return
    raise InputError(
        f"{name}: names files of the {kind} table {folder}, which can hold deleted rows. "
        f"{remedy} as plain Parquet"
    )


def _is_iceberg(folder: Location) -> bool:
    with suppress(OSError):
        return any(".metadata.json" in each.name for each in (folder / "metadata").iterdir())
    return False
