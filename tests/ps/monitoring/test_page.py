"""The page in headless Chromium, against real clusters."""

import re
import signal
from urllib.parse import urlsplit

import pytest

from benchmarks.observed import find_chromium, observed
from tests.ps.monitoring.conftest import ENDLESS, MARKUP
from tests.support import make_data, send, wait_until

expect = pytest.importorskip("playwright.sync_api").expect


def curves(page, chart="loss-chart"):
    return page.evaluate("(id) => document.getElementById(id).data ?? []", chart)


def last_epoch_drawn(page):
    return max((each["x"][-1] for each in curves(page) if each["name"] == "objective"), default=0)


def holders(page):
    """From the deck, whose cells are titled "Shard 3: NAME"."""
    titles = page.locator(".deck span").evaluate_all("(cells) => cells.map((cell) => cell.title)")
    return [title.partition(": ")[2] for title in titles]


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


def test_signing_in_and_out(running_site, page):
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
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []


@pytest.mark.slow
def test_overlaid_curves_are_the_jobs_metrics(running_site, page):
    X, y = make_data(100)
    labelled = X, [MARKUP if each else "plain" for each in y]
    other = running_site.client.train(labelled, name="other", epochs=3, order="fixed")
    good = running_site.client.fetch("good")
    running_site.sign_in(page, "#job=other")
    expect(page.locator("#spec")).to_contain_text(MARKUP)
    expect(page.locator("#spec")).to_contain_text("orderfixed")
    page.get_by_role("checkbox", name="Overlay good").click()
    expect(page.locator("#legend")).to_contain_text("good")

    def column(result, key):
        return [each[key] for each in result.metrics]

    assert [each["y"] for each in curves(page, "score-chart")] == [
        column(other, "train_accuracy"),
        column(good, "train_accuracy"),
        column(good, "test_accuracy"),
    ]
    page.get_by_label("Horizontal axis").select_option("step")
    page.get_by_label("Score", exact=True).select_option("auc")
    (auc,) = curves(page, "score-chart")
    assert (auc["x"], auc["y"]) == (column(good, "step"), column(good, "test_auc"))


@pytest.mark.slow
@pytest.mark.skipif(not find_chromium(), reason="Chromium is not installed")
def test_the_benchmark_observer_polls_and_scrapes(running_site):
    with observed(running_site.http, running_site.credentials, scrape_every_s=0.05) as watching:
        wait_until(lambda: watching.scrapes > 2)
    assert watching.polls > 0
