"""A job's model and other files, whether it has finished or not."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import BinaryIO

from croupier.base.tensorfile import Bundle, write_bundle
from croupier.errors import StateError
from croupier.inference.modelfile import KIND, MODEL
from croupier.rpc.descriptions import state_of
from croupier.rpc.messages import UNFINISHED
from croupier.training.attachments import Attachments
from croupier.training.lifecycle import Lifecycle
from croupier.v1.master_pb2 import Job
from ps.jobs.master import Master


def has_model(master: Master, job: Job) -> bool:
    """Whether there are trained weights to make a model of. It reads none of them."""
    if job.state in UNFINISHED:
        runner = master.runners.get(job.name)
        return bool(runner and runner.job and job.step)
    folder = master.folder(job.name)
    return (folder.path / MODEL).exists() or bool(folder.saved_step())


async def unstored_model(master: Master, name: str) -> Bundle | None:
    """That of a running job, or of a stopped one that has only its checkpoints."""
    job, runner = master.status(name), master.runners.get(name)
    if job.state in UNFINISHED:
        lifecycle = await runner.between_updates() if runner else None
        return lifecycle.last_good_model("running", diverged=False) if lifecycle else None
    folder = master.folder(name)
    if (folder.path / MODEL).exists() or not folder.saved_step():
        return None
    stopped = await asyncio.to_thread(lambda: Lifecycle(folder, folder.read_plan(), Attachments()))
    return stopped.last_good_model(state_of(job), job.cause == job.DIVERGED)


def result_file(master: Master, name: str, file: str) -> Path:
    job, path = master.status(name), master.folder(name).path / file
    if job.state in UNFINISHED:
        raise StateError(f"the job {name!r} has no {file} yet: its state is {state_of(job)}")
    if job.state != job.SUCCEEDED and not path.exists():
        why = " before it had a good model" if file == MODEL else ""
        raise StateError(f"the job {name!r} has no {file}: it ended as {state_of(job)}{why}")
    return path


@asynccontextmanager
async def open_result(master: Master, name: str, file: str) -> AsyncIterator[BinaryIO]:
    with ExitStack() as stack:
        if file == MODEL and (model := await unstored_model(master, name)):
            path = stack.enter_context(master.store.workspace()) / file
            await asyncio.to_thread(write_bundle, path, KIND, model)
            del model
        else:
            path = result_file(master, name, file)
        yield stack.enter_context(path.open("rb"))
