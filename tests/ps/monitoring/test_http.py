"""Who gets in, what /metrics says, and what the logs hold."""

import json
import shutil
import socket
import subprocess
import sys
import time
from http.cookies import SimpleCookie
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families

from croupier import Client
from croupier.errors import AccessError
from ps.monitoring.web.access import SIGNED_IN_FOR_S, Access
from tests.ps.monitoring.conftest import ENDLESS
from tests.support import wait_until

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
CLOSED = ["/metrics", "/api/overview", "/api/job?name=good", "/static/main.js", "/unknown"]
QUOTED = 'say "hi" \\ {x}'


def sign_in(site):
    reply = site.request("/", FORM, "POST", urlencode({"token": site.secrets.token + "\n"}))
    assert reply.status == 303
    (cookie,) = SimpleCookie(reply.headers["Set-Cookie"]).values()
    return cookie


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@pytest.mark.parametrize("path", CLOSED)
def test_nothing_is_shown_without_the_token(running_site, path):
    token = running_site.secrets.token
    access = Access(token, secure=True)
    expired = access.cookie(time.time() - SIGNED_IN_FOR_S - 1)
    anothers = Access("another master's token", secure=True).cookie(time.time())
    cookies = [
        {"Cookie": f"{access.cookie_name}={each}"} for each in (expired, anothers, token, "é")
    ]
    for headers in [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}, *cookies]:
        assert running_site.request(path, headers).status == 401
    assert running_site.request(path, running_site.bearer).status in (200, 404)


def test_the_cookie_is_guarded_and_is_not_the_token(running_site):
    cookie = sign_in(running_site)
    assert (cookie["httponly"], cookie["secure"], cookie["samesite"]) == (True, True, "Strict")
    assert running_site.secrets.token not in cookie.OutputString()
    reply = running_site.request("/api/overview", {"Cookie": f"{cookie.key}={cookie.value}"})
    assert {"good", "bad"} <= {job["name"] for job in json.loads(reply.text)["jobs"]}
    assert reply.headers["Cache-Control"] == "no-store"
    policy = reply.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize("body", [b"", b"token=wrong", b"token=\xff", b"other=1"])
def test_a_wrong_sign_in_is_refused(running_site, body):
    reply = running_site.request("/", FORM, "POST", body)
    assert (reply.status, reply.headers["Set-Cookie"]) == (401, None)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/api/job?name=none", 404),
        ("GET", "/api/job?name=good&after_step=-1", 400),
        ("GET", "/api/overview?jobs=many", 400),
        ("GET", "/api/overview?state=asleep", 400),
        ("GET", "/static/views.py", 404),
        ("POST", "/api/job?name=good", 405),
        ("DELETE", "/api/job?name=good", 405),
    ],
)
def test_wrong_requests(running_site, method, path, status):
    assert running_site.request(path, running_site.bearer, method).status == status


def test_a_client_that_dials_the_page_is_told_so(running_site):
    client = Client(running_site.http, running_site.credentials)
    with client, pytest.raises(AccessError, match="web page"):
        client.connect()


def test_only_new_evaluations_are_sent(running_site):
    def steps(after):
        reply = running_site.request(f"/api/job?name=good&after_step={after}", running_site.bearer)
        return [each["step"] for each in json.loads(reply.text)["evaluations"]]

    everything = steps(0)
    assert len(everything) == 6
    assert steps(everything[3]) == everything[4:]


@pytest.fixture(scope="module")
def scraped(running_site):
    """/metrics while a job runs."""
    running_site.submit(QUOTED, **ENDLESS)

    def complete():
        text = running_site.request("/metrics", running_site.bearer).text
        wanted = [("croupier_job_remaining_seconds", QUOTED), ("croupier_job_objective", QUOTED)]
        return text if set(wanted) <= samples(text).keys() else None

    text = wait_until(complete)
    running_site.client.cancel(QUOTED)
    return text


def test_metrics_cover_the_running_job_alone(running_site, scraped):
    found = samples(scraped)
    assert found["croupier_workers",] == found["croupier_events_total", "joined"] == 2
    assert found["croupier_jobs", "running"] == found["croupier_events_total", "failed"] == 1
    assert found["croupier_job_steps_total", QUOTED] > 0
    assert found["croupier_job_mean_step_seconds", QUOTED, "computing"] > 0
    assert {key[1] for key in found if key[0].startswith("croupier_job_")} == {QUOTED}
    assert "job_name" not in running_site.request("/metrics", running_site.bearer).text


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_metrics(scraped):
    command = ["promtool", "check", "metrics"]
    checked = subprocess.run(command, input=scraped, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_json_logs_have_a_line_for_each_event_and_none_for_steps_or_requests(running_site):
    before = running_site.log()
    running_site.submit("logged", epochs=20)
    running_site.client.wait("logged")
    running_site.request("/metrics", running_site.bearer)
    lines = [json.loads(line) for line in running_site.log().removeprefix(before).splitlines()]
    # On a busy machine a worker may really be slow.
    events = [(line.get("event"), line.get("job")) for line in lines if line.get("event") != "slow"]
    assert events == [("created", "logged"), ("succeeded", "logged")]


def test_without_tls_the_page_is_plain_and_a_garbled_request_is_not_logged(site):
    site.start_master("--no-tls")
    assert not sign_in(site)["secure"]
    host, port = site.http.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nBearer {site.secrets.token}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert site.request("/healthz").text == "ok"
    assert site.secrets.token[:12] not in site.log()


@pytest.mark.parametrize(("address", "advice"), [("8080", "takes HOST:PORT"), (None, "in use")])
def test_a_bad_http_address_stops_the_master(running_site, cluster, address, advice):
    assert cluster.start_master("--http", address or running_site.http).wait() == 2
    assert advice in cluster.log()


def test_the_master_starts_without_the_web_libraries():
    heavy = "{'aiohttp', 'prometheus_client', 'matplotlib'}"
    code = f"import sys, ps.server, croupier.client.result; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
