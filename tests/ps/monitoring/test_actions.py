"""Cancelling a job and downloading its model, and who may."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode

import pytest

import croupier
from tests.ps.monitoring.conftest import ENDLESS, MARKUP, expect
from tests.support import make_data


def path_of(site, action, name, headers, **changed):
    proof = json.loads(site.request("/api/overview", headers).text)["proof"]
    query = {"name": name, "created": site.client.job(name).created, "proof": proof}
    return f"/api/{action}?{urlencode(query | changed)}"


@pytest.mark.parametrize(
    ("method", "action", "status"), [("POST", "cancel", 409), ("GET", "model", 200)]
)
def test_an_action_needs_the_cookie_and_its_proof(running_site, method, action, status):
    site = running_site
    cookie, anothers = site.cookie(), site.cookie(age_s=60)
    path = path_of(site, action, "good", cookie)
    assert site.request(path, cookie, method).status == status
    assert site.request(path, {}, method).status == 401
    assert site.request(path, anothers, method).status == 403
    for headers in (cookie, site.bearer):
        for proof in ("", "é"):
            wrong = path_of(site, action, "good", headers, proof=proof)
            assert site.request(wrong, headers, method).status == 403


def test_signing_out_needs_the_proof(running_site):
    reply = running_site.request("/sign-out", running_site.cookie(), "POST")
    assert (reply.status, reply.headers["Set-Cookie"]) == (403, None)


@pytest.mark.parametrize(
    ("method", "changed", "status", "text"),
    [
        ("GET", {}, 405, ""),
        ("POST", {}, 409, "has already succeeded"),
        ("POST", {"created": 1}, 409, "another has the name"),
        ("POST", {"created": "today"}, 400, "`created` must be"),
    ],
)
def test_wrong_cancellations(running_site, method, changed, status, text):
    cookie = running_site.cookie()
    path = path_of(running_site, "cancel", "good", cookie, **changed)
    reply = running_site.request(path, cookie, method)
    assert reply.status == status and text in reply.text


@pytest.mark.slow
def test_a_job_is_downloaded_as_it_runs_and_cancelled_after_a_confirmation(site, page, tmp_path):
    site.start_master()
    site.submit(MARKUP, **ENDLESS)
    site.sign_in(page)
    link = page.get_by_role("link", name="Download")
    expect(page.locator("#summary")).to_contain_text("waiting")
    expect(link).to_be_hidden()
    site.start_worker()

    def download(label):
        expect(link).to_have_text(label)
        with page.expect_download() as started:
            link.click()
        name = started.value.suggested_filename
        assert name == "img-src-x-onerror-document.title-1-amp-red.safetensors"
        started.value.save_as(tmp_path / name)
        return tmp_path / name

    assert len(croupier.load(download("Download model so far")).predict(make_data(5)[0])) == 5

    page.get_by_role("button", name="Cancel job").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Cancel {MARKUP}?")
    page.keyboard.press("Enter")  # the harmless button has the focus
    expect(page.get_by_role("dialog")).to_be_hidden()
    site.await_step(MARKUP, site.client.job(MARKUP).step + 10)

    page.get_by_role("button", name="Cancel job").click()
    site.submit("newer", **ENDLESS)
    expect(page.locator("#summary h2")).to_have_text("newer")
    page.get_by_role("button", name="Cancel the job").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    job = site.client.job(MARKUP)
    assert job.state == job.CANCELLED
    site.await_step("newer", 1)

    page.get_by_role("link", name=MARKUP).click()
    (stored,) = site.state_dir.glob("jobs/*/model.safetensors")
    assert download("Download last good model").read_bytes() == stored.read_bytes()

    page.get_by_role("link", name="newer").click()
    page.get_by_role("button", name="Cancel job").click()
    site.master.kill()
    site.master.wait()
    page.get_by_role("button", name="Cancel the job").click()
    expect(page.get_by_role("dialog")).to_contain_text("the master does not answer")


@pytest.mark.slow
def test_a_page_on_another_port_cannot_cancel(site, page):
    """It is the same site to the browser, which therefore sends the cookie."""
    site.start_master("--no-tls")
    job = site.submit("kept")
    site.sign_in(page)
    target = f"http://{site.http}/api/cancel?name=kept&created={job.created}"

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<form method="post" action="{target}"><button>Go'.encode())

    with HTTPServer(("127.0.0.1", 0), Neighbour) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        with page.expect_response(target) as answered:
            page.get_by_role("button").click()
        page.close()  # with its idle connections, for which the server would wait
        server.shutdown()
    assert answered.value.status == 403  # 401 would mean that it had no cookie
    assert site.client.job("kept").state == job.WAITING
