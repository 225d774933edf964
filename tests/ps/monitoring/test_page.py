"""The page in headless Chromium, against real clusters."""

import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest

from benchmarks.observed import find_chromium, observed
from tests.faults.rigged_worker import HELD_AT
from tests.ps.monitoring.conftest import ENDLESS, MARKUP, Site, curves, expect
from tests.support import send, wait_until


def last_epoch_drawn(page):
    return max((each["x"][-1] for each in curves(page) if each["name"] == "objective"), default=0)


def holders(page):
    """From the deck, whose cells are titled "Shard 3: NAME"."""
    titles = page.locator(".deck span").evaluate_all("(cells) => cells.map((cell) => cell.title)")
    return [title.partition(": ")[2] for title in titles]


@pytest.mark.slow
def test_a_job_waits_runs_and_survives_a_worker_and_the_master(site, page):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    site.start_master()
    site.sign_in(page)
    expect(page.locator("#jobs")).to_contain_text("No jobs yet")

    site.submit(MARKUP, **ENDLESS)
    expect(page.locator("#verdict")).to_contain_text("1 job waiting")
    expect(page.locator("#summary")).to_contain_text("No worker is connected")

    names = {"steady", f"doomed {MARKUP}"}
    site.start_worker(name="steady")
    doomed = site.start_worker(name=f"doomed {MARKUP}")
    wait_until(lambda: set(holders(page)) == names)
    expect(page.locator("#verdict")).to_contain_text("Training is healthy")
    expect(page.locator("#step-time")).to_contain_text("Waiting for the slowest")
    expect(page.locator("#summary")).to_contain_text(re.compile(r"time left\d"))
    expect(page.locator("#shards")).to_contain_text("Spread over 2 workers, as --spread always")
    drawn = wait_until(lambda: last_epoch_drawn(page))
    wait_until(lambda: last_epoch_drawn(page) > drawn)
    assert page.locator("#loss-chart polyline").count() >= 2

    send(doomed, signal.SIGKILL)
    wait_until(lambda: holders(page) == ["steady"] * 8)
    expect(page.locator("#timeline")).to_contain_text(f"Worker doomed {MARKUP} left")
    expect(page.locator("#summary h2")).to_have_text(MARKUP)
    assert page.locator("main img").count() == 0

    send(site.master, signal.SIGKILL)
    expect(page.locator("#verdict")).to_contain_text("The master does not answer")
    site.master.wait()
    site.start_master()
    expect(page.locator("#timeline")).to_contain_text("The master started")
    expect(page.locator("#timeline")).to_contain_text(f"Worker doomed {MARKUP} left")

    site.client.cancel(MARKUP)
    expect(page.locator("#summary")).to_contain_text("cancelled")
    site.client.delete(MARKUP)
    expect(page.locator("#jobs")).to_contain_text("No jobs yet")
    expect(page.locator("#detail")).to_be_hidden()

    assert {urlsplit(url).netloc for url in urls} == {site.http}
    assert site.secrets.token not in "".join(urls) + site.log()


def test_signing_in_and_out_over_https(running_site, page):
    page.goto(f"https://{running_site.http}/#job=bad")
    page.get_by_label("Token").fill("not the token")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("Token").fill(running_site.secrets.token)
    page.keyboard.press("Enter")
    # The bookmark has come through, and the failed job says why.
    expect(page.locator("#summary h2")).to_have_text("bad")
    expect(page.locator("#summary .notice")).to_contain_text("Lower --lr")
    assert page.evaluate("document.cookie") == ""
    (cookie,) = page.context.cookies()
    assert cookie["secure"] and cookie["name"].startswith("__Host-")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []


@pytest.mark.slow
def test_the_empty_pages_commands_run_as_they_are(tmp_path, page):
    scripts = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = {"shell": True, "env": os.environ | scripts, "cwd": tmp_path}
    with Site(tmp_path / "it's mine") as site:
        site.start_master(
            "--take-over-as", "one"
        )  # which keeps the jobs apart from the credentials
        site.sign_in(page)
        train, work = (page.locator(f"#{card} code").inner_text() for card in ("jobs", "workers"))
        worker = subprocess.Popen(work, start_new_session=True, **shell)
        try:
            subprocess.run(train, check=True, **shell)
        finally:
            send(worker, signal.SIGTERM)
            worker.wait()
        expect(page.locator("#summary")).to_contain_text("succeeded")
        expect(page.locator("#spec")).to_contain_text(re.compile("data(sample:)?digits"))


