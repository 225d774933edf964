"""`croupier watch` and `croupier workers`, piped and on a terminal."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from croupier.base.wording import duration, ranges
from croupier.errors import NotFoundError
from tests.ps.monitoring.conftest import ENDLESS, MARKUP
from tests.support import run_cli, send, wait_until


def on_terminal(*arguments, until):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-P", "-m", "croupier", *arguments]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the program has ended
            while until.encode() not in shown and (more := os.read(ours, 65536)):
                shown += more
        process.kill()
    os.close(ours)
    return shown.decode(errors="replace")


@pytest.mark.slow
def test_watch_and_workers_tell_a_jobs_story_in_plain_lines(site):
    site.start_master()
    site.submit("story", **ENDLESS)
    watch = site.spawn("watch", "croupier", "watch", "story", *site.options)

    def told(pattern):
        return wait_until(lambda: re.search(pattern, site.log("watch"), re.M))

    told("^No worker is connected")
    doomed = site.start_worker(name="doomed")
    told("^shards  doomed: 0-7$")
    told(r"rows/s .* left\nA step takes .*computing \d+%, transfer \d+%, waiting for the slowest")
    site.start_worker(name=MARKUP)
    told(f"^shards  .*{re.escape(MARKUP)}")
    send(doomed, signal.SIGKILL)
    told(f"^shards  {re.escape(MARKUP)}: 0-7$")

    header, row = (
        line.split("\t") for line in run_cli("workers", *site.options).stdout.splitlines()
    )
    assert (header[:3], row[:2]) == (["name", "shards", "answers in"], [MARKUP, "story: 0-7"])
    shown = on_terminal("workers", *site.options, until="doomed left")
    assert f"{MARKUP}  story: 0-7" in shown and "Worker doomed left" in shown
    shown = on_terminal("watch", "story", *site.options, until="waiting for the slowest")
    assert "\x1b[" in shown and f"{MARKUP}: 0-7" in shown and "waiting for the slowest" in shown

    send(site.master, signal.SIGKILL)
    site.master.wait()
    site.start_master()
    told("The master started$")
    events = json.loads(run_cli("workers", "--events", "--json", *site.options).stdout)
    kinds = [each["kind"] for each in events if each["kind"] != "slow"]
    assert kinds[:5] == ["started", "joined", "joined", "left", "started"]
    site.client.cancel("story")
    assert watch.wait() == 1
    assert site.log("watch").count("Worker doomed left") == 1
    assert "\x1b" not in site.log("watch")


def test_jobs_and_watch_say_that_a_job_is_leased_and_why(running_site):
    site, why = (
        running_site,
        r"Leased to worker worker-\d\. A step takes .* spread, and .* on one worker",
    )
    site.submit("cheap", **ENDLESS | {"spread": "auto", "shards": 2})
    site.submit("asked", **ENDLESS)
    watch = site.spawn("watch-cheap", "croupier", "watch", "cheap", *site.options)
    wait_until(lambda: re.search(why, site.log("watch-cheap")))
    wait_until(lambda: re.search(why, run_cli("jobs", *site.options).stdout))
    wait_until(lambda: site.client.job("asked").spreading.endswith("as --spread always asks."))
    for name in ("cheap", "asked"):
        site.client.cancel(name)
        watch.wait()
        site.client.delete(name)


def test_watching_finished_jobs(running_site):
    good = run_cli("watch", "good", *running_site.options)
    assert (good.returncode, good.stderr) == (0, "")
    for expected in ("epoch 6/6", "Job good succeeded", "A step takes", "test accuracy"):
        assert expected in good.stdout
    assert "Job bad" not in good.stdout
    bad = run_cli("watch", "bad", *running_site.options)
    assert bad.returncode == 1 and "Lower --lr" in bad.stderr


def test_watch_ends_with_the_warnings(running_site):
    rows = np.ones((200, 1)), np.arange(200) % 2
    running_site.client.train(rows, name="guesses", epochs=2)
    watched = run_cli("watch", "guesses", *running_site.options)
    running_site.client.delete("guesses")
    assert "does not beat guessing" in watched.stdout.splitlines()[-1]


def test_listing_events(running_site):
    client = running_site.client
    own = [each.kind for each in client.events("good") if each.kind != "slow"]
    assert own == ["created", "succeeded"]
    assert client.events(limit=2) == client.events()[-2:]
    with pytest.raises(NotFoundError):
        client.events("none")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.00042, "420 µs"),
        (0.0009999, "1 ms"),
        (0.9999, "1.0 s"),
        (9.99, "10 s"),
        (59.7, "1 min 0 s"),
        (7384, "2 h 3 min"),
    ],
)
def test_durations(seconds, text):
    assert duration(seconds) == text


def test_ranges():
    assert [ranges(each) for each in ([], [4], [0, 1, 2, 3, 6, 8, 9])] == ["", "4", "0-3,6,8-9"]
