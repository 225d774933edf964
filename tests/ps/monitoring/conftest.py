import time
from contextlib import closing, suppress

import pytest

from benchmarks.observed import chromium, connect, find_chromium, sign_in
from croupier.rpc.credentials import read_credentials
from ps.monitoring.web.access import Access
from tests.faults.rig import ROOT
from tests.support import Cluster, free_port, make_data, wait_until

MARKUP = '<img src=x onerror="document.title=1">&amp;\'[red]'
# Outlasts any test, and is evaluated every few steps.
ENDLESS = {"epochs": 100_000, "batch_size": 1, "schedule": "constant", "spread": "always"}


def expect(locator):
    """Playwright's, which only the tests with a browser need."""
    from playwright import sync_api

    sync_api.expect.set_options(timeout=120_000)
    return sync_api.expect(locator)


def curves(page, chart="loss-chart"):
    return page.evaluate("(id) => document.getElementById(id).data ?? []", chart)


class Site(Cluster):
    """A cluster whose master serves the page."""

    def __init__(self, folder):
        super().__init__(folder)
        self.http = f"127.0.0.1:{free_port()}"
        self.brake = folder / "brake"

    def start_master(self, *options, **how):
        master = super().start_master("--http", self.http, *options, **how)

        def answers():
            assert master.poll() is None, self.log()
            with suppress(ConnectionError):
                return self.request("/healthz").status == 200

        self.client.connect()
        wait_until(answers)
        return master

    @property
    def secrets(self):
        return read_credentials(self.credentials)

    @property
    def bearer(self):
        return {"Authorization": f"Bearer {self.secrets.token}"}

    def cookie(self, age_s=0):
        access = Access(self.secrets.token, secure=True)
        return {"Cookie": f"{access.cookie_name}={access.cookie(time.time() - age_s)}"}

    def request(self, path, headers=None, method="GET", body=None):
        with closing(connect(self.http, self.secrets)) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            reply.text = reply.read().decode(errors="replace")
            return reply

    def submit(self, name, **options):
        return self.client.submit(make_data(400), make_data(100), name=name, **options)

    def start_rigged_worker(self, name, **env):
        """See tests/faults/rigged_worker.py."""
        own = ["--name", name, "--cache-dir", self.folder / "caches"]
        env |= {"BRAKE": str(self.brake), "PYTHONPATH": str(ROOT)}
        return self.spawn(name, "tests.faults.rigged_worker", *self.options, *own, env=env)

    def sign_in(self, page, fragment=""):
        sign_in(page, self.http, self.secrets, fragment)


@pytest.fixture
def site(tmp_path):
    """Nothing runs until the test starts it."""
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(scope="package")
def running_site(tmp_path_factory):
    """Two workers, and the finished jobs "good" and "bad"."""
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.start(workers=2, master_options=["--log-format", "json"])
        site.submit("good", epochs=6)
        site.submit("bad", model="linear", lr=1e30, scale="none", epochs=50)
        for name in ("good", "bad"):
            list(site.client.watch(name))
        yield site


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not find_chromium():
        pytest.skip("Chromium is not installed")
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, request):
    """Its parameter, if any, describes the device."""
    page, faults = browser.new_page(ignore_https_errors=True, **getattr(request, "param", {})), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert faults == []