@pytest.mark.slow
def test_jobs_are_found_and_opened_and_a_missing_one_is_not_replaced(site, page):
    site.start_master()
    for number in range(14):
        site.submit(f"trial {number}", order="fixed" if number == 1 else "global")
    for number in (1, 2):
        site.client.cancel(f"trial {number}")
    page.set_viewport_size({"width": 1280, "height": 500})
    site.sign_in(page)
    names = page.locator("#jobs .name")
    expect(names).to_have_count(10)
    assert page.locator("#jobs th").nth(1).inner_text() == "Job"
    expect(page.locator("#summary")).not_to_be_in_viewport()
    page.get_by_role("link", name="trial 12").click()
    expect(page.locator("#summary h2")).to_have_text("trial 12")
    expect(page.locator("#summary")).to_be_in_viewport(ratio=1)

    page.get_by_label("State").select_option("cancelled")
    expect(names).to_have_text(["trial 2", "trial 1"])
    expect(page.locator("#verdict")).to_contain_text("12 jobs waiting")
    page.get_by_label("Search jobs").fill("FIXED trial")
    expect(names).to_have_text(["trial 1"])
    page.get_by_label("State").select_option("unfinished")
    expect(page.locator("#jobs")).to_contain_text("No job matches")

    page.goto(f"https://{site.http}/#{urlencode({'job': MARKUP})}")
    expect(page.locator("#missing")).to_contain_text(f"There is no job named {MARKUP}")
    expect(page.locator("#missing")).to_be_in_viewport()
    expect(page.locator("#detail")).to_be_hidden()
    site.submit(MARKUP)
    expect(page.locator("#summary h2")).to_have_text(MARKUP)
    expect(page.locator("#missing")).to_be_hidden()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_the_headline_tells_of_failed_stalled_and_unsaved_jobs(site, page):
    verdict = page.locator("#verdict")
    site.start_master()
    site.start_rigged_worker("held")
    site.submit("bad", model="linear", lr=1e30, scale="none", epochs=50)
    list(site.client.watch("bad"))
    site.submit("long", **ENDLESS)
    site.await_step("long", HELD_AT)
    site.sign_in(page)
    expect(verdict).to_contain_text("1 job failed in the last 10 min1 job running")
    verdict.get_by_role("link").click()
    expect(page.locator("#summary h2")).to_have_text("bad")
    site.client.delete("bad")
    expect(verdict).to_contain_text("Training is healthy")
    expect(page.locator("#missing")).to_contain_text("There is no job named bad")

    site.brake.touch()
    expect(verdict).to_contain_text("1 job stalled")
    assert page.title() == "1 job stalled · Croupier"
    verdict.get_by_role("link").click()
    expect(page.locator("#summary .notice")).to_contain_text("Waiting for held")

    # With no file allowed to grow, the master is as good as out of disk.
    usual = resource.prlimit(site.master.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(site.master.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
    site.brake.unlink()
    expect(verdict).to_contain_text("1 job cannot be saved")
    expect(page.locator("#summary .notice")).to_contain_text("The master cannot save this job")
    resource.prlimit(site.master.pid, resource.RLIMIT_FSIZE, usual)
    expect(verdict).to_contain_text("Training is healthy")


@pytest.mark.slow
def test_an_audits_finding_is_the_headline_and_the_curves_go_back_with_the_job(site, page):
    site.start_master()
    site.start_rigged_worker("sound")
    site.submit("audited", **ENDLESS, audit=0.8)
    site.sign_in(page, "#axis=train_seconds")
    wait_until(lambda: len(curves(page, "score-chart")))
    site.start_rigged_worker("liar", LIAR="1")
    expect(page.locator("#verdict")).to_contain_text("An audit found a problem")
    expect(page.locator("#timeline .bad")).to_contain_text(["goes back", "liar is dropped"])
    site.await_step("audited", site.client.job("audited").step + 1)
    (arithmetic,) = (x.arithmetic for x in site.client.workers() if x.name == "sound")
    assert arithmetic
    for card in ("#shards", "#workers"):
        expect(page.locator(card)).to_contain_text(arithmetic)
    site.client.cancel("audited")
    expect(page.locator("#summary")).to_contain_text("cancelled")
    updates = site.client.watch("audited")
    seconds = {each.values["train_seconds"] for update in updates for each in update.metrics}
    assert set(curves(page, "score-chart")[0]["x"]) <= seconds


@pytest.mark.slow
@pytest.mark.skipif(not find_chromium(), reason="Chromium is not installed")
def test_the_benchmark_observer_polls_and_scrapes(running_site):
    with observed(running_site.http, running_site.credentials, scrape_every_s=0.05) as watching:
        wait_until(lambda: watching.scrapes > 2)
    assert watching.polls > 0
