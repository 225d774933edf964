"""The page's search and its memory of recent trouble, without a master."""

import asyncio
import random
import time

import pytest

from croupier.v1.master_pb2 import Event, Job, JobSpec
from ps.machine.effects import Notice
from ps.monitoring.web.recent import RECENT_S, RecentTrouble
from ps.monitoring.web.search import JobIndex
from ps.storage.records import Records

ENDINGS = {"succeeded": Job.SUCCEEDED, "failed": Job.FAILED}


@pytest.fixture
def records(tmp_path):
    records = Records(tmp_path / "jobs.sqlite")
    records._run("PRAGMA synchronous = OFF")
    return records


def found(index, words=(), state="", count=10):
    return [each.name for each in asyncio.run(index.finished(words, state, count))]


def test_every_word_must_be_in_the_name_data_model_or_order(records):
    spec = JobSpec(model="mlp:8", order="fixed")
    records.add(Job(name="Größe 100%", data_name="Rows.csv", spec=spec, state=Job.FAILED), "")
    for number in range(50):
        records.add(Job(name=f"later {number}", state=Job.SUCCEEDED), "")
    index = JobIndex(records)
    assert found(index, ["grösse", "rows.csv", "mlp", "fixed"]) == ["Größe 100%"]
    assert found(index, ["%"]) == found(index, state="failed") == ["Größe 100%"]
    assert found(index, ["mlp", "later"]) == found(index, ["mlp"], "succeeded") == []


@pytest.mark.parametrize("searches", [0.01, 0.3])
def test_a_search_agrees_with_the_records_as_jobs_come_and_go(records, searches):
    chance, index, states = random.Random(1), JobIndex(records), {}
    for _ in range(500):
        name = f"job {chance.randrange(70)}"
        if name not in states:
            event = states[name] = "created"
            records.add(Job(name=name, state=Job.WAITING), "")
        elif states[name] == "created":
            event = states[name] = chance.choice(list(ENDINGS))
            records.finish(Job(name=name, state=ENDINGS[event]))
        else:
            event = "deleted"
            records.delete(name)
            del states[name]
        index.hear(Notice(event, "", job=name))
        if chance.random() < searches:
            word, state = chance.choice(["", "1", "42"]), chance.choice(["", *ENDINGS])
            wanted = [state] if state else ENDINGS
            expected = [x for x in reversed(states) if word in x and states[x] in wanted]
            assert found(index, [word], state, 5) == expected[:5]


def test_trouble_is_counted_for_ten_minutes_whatever_else_happens():
    now = time.time()
    before_a_restart = [Event(kind="left", time=now - age) for age in (RECENT_S + 1, 5)]
    recent = RecentTrouble(before_a_restart)
    for name in ("a", "b"):
        recent.hear(Notice("failed", "", job=name))
    for _ in range(3000):
        recent.hear(Notice("left", ""))
        recent.hear(Notice("created", "", job="c"))
    assert recent.summary(now)["left"]["count"] == 3001
    assert recent.summary(now)["failed"] == {"count": 2, "job": "b"}
    recent.hear(Notice("deleted", "", job="b"))
    assert recent.summary(now)["failed"] == {"count": 1, "job": "a"}
    later = recent.summary(time.time() + RECENT_S)
    assert later["left"]["count"] == later["failed"]["count"] == 0
