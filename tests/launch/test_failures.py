"""A local run that fails, or cannot write, loses no work and does not hang."""

import json
import os
import re
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from click.testing import CliRunner

import croupier
from croupier.base.tensorfile import read_bundle
from croupier.cli import _group
from croupier.client import out_folder
from croupier.errors import DivergedError, InputError, JobFailedError, StorageError
from croupier.inference.modelfile import weights_sha256
from croupier.launch import engines, in_process
from croupier.training import lifecycle
from croupier.training.folder import JobFolder
from croupier.v1.master_pb2 import Job, JobUpdate
from tests.support import make_data, train_here, wait_until

DATA = make_data(40, 5)
OPTIONS = {"epochs": 5, "shards": 2, "batch_size": 5}


class Notes(croupier.Observer):
    def __init__(self):
        self.notes = []
        self.steps = []

    def note(self, text):
        self.notes.append(text)

    def progress(self, progress):
        self.steps.append(progress.step)


@pytest.fixture(autouse=True)
def _checkpoint_at_every_step(monkeypatch):
    monkeypatch.setattr(lifecycle, "_CHECKPOINT_EVERY_S", 0)
    monkeypatch.setattr(lifecycle, "_PAUSE_PER_WRITE", 0)
    monkeypatch.setattr(in_process, "_PROGRESS_EVERY_S", 0)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def run(out, observer=None, workers=0, **options):
    observer = observer or Notes()
    return croupier.train(DATA, workers=workers, out=out, progress=observer, **OPTIONS | options)


def fail_midway(out, error, **options):
    class Failing(croupier.Observer):
        def progress(self, progress):
            if progress.step == 10:
                raise error

    with pytest.raises(type(error)):
        run(out, Failing(), **options)
    return "\n".join(getattr(error, "__notes__", ()))


@pytest.mark.parametrize("kind", [JobFailedError, InputError, MemoryError, KeyboardInterrupt])
def test_a_failed_run_goes_on_from_its_checkpoint(tmp_path, kind):
    advice = fail_midway(tmp_path, kind("planted"))
    assert "--resume to go on" in advice
    step, heard = int(re.search(r"step (\d+)", advice)[1]), Notes()
    result = run(tmp_path, heard, resume=True)
    assert heard.steps[0] in (step, step + 1)
    assert result.weights_sha256 == run(None).weights_sha256
    assert not (tmp_path / ".unfinished").exists()


def test_a_corrected_run_needs_no_further_option(tmp_path):
    assert "to go on" not in fail_midway(tmp_path, DivergedError("planted"), lr=0.5)
    with pytest.raises(InputError, match="another --lr"):
        run(tmp_path, lr=0.1, resume=True)
    assert run(tmp_path, lr=0.1).weights_sha256 == run(None, lr=0.1).weights_sha256


@pytest.mark.parametrize("overwrite", [False, True])
def test_mistyped_data_does_not_cost_the_checkpoints(tmp_path, overwrite):
    fail_midway(tmp_path, KeyboardInterrupt() if overwrite else JobFailedError("planted"))
    with pytest.raises(InputError, match="absent"):
        train_here(tmp_path / "absent.svm", out=tmp_path, overwrite=overwrite)
    run(tmp_path, heard := Notes(), resume=True)
    assert heard.steps[0] > 1


def test_resuming_keeps_the_defaults_that_the_run_began_with(tmp_path, monkeypatch):
    wanted = run(None).weights_sha256
    fail_midway(tmp_path, KeyboardInterrupt())
    monkeypatch.setattr(
        "croupier.job.defaults.step_sizes._sgd_lr", lambda *_: 0.123
    )  # as another CPU might
    assert run(tmp_path, resume=True).weights_sha256 == wanted


FLAKY = """
import pathlib, time
from torch import nn

HERE = pathlib.Path(__file__).parent

def network(features, outputs):
    return nn.Linear(features, outputs)

def transform(inputs):
    if (HERE / "broken").exists():
        time.sleep(0.1)
        if list(HERE.glob("out/.unfinished/jobs/*/checkpoint-*"))[1:]:  # the first may have no metrics
            raise OSError("the disk is away")
    return inputs
"""


