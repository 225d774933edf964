"""The clients' API. protos/croupier/v1/master.proto is its reference."""

import asyncio
import hashlib
import re
from bisect import bisect_right
from collections.abc import AsyncIterator
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

from croupier.base.tensorfile import read_bundle
from croupier.data.dataset import PIECE_BYTES, Dataset
from croupier.data.splits import Split
from croupier.errors import InputError, NotFoundError
from croupier.inference import modelfile
from croupier.inference.modelfile import MODEL
from croupier.rpc.channels import OFFSET_KEY
from croupier.rpc.messages import UNFINISHED, chunks, scheduling_from, spec_from
from croupier.training.folder import REPORT, STATE
from croupier.v1 import master_pb2 as api
from croupier.v1.data_pb2 import Chunk
from croupier.v1.master_pb2_grpc import MasterServicer
from ps.jobs.results import open_result, result_file, unstored_model
from ps.machine.effects import Notice
from ps.monitoring.monitor import Monitor
from ps.security.guard import with_status
from ps.services.pacing import Pacer
from ps.services.uploads import AttachmentUpload, DatasetUpload, Uploads
from ps.storage.content import DAMAGE

_REPORT_EVERY_S = 0.2
_METRICS_AT_ONCE, _WEIGHTS_AT_ONCE = 2000, 200_000
_PAGE_SIZE, _LARGEST_PAGE, _REASON_IN_LISTS = 100, 500, 1000
_FILES = {
    api.FetchFileRequest.MODEL: MODEL,
    api.FetchFileRequest.STATE: STATE,
    api.FetchFileRequest.REPORT: REPORT,
}


def _page(request: api.PageRequest, token_pattern: str) -> tuple[int, str]:
    if request.page_token and not re.fullmatch(token_pattern, request.page_token):
        raise InputError("page_token must be the next_page_token of the page before")
    return min(request.page_size or _PAGE_SIZE, _LARGEST_PAGE), request.page_token


def _dataset_message(data: Dataset) -> api.Dataset:
    return api.Dataset(
        id=data.id,
        rows=len(data),
        features=data.description.features,
        bytes=data.rows.nbytes,
        last_used=data.folder.stat().st_mtime,
    )


def _dataset_messages(folders: list[Path]) -> list[api.Dataset]:
    messages = []
    for folder in folders:
        with suppress(*DAMAGE):
            messages.append(_dataset_message(Dataset(folder)))
    return messages


async def file_chunks(path: Path) -> AsyncIterator[Chunk]:
    with path.open("rb") as file:
        async for chunk in _rest_of(file):
            yield chunk


async def _rest_of(file: BinaryIO) -> AsyncIterator[Chunk]:
    pieces = chunks(file)
    while chunk := await asyncio.to_thread(next, pieces, None):
        yield chunk


def _skip_received(file: BinaryIO, request: api.FetchFileRequest) -> None:
    """Skips nothing if the file has changed since, as a running job's model does."""
    digest = hashlib.sha256()
    while data := file.read(min(PIECE_BYTES, request.offset - file.tell())):
        digest.update(data)
    if digest.digest() != request.received_sha256:
        file.seek(0)


