"""Turns a table's batches into rows, by a fitted encoding alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from croupier.base.arrays import Array
from croupier.base.threads import parallel_map
from croupier.base.wording import counted, quoted
from croupier.data.dataset import Description
from croupier.data.readers.labels import LabelCoder
from croupier.data.readers.sources import Located
from croupier.data.readers.tables import cells
from croupier.data.readers.tables.assembly import assemble
from croupier.data.readers.tables.cells import Batch, Column
from croupier.data.readers.tables.drift import Drift
from croupier.data.readers.tables.encoding import Encoding
from croupier.data.readers.tables.features import column_encoders
from croupier.data.readers.tables.fields import FieldCoder
from croupier.data.readers.tables.label import NA
from croupier.data.readers.tables.selection import match_columns
from croupier.data.readers.tables.table import Table
from croupier.data.reading import Notify
from croupier.data.rows import Features, Rows

# Rows are held back until this many show that each column can be read.
_ROWS_TO_JUDGE = 100


def encode(
    table: Located | Table,
    description: Description,
    coder: LabelCoder,
    notify: Notify,
    labelled: bool,
) -> Iterator[Rows]:
    """Gives one row for each of the table's. A missing label is NaN."""
    encoding = Encoding.from_dict(description.encoding)
    if isinstance(table, Located):
        table = Table(table if labelled else replace(table, labels=None), encoding, not labelled)
    offered = match_columns(table, encoding, labelled)
    wanted = encoding.inputs + ([encoding.label] if labelled else [])
    if labelled and encoding.weight in offered:
        wanted.append(encoding.weight)
    elif labelled and encoding.weight:
        notify(f"{table.name}: has no column {quoted(encoding.weight)}, so every row weighs 1.")
    encoders, drift, unlabelled = column_encoders(encoding), Drift(encoding, table.name), 0
    held: list[Rows] = []
    fields = None if encoding.fields is None else FieldCoder(encoding)

    def encode_inputs(batch: Batch) -> tuple[Batch, Features, Drift]:
        columns, own = dict(zip(wanted, batch.columns, strict=True)), Drift(encoding, table.name)
        own.rows = len(batch)
        entries = [x for each in encoders for x in each.entries(batch, columns[each.name], own)]
        return (
            batch,
            fields.features(entries) if fields else assemble(entries, len(batch), encoding),
            own,
        )

    batches = table.batches([offered[name] for name in wanted])
    # A batch of text takes many times its size as words, so only one is worked on at a time.
    encoded = (
        map(encode_inputs, batches) if encoding.texts else parallel_map(encode_inputs, batches)
    )
    for batch, features, own_drift in encoded:
        columns = dict(zip(wanted, batch.columns, strict=True))
        labels, weights = np.zeros(len(batch)), None
        if labelled:
            labels = _labels(batch, columns[encoding.label], coder, encoding.units)
            unlabelled += int(np.count_nonzero(np.isnan(labels)))
        if encoding.weight in columns:
            weights = batch.numbers(column := columns[encoding.weight], encoding.units).values
            faulty = ~(weights >= 0) & ~np.isnan(labels)
            batch.refuse(column, faulty, "the weight {} is not a number from 0 up")
        held.append(Rows(features, labels, weights))
        drift.add(own_drift)
        if drift.rows >= _ROWS_TO_JUDGE:
            drift.refuse_unreadable()
            yield from held
            held.clear()
    drift.refuse_unreadable()
    yield from held
    pa.default_memory_pool().release_unused()
    table.report(notify)
    if unlabelled:
        notify(
            f"{table.name}: left out {counted(unlabelled, 'row')} with no label (blank, or such as NA)."
        )
    for notice in drift.notices():
        notify(notice)


def _labels(batch: Batch, column: Column, coder: LabelCoder, units: bool) -> Array:
    if not coder.known:
        found = batch.numbers(column, units)
        batch.refuse(
            column, found.words, "the label {} is not a number, as the training labels are"
        )
        return found.values
    coded = cells.categories(column, keep_na=NA in coder.known)
    texts = coded.texts.to_pylist()
    filled = np.array([bool(text) for text in texts])
    places = np.where(filled, np.cumsum(filled) - 1, -1)[coded.places]
    return coder.encode_places(list(filter(None, texts)), places)