@pytest.mark.slow
def test_a_job_that_failed_on_a_local_cluster_is_resumed(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "net.py").write_text(FLAKY)
    (tmp_path / "broken").touch()
    options = {"model": f"{tmp_path}/net.py:network", "epochs": 50}
    with pytest.raises(JobFailedError, match="the disk is away"):
        run(tmp_path / "out", workers=1, **options)
    newest = max(tmp_path.glob("out/.unfinished/jobs/*/checkpoint-*"))
    first = read_bundle(newest, "checkpoint").facts["history"][0]
    (tmp_path / "broken").unlink()
    result = run(tmp_path / "out", workers=1, resume=True, **options)
    assert result.metrics[0]["train_seconds"] == first["train_seconds"]
    assert result.weights_sha256 == run(None, **options).weights_sha256


@pytest.mark.parametrize("error", [StorageError("disk full"), OSError("disk full"), MemoryError()])
def test_a_failed_checkpoint_only_warns(tmp_path, monkeypatch, error):
    def refuse(*_):
        raise error

    monkeypatch.setattr(JobFolder, "write_checkpoint", refuse)
    result = run(tmp_path, heard := Notes(), epochs=100)
    assert result.weights_sha256 == run(None, epochs=100).weights_sha256
    assert len([note for note in heard.notes if "Cannot save a checkpoint" in note]) == 1


def refuse_renames(patch, refused):
    """Every file is written under another name first, so this stands for a full disk."""
    replace = os.replace

    def guarded(source, target):
        if refused(Path(target)):
            raise OSError("No space left on device")
        replace(source, target)

    patch.setattr(os, "replace", guarded)


def test_a_result_that_does_not_fit_is_saved_elsewhere(tmp_path, temporary, monkeypatch):
    out, heard = tmp_path / "out", Notes()
    refuse_renames(monkeypatch, lambda path: heard.steps and path.is_relative_to(out))
    with pytest.raises(StorageError, match="No space") as failure:
        run(out, heard)
    (rescued,) = temporary.iterdir()
    assert str(rescued) in failure.value.__notes__[0]
    assert weights_sha256(croupier.load(rescued).tensors) == run(None).weights_sha256


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_resume_saves_a_finished_result(tmp_path, temporary, monkeypatch, workers):
    out = tmp_path / "out"
    with monkeypatch.context() as patch:
        refuse_renames(patch, lambda path: path.name == "metrics.csv")
        with pytest.raises(StorageError) as failure:
            run(out, workers=workers)
    assert "--resume to save" in failure.value.__notes__[0]
    assert not list(temporary.iterdir())
    run(out, heard := Notes(), resume=True)
    assert not heard.steps
    assert weights_sha256(croupier.load(out).tensors) == run(None).weights_sha256


@pytest.mark.parametrize(("evaluated", "waits"), [(8, False), (10, True)])
def test_a_local_cluster_outlives_a_storage_error(evaluated, waits):
    """That of a checkpoint is ignored. For that of the result, the user gets time to free space."""
    job = Job(state=Job.WAITING, step=10, steps=10, train_seconds=1e6, storage_error="disk full")
    job.metrics.values["step"] = evaluated
    client = MagicMock(**{"follow.return_value": [JobUpdate(job=job)] * 2})
    engine, heard = engines.OnLocalCluster(client, MagicMock(workers=0)), Notes()
    assert engine.run(MagicMock(), "local", heard) is client.fetch.return_value
    assert len([note for note in heard.notes if "Free some space" in note]) == waits
    if waits:
        client.follow.return_value[0].job.train_seconds = -1
        with pytest.raises(StorageError, match="disk full"):
            engine.run(MagicMock(), "local", heard)


def visible_files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def kill_at_change(patch, number):
    """From that change of a name on, none succeeds, so that no handler can tidy up."""
    changes = count()

    def guard(change):
        def guarded(*arguments, **options):
            if next(changes) >= number:
                raise KeyboardInterrupt
            return change(*arguments, **options)

        return guarded

    for name in ("replace", "rename", "unlink", "rmdir"):
        patch.setattr(os, name, guard(getattr(os, name)))


def assert_every_kill_leaves_one_model(tmp_path, monkeypatch, save):
    monkeypatch.setattr("croupier.client.result.curves_png", lambda *_: b"curves")
    old = run(None, seed=9, record_order=True)
    old.save(tmp_path / "old")
    save(tmp_path / "new")
    whole = [visible_files(tmp_path / name) for name in ("old", "new")]
    for number in count():
        out, finished = tmp_path / str(number), False
        old.save(out)
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            kill_at_change(patch, number)
            save(out)
            finished = True
        left = visible_files(out)
        assert "model.safetensors" in left
        assert any(left.items() <= files.items() for files in whole), number
        with pytest.raises(InputError, match="already holds a model"):
            run(out)
        assert visible_files(out) in whole, number
        if finished:
            assert left == whole[1] and number > 5
            assert {path.name for path in out.iterdir()} == left.keys()
            return


