"""Data whose columns are known by position: LIBSVM text, `.npz` files and arrays.

They share one encoding, so a model trained on any of them reads all the others.
"""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from croupier.base.wording import counted
from croupier.data.dataset import Description
from croupier.data.readers import storing
from croupier.data.readers.labels import LabelCoder
from croupier.data.readers.pairs import PIECE_BYTES, Pair
from croupier.data.readers.sources import Located
from croupier.data.reading import Notify, TrainingData
from croupier.data.rows import Csr, Rows, as_dense, as_sparse, offsets_of
from croupier.data.splits import Holdout, Split, SplitWriter
from croupier.errors import InputError

KIND = "matrix"


def _encoding(sparse: bool, first_index: int | None) -> dict[str, object]:
    return {"version": 1, "kind": KIND, "sparse": sparse, "first_index": first_index}


def describe_pair(source: Located, holdout: Holdout) -> Description:
    pair = Pair(source, labelled=True)
    encoding = _encoding(pair.is_sparse, None)
    if pair.label_columns > 1:
        encoding |= {"label_columns": pair.label_columns, "integer_labels": pair.has_integer_labels}
    return Description(pair.row_shape, pair.label_names(holdout), encoding=encoding)


def describe_hashed(bits: int) -> Description:
    encoding = _encoding(True, 0) | {"version": storing.VERSION, "hash_bits": bits}
    return Description((1 << bits,), encoding=encoding)


def store_libsvm(source: Located, holdout: Holdout, folder: Path, notify: Notify) -> TrainingData:
    """Reads the text once: unpacking is the main cost. Base and width are settled at the end."""
    from croupier.data.readers import libsvm

    first_index, end, widest = 1, 0, 0
    with SplitWriter(folder, holdout) as stored:
        for rows in libsvm.read(source.text_files, labelled=True):
            if not as_sparse(rows.features).indices.all():
                first_index = 0
            kept = stored.append(rows)
            end = max(end, int(as_sparse(kept.features).indices.max(initial=-1)) + 1)
            widest = max(widest, rows.features.shape[1])
        storing.check_counts(stored, source.name)
        if end == 0:
            raise InputError(f"{source.name}: no row has a feature; expected `label index:value …`")
        description = Description((end - first_index,), encoding=_encoding(True, first_index))
        data = {Split.TRAIN: stored.writers[Split.TRAIN].finish(description, first_index)}
        for split in holdout.shares:
            spooled = stored.writers[split].finish(Description((widest,)))
            aligned = _align_columns(
                spooled.pieces(), first_index, description, "the holdout", notify
            )
            place = folder / f"{split.prefix}aligned"
            data[split] = storing.store_scored(aligned, description, LabelCoder((), ""), place)
            shutil.rmtree(spooled.folder)
    return TrainingData.of(data)


def count_rows(source: Located, hash_bits: int | None) -> int:
    if source.format != "LIBSVM":
        return int(Pair(source, labelled=False).count)
    from croupier.data.readers import libsvm

    return sum(map(len, libsvm.read(source.text_files, labelled=True, hash_bits=hash_bits)))


def encode(
    source: Located, description: Description, coder: LabelCoder, notify: Notify, labelled: bool
) -> Iterator[Rows]:
    if source.format in ("CSV", "Parquet", "Delta Lake"):
        raise InputError(
            f"{source.name}: a {source.format} table, but the training data had no named columns; "
            "give LIBSVM text, an .npz file or arrays"
        )
    hash_bits = description.encoding.get("hash_bits")
    if hash_bits and source.format != "LIBSVM":
        raise InputError(
            f"{source.name}: the model hashes the indices of LIBSVM text, and needs that"
        )
    if source.format == "LIBSVM":
        from croupier.data.readers import libsvm

        first_index, label_columns = description.encoding.get("first_index"), 1
        if first_index is None:
            preview = libsvm.read(source.text_files, labelled=False)
            first_index = _first_index(preview, source.name, description.features, notify)
        pieces = libsvm.read(source.text_files, labelled=labelled, hash_bits=hash_bits)
        if labelled:
            pieces = (replace(rows, labels=coder.encode(rows.labels)) for rows in pieces)
    else:
        pair = Pair(source, labelled=labelled)
        if not pair.is_sparse:
            _check_shape(source.name, pair.row_shape, description)
        first_index, pieces, label_columns = 0, pair.pieces(coder), pair.label_columns
    if labelled and label_columns != (trained := description.encoding.get("label_columns", 1)):
        columns = counted(label_columns, "column")
        raise InputError(f"{source.name}: y has {columns}, but the training data's had {trained}")
    return _align_columns(pieces, first_index, description, source.name, notify)


def _check_shape(name: str, shape: tuple[int, ...], description: Description) -> None:
    if description.encoding.get("first_index") is not None and len(shape) == 1:
        return  # a LIBSVM file's width is only the highest index that it happened to use
    sides = [[side for side in each if side > 1] for each in (shape, description.row_shape)]
    transposed = min(map(len, sides)) > 1 and sides[0] != sides[1]
    if prod(shape) != description.features or transposed:
        known = description.row_shape
        raise InputError(f"{name}: rows have the shape {shape}, but the training rows had {known}")


def _first_index(pieces: Iterator[Rows], name: str, width: int, notify: Notify) -> int:
    """For a model that was trained on arrays, and so has no index base to remember."""
    end = 0
    for rows in pieces:
        if not as_sparse(rows.features).indices.all():
            return 0
        end = max(end, rows.features.shape[1])
    if end <= width:
        notify(
            f"{name}: indices are taken to count from 1, as LIBSVM's do. If they count "
            "from 0, write 0:0 as the first entry of any row."
        )
    return 1


def _align_columns(
    pieces: Iterator[Rows], first_index: int, description: Description, name: str, notify: Notify
) -> Iterator[Rows]:
    """Gives rows the training rows' width, and makes them sparse or dense as those are."""
    width, sparse = description.features, description.encoding.get("sparse", False)
    ignored, below_base = 0, False
    for rows in pieces:
        if not sparse and not isinstance(rows.features, Csr):
            yield rows
            continue
        features = as_sparse(rows.features)
        indices = features.indices - np.int32(first_index)
        known = (indices >= 0) & (indices < width)
        ignored += int(np.count_nonzero(features.values[~known]))
        below_base = below_base or bool((indices < 0).any())
        indptr = offsets_of(known)[features.indptr]
        fitted = replace(rows, features=Csr(indptr, indices[known], features.values[known], width))
        if sparse:
            yield fitted
            continue
        step = max(1, PIECE_BYTES // (8 * width))
        for start in range(0, len(fitted), step):
            part = fitted[start : start + step]
            yield replace(part, features=as_dense(part.features))
    if ignored:
        notify(f"{name}: ignored {counted(ignored, 'value')} in columns that training never saw.")
    if below_base:
        notify(
            f"{name}: uses index 0, but the training file counted from 1. If this file counts "
            "from 0, every column is off by one."
        )