class ClientService(MasterServicer):
    def __init__(self, monitor: Monitor, pacer: Pacer) -> None:
        self._pacer = pacer
        self._master = monitor.master
        self._monitor = monitor
        self._uploads = Uploads(self._master.store, self._master.settings.max_dataset_bytes)

    async def _dataset(self, identifier: str) -> api.Dataset:
        data = await asyncio.to_thread(self._master.store.dataset, identifier)
        try:
            return _dataset_message(data)
        except FileNotFoundError:
            raise NotFoundError(f"the data set {identifier} has just been deleted") from None

    @with_status
    async def UploadDataset(self, _: Any, context: Any) -> api.Dataset:
        return await self._dataset(await self._uploads.receive(DatasetUpload, context))

    @with_status
    async def GetDataset(self, request: api.DatasetId, _: Any) -> api.Dataset:
        return await self._dataset(request.id)

    @with_status
    async def ListDatasets(self, request: api.PageRequest, _: Any) -> api.DatasetPage:
        size, after = _page(request, "[0-9a-f]{64}")
        folders = [each for each in self._master.store.dataset_folders() if each.name > after]
        listed = await asyncio.to_thread(_dataset_messages, folders[:size])
        token = folders[size - 1].name if len(folders) > size else ""
        return api.DatasetPage(datasets=listed, next_page_token=token)

    @with_status
    async def DeleteDataset(self, request: api.DatasetId, _: Any) -> api.Empty:
        await self._master.delete_dataset(request.id)
        return api.Empty()

    @with_status
    async def UploadAttachment(self, _: Any, context: Any) -> api.Attachment:
        return api.Attachment(id=await self._uploads.receive(AttachmentUpload, context))

    @with_status
    async def GetUpload(self, request: api.UploadName, _: Any) -> api.Upload:
        return api.Upload(messages=self._uploads.messages_held(request.name))

    @with_status
    async def Acknowledge(self, request: api.Ticket, _: Any) -> api.Empty:
        self._pacer.acknowledge(request.value)
        return api.Empty()

    @with_status
    async def CreateJob(self, request: api.CreateJobRequest, _: Any) -> api.Job:
        if not request.dataset:
            raise InputError("`dataset` is needed: the id that UploadDataset gave")
        spec = spec_from(request.spec)
        identifiers = request.dataset, request.test_dataset, request.validation_dataset
        datasets = dict(zip(Split, identifiers, strict=True))
        return await self._master.create(
            request.name, datasets, spec, scheduling_from(request), request.data_name
        )

    @with_status
    async def GetJob(self, request: api.JobName, _: Any) -> api.Job:
        return self._monitor.job(request.name)

    @with_status
    async def ListJobs(self, request: api.PageRequest, _: Any) -> api.JobPage:
        size, before = _page(request, "[0-9]{1,18}")
        found = self._master.records.page(int(before or 10**18), size + 1)
        page = api.JobPage(next_page_token=str(found[size - 1][0]) if len(found) > size else "")
        for _, record in found[:size]:
            runner = self._master.runners.get(record.name)
            job = self._monitor.with_throughput(runner.status()) if runner else record
            del job.labels[:], job.notes[:]
            job.reason = job.reason[:_REASON_IN_LISTS]
            page.jobs.append(job)
        return page

    @with_status
    async def WatchJob(self, request: api.WatchJobRequest, _: Any) -> AsyncIterator[api.JobUpdate]:
        """Each watcher reads the job at its own pace, so nothing queues up for a slow one."""
        name, after_step = request.name, request.after_step
        timeline, after_event = self._monitor.timeline, 0
        rewinds = runner.rewinds if (runner := self._master.runners.get(name)) else []
        rewinds_seen = len(rewinds)
        while True:
            status, runner = self._monitor.job(name), self._master.runners.get(name)
            events, after_event = timeline.of_job(status, after_event), timeline.latest
            history = await self._master.history(name)
            # Evaluations that an audit has undone are sent again as they are made again.
            after_step, rewinds_seen = min([after_step, *rewinds[rewinds_seen:]]), len(rewinds)
            sent = bisect_right(history, after_step, key=itemgetter("step"))
            fresh = history[sent : sent + _METRICS_AT_ONCE]
            more = sent + len(fresh) < len(history)
            yield api.JobUpdate(
                job=status,
                metrics=[api.Metrics(values=each) for each in fresh],
                events=events[-_PAGE_SIZE:],
                shares=self._monitor.shares(name),
            )
            after_step = int(fresh[-1]["step"]) if fresh else after_step
            if not more and status.state not in UNFINISHED:
                return
            if not more and runner:
                with suppress(TimeoutError):
                    await asyncio.wait_for(runner.finished.wait(), _REPORT_EVERY_S)

    @with_status
    async def CancelJob(self, request: api.JobName, _: Any) -> api.Job:
        return await self._master.cancel(request.name)

    @with_status
    async def DeleteJob(self, request: api.JobName, _: Any) -> api.Empty:
        await self._master.delete(request.name)
        self._master.driver.announce(
            Notice("deleted", f"Job {request.name} deleted", job=request.name)
        )
        return api.Empty()

    @with_status
    async def FetchFile(self, request: api.FetchFileRequest, context: Any) -> AsyncIterator[Chunk]:
        if (file := _FILES.get(request.file)) is None:
            raise InputError("`file` must be MODEL, STATE or REPORT")
        async with open_result(self._master, request.name, file) as source:
            await asyncio.to_thread(_skip_received, source, request)
            await context.send_initial_metadata([(OFFSET_KEY, str(source.tell()))])
            async for chunk in _rest_of(source):
                yield chunk

    @with_status
    async def PullWeights(self, request: api.JobName, _: Any) -> AsyncIterator[api.WeightsPiece]:
        if (model := await unstored_model(self._master, request.name)) is None:
            path = result_file(self._master, request.name, MODEL)
            model = await asyncio.to_thread(read_bundle, path, modelfile.KIND)
        unfinished = model.facts.get("unfinished")
        step = unfinished["step"] if unfinished else self._master.status(request.name).step
        for name, tensor in sorted(model.tensors.items()):
            flat = tensor.reshape(-1)
            for start in range(0, len(flat), _WEIGHTS_AT_ONCE):
                values = flat[start : start + _WEIGHTS_AT_ONCE].astype(float).tolist()
                yield api.WeightsPiece(name=name, shape=tensor.shape, values=values, step=step)

    @with_status
    async def ListWorkers(self, request: api.PageRequest, _: Any) -> api.WorkerPage:
        size, after = _page(request, "[0-9]{1,18}")
        found = [worker for worker in self._master.driver.workers if worker > int(after or 0)]
        listed = [self._monitor.worker(worker) for worker in found[:size]]
        token = str(listed[-1].id) if len(found) > size else ""
        return api.WorkerPage(workers=listed, next_page_token=token)

    @with_status
    async def ListEvents(self, request: api.ListEventsRequest, _: Any) -> api.EventList:
        timeline, limit = self._monitor.timeline, min(request.limit or _PAGE_SIZE, _LARGEST_PAGE)
        if request.job:
            return api.EventList(events=timeline.of_job(self._master.status(request.job))[-limit:])
        return api.EventList(events=timeline.since()[-limit:])
