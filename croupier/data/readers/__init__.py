"""Turns files, arrays and frames into rows. docs/data.md gives the rules.

Training fits a `Description`. All other data is encoded by that description alone, so test rows and
predictions line up with the training rows. Each format's libraries load only when it is read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from croupier.base.arrays import Array
from croupier.base.formats import check_format
from croupier.data.dataset import Description
from croupier.data.readers import hashing, matrices, storing
from croupier.data.readers.labels import LabelCoder
from croupier.data.readers.sources import Located, check_address, locate, sample_test
from croupier.data.reading import Notify, ReadOptions, Source, TrainingData
from croupier.data.rows import Rows
from croupier.data.splits import Holdout, Split, with_labels
from croupier.errors import InputError

if TYPE_CHECKING:
    from croupier.data.readers.tables.table import Table

__all__ = [
    "check_options",
    "parent_features",
    "read_cells",
    "read_like",
    "read_training",
    "sample_test",
]

_TABLE_OPTIONS = ("label", "ignore", "weight", "categorical", "numeric", "text", "hash_bits")


def read_training(
    source: Source,
    test_source: Source | None,
    options: ReadOptions,
    folder: Path,
    notify: Notify,
    like: Description | None = None,
) -> TrainingData:
    """Writes the data sets under `folder`. With `like`, a table gains at most some categories."""
    # All are found first, so that a mistyped name does not wait for the training data.
    sources = {Split.TEST: test_source, Split.VALIDATION: options.validation_source}
    for each in sources.values():
        check_address(each)
    data = locate(
        source, table_expected=like is not None and _is_table(like), encoding=options.encoding
    )
    scored = {
        split: locate(each, table_expected=data.is_table, encoding=options.encoding)
        for split, each in sources.items()
        if each is not None
    }
    non_table = "" if data.is_table else f"{data.name} ({data.format})"
    hashing.check_bits(options.hash_bits)
    own = replace(options, hash_bits=None) if data.format == "LIBSVM" else options
    holdout = check_options(own, Split.TEST in scored, non_table)
    if data.format == "LIBSVM" and options.hash_bits:
        if like and like.encoding.get("hash_bits") != options.hash_bits:
            raise InputError("--hash-bits would change the encoding, which --init keeps as it is")
        like = like or matrices.describe_hashed(options.hash_bits)
    if holdout.needs_rows:
        holdout = replace(holdout, rows=_count_rows(data, like))
    if data.format == "LIBSVM" and like is None:
        stored = matrices.store_libsvm(data, holdout, folder, notify)
    else:
        description, table = _describe(data, options, holdout, folder, notify, like)
        coder = LabelCoder(description.label_names, data.name)
        pieces = _encode(data, description, coder, notify, labelled=True, table=table)
        stored = storing.store_training(pieces, description, coder, holdout, folder)
    description, by_split = stored.train.description, stored.by_split
    for split, other in scored.items():
        coder = LabelCoder(description.label_names, other.name)
        pieces = _encode(other, description, coder, notify, labelled=True)
        by_split[split] = storing.store_scored(
            pieces, description, coder, folder / split.name.lower()
        )
    return TrainingData.of(by_split)


def _count_rows(data: Located, like: Description | None) -> int:
    if not data.is_table:
        return matrices.count_rows(data, like.encoding.get("hash_bits") if like else None)
    from croupier.data.readers.tables.encoding import Encoding
    from croupier.data.readers.tables.table import Table

    table = Table(data, Encoding.from_dict(like.encoding) if like and _is_table(like) else None)
    # By a column whose name no other has.
    column = next((x for x in table.columns if x and table.columns.count(x) == 1), table.columns[0])
    return sum(map(len, table.batches([column])))


def check_options(options: ReadOptions, has_test: bool, non_table: str) -> Holdout:
    """`non_table` names the data, unless that is a table."""
    if options.holdout is not None and has_test:
        raise InputError("--holdout and --test both give the test rows; choose one")
    for name in _TABLE_OPTIONS:
        if non_table and getattr(options, name) not in (None, (), []):
            raise InputError(
                f"--{name.replace('_', '-')} applies to tables (CSV, Parquet, DataFrames), "
                f"not to {non_table}"
            )
    return options.holdout_rule()


def read_like(
    source: Source,
    description: Description,
    notify: Notify,
    *,
    labelled: bool,
    encoding: str | None = None,
) -> Iterator[Rows]:
    """Streams rows encoded as the training rows were.

    Without `labelled`, every row comes back, with the label 0. With it, a table's rows whose label
    is missing are left out, and counted through `notify`.
    """
    data = locate(source, table_expected=_is_table(description), encoding=encoding)
    coder = LabelCoder(description.label_names, data.name)
    count = 0
    for piece in _encode(data, description, coder, notify, labelled):
        if len(rows := with_labels(piece)):
            count += len(rows)
            yield rows
    if not count:
        raise storing.no_rows(data.name)


def read_cells(
    source: Source, description: Description, columns: Sequence[str], encoding: str | None = None
) -> Iterator[Sequence[str]]:
    """The names of these columns, and then their cells for each row of `read_like` without labels."""
    if not _is_table(description):
        raise InputError("--keep copies a table's columns, and this model reads no tables")
    from croupier.data.readers.tables import copying

    return copying.read_cells(
        locate(source, table_expected=True, encoding=encoding), description, columns
    )


def parent_features(before: Description, after: Description) -> Array:
    """For each feature that `--init` has added to a table, the one that its value had before, or -1."""
    if not (before.is_table and after.is_table):
        return np.empty(0, np.intp)
    from croupier.data.readers.tables.encoding import Encoding
    from croupier.data.readers.tables.features import earlier_features

    return earlier_features(*(Encoding.from_dict(each.encoding) for each in (before, after)))


def _is_table(description: Description) -> bool:
    version = description.encoding.get("version", 0)
    check_format(version, storing.VERSION, "the model's encoding", InputError)
    return bool(description.encoding.get("kind", matrices.KIND) != matrices.KIND)


def _describe(
    data: Located,
    options: ReadOptions,
    holdout: Holdout,
    folder: Path,
    notify: Notify,
    like: Description | None,
) -> tuple[Description, "Table | None"]:
    """With the table, if that has kept its cells for the encoder."""
    if not data.is_table:
        return like or matrices.describe_pair(data, holdout), None
    from croupier.data.readers.tables import extending, fitting, partition_options, selection
    from croupier.data.readers.tables.table import Table

    if like is None:
        options = partition_options.for_fitting(data, table := Table(data), options, notify)
        return fitting.fit(data, table, options, holdout, folder / "spool", notify), table
    if _is_table(like):
        selection.check_unchanged(data, partition_options.for_model(data, options, like), like)
        if options.family != "torch":  # a user's module has a fixed number of inputs
            like = extending.extend(data, like, holdout, notify)
    return like, None


def _encode(
    data: Located,
    description: Description,
    coder: LabelCoder,
    notify: Notify,
    labelled: bool,
    table: "Table | None" = None,
) -> Iterator[Rows]:
    if _is_table(description):
        from croupier.data.readers.tables import encoder

        pieces = encoder.encode(table or data, description, coder, notify, labelled)
    else:
        pieces = matrices.encode(data, description, coder, notify, labelled)
    yield from _weighted(pieces, data) if labelled and data.weights is not None else pieces
    coder.report(notify)


def _weighted(pieces: Iterator[Rows], data: Located) -> Iterator[Rows]:
    weights, start = np.asarray(data.weights), 0
    if weights.dtype.kind not in "biuf" or weights.shape != (len(data.labels),):
        raise InputError(f"{data.name}: in (X, y, weights), there must be one weight for each row")
    for rows in pieces:
        if rows.weights is not None:
            raise InputError("--weight does not apply to (X, y, weights), which has its weights")
        yield replace(
            rows, weights=weights[start : (start := start + len(rows))].astype(np.float64)
        )
