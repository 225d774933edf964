"""Rows, specs and files as protobuf messages, and back."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from math import prod
from typing import BinaryIO

import numpy as np

from croupier.base.arrays import Array
from croupier.data.dataset import PIECE_BYTES, Dataset, Description
from croupier.data.rows import DENSE_DTYPES, Csr, Features, Rows
from croupier.errors import InputError
from croupier.job.scheduling import Scheduling
from croupier.job.spec import JobSpec, PartialSpec, parse_local_steps
from croupier.v1 import data_pb2, master_pb2

UNFINISHED = (master_pb2.Job.WAITING, master_pb2.Job.RUNNING)


def spec_message(spec: JobSpec) -> master_pb2.JobSpec:
    fields = asdict(spec)
    fields["local_steps"] = str(spec.local_steps)
    return master_pb2.JobSpec(**fields)


def spec_from(message: master_pb2.JobSpec) -> JobSpec:
    given = {field.name: value for field, value in message.ListFields()}
    if message.HasField("local_steps"):
        given["local_steps"] = parse_local_steps(message.local_steps)
    return PartialSpec(**given) if message.init else JobSpec(**given)


def scheduling_from(message: master_pb2.CreateJobRequest | master_pb2.Job) -> Scheduling:
    audit = message.audit if message.HasField("audit") else Scheduling.audit
    return Scheduling(message.spread or Scheduling.spread, audit, message.one_arithmetic)


def _tensor(array: Array) -> data_pb2.Tensor:
    return data_pb2.Tensor(dtype=array.dtype.name, shape=array.shape, data=array.tobytes())


def _array(block: data_pb2.RowBlock, name: str, dtypes: Sequence[str], axes: int = 1) -> Array:
    tensor = getattr(block, name)
    if tensor.dtype not in dtypes or len(tensor.shape) != axes:
        raise InputError(f"the tensor `{name}` must be {' or '.join(dtypes)}, with {axes} axes")
    data = tensor.data
    if len(data) != prod(tensor.shape) * np.dtype(tensor.dtype).itemsize:
        raise InputError(f"the tensor `{name}` has {len(data)} bytes, which do not fit its shape")
    return np.frombuffer(data, tensor.dtype).reshape(tuple(tensor.shape))


def block_message(rows: Rows) -> data_pb2.RowBlock:
    arrays = {"labels": rows.labels, "weights": rows.weights}
    if isinstance(features := rows.features, Csr):
        arrays |= {name: getattr(features, name) for name in ("indptr", "indices", "values")}
    else:
        arrays["dense"] = features
    return data_pb2.RowBlock(**{name: _tensor(a) for name, a in arrays.items() if a is not None})


def rows_from_block(block: data_pb2.RowBlock, width: int) -> Rows:
    features: Features
    if block.HasField("dense"):
        features = _array(block, "dense", DENSE_DTYPES, axes=2)
    else:
        indptr, indices = _array(block, "indptr", ["int64"]), _array(block, "indices", ["int32"])
        features = Csr(indptr, indices, _array(block, "values", ["float64"]), width)
    weights = _array(block, "weights", ["float64"]) if block.HasField("weights") else None
    axes = 2 if len(block.labels.shape) == 2 else 1
    return Rows(features, _array(block, "labels", ["float64"], axes), weights)


def rows_from_plain(rows: Sequence[data_pb2.Row], sparse: bool, rows_before: int) -> Rows:
    first = rows[0]
    for number, row in enumerate(rows, rows_before):
        if len(row.values) != len(row.indices if sparse else first.values):
            dense = f"rows of {len(first.values)} before it"
            wanted = f"{len(row.indices)} indices" if sparse else dense
            raise InputError(f"row {number} (from 0) has {len(row.values)} values, but {wanted}")
        if row.indices and not sparse:
            raise InputError(f"row {number} (from 0) has indices: set `sparse` in the header")
        if row.HasField("weight") != first.HasField("weight"):
            raise InputError(f"row {number} (from 0): give every row a weight, or none")
    values = np.array([value for row in rows for value in row.values], np.float64)
    features: Features
    if sparse:
        indptr = np.cumsum([0, *(len(row.values) for row in rows)])
        indices = np.array([index for row in rows for index in row.indices], np.int64)
        features = Csr(indptr, indices.clip(max=np.iinfo(np.int32).max).astype(np.int32), values, 0)
    else:
        features = values.reshape(len(rows), len(first.values))
    weights = np.array([row.weight for row in rows]) if first.HasField("weight") else None
    return Rows(features, np.array([row.label for row in rows]), weights)


def upload_messages(data: Dataset, piece_bytes: int) -> Iterator[master_pb2.UploadDatasetRequest]:
    description = data.description
    header = master_pb2.DatasetHeader(
        row_shape=description.row_shape,
        label_names=description.label_names,
        scaled=description.scaled,
        encoding_json=json.dumps(description.encoding),
        expected_bytes=data.rows.nbytes,
    )
    yield master_pb2.UploadDatasetRequest(header=header)
    for piece in data.pieces():
        count = max(1, len(piece) * piece_bytes // piece.nbytes)
        for start in range(0, len(piece), count):
            rows = piece[start : min(start + count, len(piece))]
            yield master_pb2.UploadDatasetRequest(block=block_message(rows))


def description_from(header: master_pb2.DatasetHeader, width: int) -> Description:
    try:
        encoding = json.loads(header.encoding_json or "{}")
    except (ValueError, RecursionError):
        encoding = None
    if not isinstance(encoding, dict):
        raise InputError("`encoding_json` must be empty, or a JSON object")
    shape = tuple(header.row_shape) or (width,)
    return Description(shape, tuple(header.label_names), header.scaled, encoding)


def chunks(file: BinaryIO, piece_bytes: int = PIECE_BYTES) -> Iterator[data_pb2.Chunk]:
    while data := file.read(piece_bytes):
        yield data_pb2.Chunk(data=data)
