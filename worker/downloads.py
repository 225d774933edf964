"""Fetches a job's plan, rows and sequences from the master. Calls block, and are safe in threads."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np

from croupier.base.arrays import Array
from croupier.base.tensorfile import read_bundle
from croupier.data.rows import Rows
from croupier.data.splits import Split
from croupier.job.plan import Plan
from croupier.rpc.channels import Metadata
from croupier.rpc.messages import rows_from_block
from croupier.rpc.status import error_of, is_lost_connection
from croupier.v1 import worker_pb2 as api

_ROWS_PER_REQUEST = 1 << 20


class ConnectionLostError(Exception):
    """The connection failed, which is no fault of the batch's."""


class StaleRequestError(Exception):
    """The job or the epoch is over, so the master no longer wants the answer."""


class Downloader:
    def __init__(self, stub: Any, metadata: Metadata, job: int) -> None:
        self._stub = stub
        self._metadata = metadata
        self._job = job

    def _call(self, method: Any, request: Any) -> Iterator[Any]:
        try:
            yield from method(request, metadata=self._metadata)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                raise StaleRequestError(error.details()) from None
            if is_lost_connection(error):
                raise ConnectionLostError(error.details()) from None
            raise error_of(error, "the master's address") from None
        except ValueError as error:  # the channel has been closed
            raise ConnectionLostError(str(error)) from None

    def plan(self, scratch: Path) -> Plan:
        # A cleaner of temporary files may have removed it.
        scratch.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=scratch) as file:
            for chunk in self._call(self._stub.FetchPlan, api.JobHandle(job=self._job)):
                file.write(chunk.data)
            file.flush()
            return Plan.from_bundle(read_bundle(Path(file.name), "plan"))

    def rows(self, split: Split, numbers: Array | None, width: int) -> Iterator[Rows]:
        """All rows, if `numbers` is None."""
        starts = [0] if numbers is None else range(0, len(numbers), _ROWS_PER_REQUEST)
        for start in starts:
            picked = (
                b"" if numbers is None else numbers[start : start + _ROWS_PER_REQUEST].tobytes()
            )
            request = api.FetchRowsRequest(job=self._job, split=split, rows=picked)
            for block in self._call(self._stub.FetchRows, request):
                yield rows_from_block(block, width)

    def sequence(self, epoch: int) -> Array:
        request = api.FetchSequenceRequest(job=self._job, epoch=epoch)
        data = b"".join(chunk.data for chunk in self._call(self._stub.FetchSequence, request))
        return np.frombuffer(data, np.uint32)
