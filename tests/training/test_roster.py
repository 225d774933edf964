"""Which checkpoints a job keeps and goes back to, and what it takes for a mix."""

import numpy as np
import pytest

from croupier.base.formats import NewerFormatError
from croupier.base.tensorfile import Bundle
from croupier.training.arithmetic import describe_machine, describe_mix
from croupier.training.folder import JobFolder
from croupier.training.record import RunRecord
from croupier.training.roster import Roster, fallback_steps
from tests.ps.simulation.recipes import plain


def test_a_job_goes_back_to_the_last_checkpoint_before_a_workers_first_answer(tmp_path):
    folder, joined = JobFolder(tmp_path, "job"), {"first": 0, "second": 25, "third": 40}
    folder.path.mkdir(parents=True)
    for step in range(10, 100, 10):
        ledger = {"first_answers": {name: at for name, at in joined.items() if at < step}}
        folder.write_checkpoint(Bundle({"weights": np.zeros(1)}, {"step": step, "ledger": ledger}))
    assert len(list(folder.path.glob("checkpoint-*"))) == 4
    for name, step in (("stranger", 90), ("third", 40), ("second", 20), ("first", 0)):
        folder.roster.dropped[name] = "it erred"
        folder.write_roster()
        folder = JobFolder(tmp_path, "job")  # as the next master has it
        snapshot = folder.read_checkpoint()
        assert (snapshot.facts["step"] if snapshot else 0) == step == folder.saved_step()


def test_few_checkpoints_are_kept_however_many_workers_join():
    saved = [10, 11, 50, 52, 90, 200, 201]
    assert fallback_steps(saved, saved) == [10, 50, 90, 200]


def test_a_damaged_roster_is_passed_over_and_a_newer_one_refused(tmp_path):
    (path := tmp_path / "roster.json").write_text('{"format": 1, "dro')
    assert Roster.read(path) == Roster()
    path.write_text('{"format": 2}')
    with pytest.raises(NewerFormatError):
        Roster.read(path)


@pytest.mark.parametrize("probed", ["same", ""])
def test_two_gpus_of_one_kind_are_no_mix(probed):
    record, plan = RunRecord(), plain(10, model="mlp:3").plan
    for device in ("cuda:0", "cuda:1", "cuda"):
        record.computed_in(*describe_machine(plan, {"device": device, "blas_class": "a"}, probed))
    assert len(record.environments) == 1 and not describe_mix(record, Roster())


def test_a_job_that_an_earlier_release_began_is_judged_by_names():
    record = RunRecord(environments=[{"croupier": "0.1.0"}])
    record.computed_in({"blas_class": "a"}, "class")
    assert describe_mix(record, Roster())