def test_an_interrupted_overwrite_leaves_one_model(tmp_path, monkeypatch):
    new = run(None)
    assert_every_kill_leaves_one_model(tmp_path, monkeypatch, lambda out: new.save(out, True))
    assert json.loads((tmp_path / "new/job.json").read_text())["spec"]["seed"] == 0


@pytest.mark.slow
def test_an_interrupted_fetch_of_a_running_job_leaves_one_model(tmp_path, monkeypatch, cluster):
    cluster.start(workers=1)
    cluster.client.submit(DATA, name="long", epochs=99_999)
    cluster.await_step("long", 1)
    cluster.workers["worker-0"].terminate()
    wait_until(lambda: not list(cluster.client.workers()))

    def fetch(out):
        command = ["fetch", "long", "--out", str(out), "--overwrite", *cluster.options]
        if CliRunner().invoke(_group, command, catch_exceptions=False).exit_code:
            raise KeyboardInterrupt

    assert_every_kill_leaves_one_model(tmp_path, monkeypatch, fetch)


def break_workers(tmp_path, monkeypatch, names, code):
    """Runs `code` as each of these local workers starts."""
    text = f"import os, sys, threading, time\nif set({names}) & set(sys.orig_argv):\n    {code}\n"
    (tmp_path / "sitecustomize.py").write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.slow
@pytest.mark.timeout(120)
@pytest.mark.parametrize(
    "code",
    [
        "os._exit(1)",
        "os.kill(os.getpid(), 9)",
        "os.register_at_fork(after_in_child=lambda: os._exit(3))",
    ],
    ids=["gives-up", "killed", "computing-process-dies"],
)
def test_workers_that_never_start_end_the_run(tmp_path, monkeypatch, code):
    break_workers(tmp_path, monkeypatch, ["local-0", "local-1"], code)
    with pytest.raises(JobFailedError, match="no local worker is left"):
        run(tmp_path / "out", workers=2)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.slow
@pytest.mark.timeout(120)
def test_a_worker_that_breaks_after_joining_ends_the_run(tmp_path, monkeypatch):
    flag = tmp_path / "broken"
    die = f"[time.sleep(0.01) for _ in iter(lambda: os.path.exists({str(flag)!r}), True)], os._exit(3)"
    code = f"os.register_at_fork(after_in_child=lambda: threading.Thread(target=lambda: ({die})).start())"
    break_workers(tmp_path, monkeypatch, ["local-0"], code)

    class Breaker(croupier.Observer):
        def evaluated(self, _):
            flag.touch()

    with pytest.raises(JobFailedError, match="no local worker is left") as failure:
        run(tmp_path / "out", Breaker(), workers=1, epochs=99_999)
    assert "--resume" in failure.value.__notes__[0]


@pytest.mark.slow
def test_the_other_workers_finish_the_run(tmp_path, monkeypatch):
    break_workers(tmp_path, monkeypatch, ["local-1"], "os._exit(1)")
    result = run(None, heard := Notes(), workers=2)
    assert result.weights_sha256 == run(None).weights_sha256
    assert any("local-1 stopped" in note for note in heard.notes)


@pytest.mark.slow
def test_a_worker_that_hangs_at_its_start_ends_the_run(tmp_path, monkeypatch):
    break_workers(tmp_path, monkeypatch, ["local-0"], "sys.stdin.read(); os._exit(0)")
    monkeypatch.setattr(engines, "_LOCAL_START_WITHIN_S", 0)
    monkeypatch.setattr(engines, "Client", lambda *place, **_: croupier.Client(*place, wait_s=120))
    with pytest.raises(JobFailedError, match="no local worker started"):
        run(None, workers=1)


def test_a_save_that_is_killed_at_its_end_keeps_the_files_of_a_linked_model(tmp_path):
    train_here(DATA, out=tmp_path, **OPTIONS)
    names = {each.name for each in tmp_path.iterdir()}
    (pending := tmp_path / ".saving").mkdir()
    for name in names:  # as when a resumed run saves the same result again
        (pending / name).hardlink_to(tmp_path / name)
    out_folder._rename_into_place(pending, tmp_path)
    out_folder.finish_saving(tmp_path)
    assert {each.name for each in tmp_path.iterdir()} == names
