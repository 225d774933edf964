"""Watches a master as an operator would: the page open in Chromium, and /metrics being scraped.

    with observed("127.0.0.1:8080", state_dir / "credentials") as watching:
        ...  # train
    print(watching)

It needs Playwright, and Chromium on PATH or in $CHROMIUM.
"""

import os
import shutil
import ssl
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeVar

from croupier.rpc.credentials import Credentials, read_credentials

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

T = TypeVar("T")
_START_WITHIN_S = 60.0
# Starting a browser is no part of keeping a page open.
_SETTLE_S = 5.0
_FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
_LONE_FLAGS = [
    "--headless",
    "--window-size=1360,1000",
    "--remote-debugging-port=0",
    "--ignore-certificate-errors",  # it visits only the benchmark's own master
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-sync",
    "--password-store=basic",
    # Its own services' names are then never looked up.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
_EVIDENCE = """[
    performance.getEntriesByType("resource").filter(({ name }) => name.includes("api/overview")).length,
    document.getElementById("loss-chart").data?.at(-1)?.x.length ?? 0,
]"""


@dataclass
class Watching:
    """Evidence that the watching took place."""

    scrapes: int = 0
    polls: int = 0  # counted at the end
    points_drawn: int = 0


def find_chromium() -> str | None:
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def _chromium_path() -> str:
    if (path := find_chromium()) is None:
        raise RuntimeError("Chromium is needed, on PATH or in $CHROMIUM")
    return path


@contextmanager
def chromium() -> Iterator["Browser"]:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=_chromium_path(), args=_FLAGS)


def connect(address: str, credentials: Credentials) -> HTTPConnection:
    if credentials.authority is None:
        return HTTPConnection(address, timeout=_START_WITHIN_S)
    trust = ssl.create_default_context(cadata=credentials.authority.decode())
    return HTTPSConnection(address, timeout=_START_WITHIN_S, context=trust)


def scrape(connection: HTTPConnection, token: str) -> str:
    connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
    reply = connection.getresponse()
    if reply.status != 200:
        raise RuntimeError(f"/metrics gave the status {reply.status}")
    return reply.read().decode()


def sign_in(page: "Page", address: str, credentials: Credentials, fragment: str = "") -> None:
    page.goto(f"{'https' if credentials.authority else 'http'}://{address}/{fragment}")
    page.get_by_label("Token").fill(credentials.token)
    page.get_by_role("button", name="Sign in").click()
    page.locator("#jobs").wait_for()


@contextmanager
def _lone_chromium() -> Iterator[str]:
    """Gives its DevTools address. With no one attached, it costs what a user's browser costs."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [_chromium_path(), *_FLAGS, *_LONE_FLAGS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            command.append("--no-sandbox")  # it does not start as root otherwise
        quiet = subprocess.DEVNULL
        with subprocess.Popen([*command, "about:blank"], stdout=quiet, stderr=quiet) as process:
            try:
                port_file = Path(profile, "DevToolsActivePort")
                _await("Chromium", lambda: "\n" in port_file.read_text())
                yield f"http://127.0.0.1:{port_file.read_text().split()[0]}"
            finally:
                process.terminate()


def _await(what: str, ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + _START_WITHIN_S
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, ConnectionRefusedError):
            if ready():
                return
        time.sleep(0.1)
    raise TimeoutError(f"{what} did not start")


def _on_page(devtools: str, action: Callable[["Page"], T]) -> T:
    """Attaches for one action. In a thread, as Playwright refuses one that has an event loop."""
    from playwright.sync_api import sync_playwright

    def act() -> T:
        with sync_playwright() as playwright:
            page = playwright.chromium.connect_over_cdp(devtools).contexts[0].pages[0]
            page.set_default_timeout(1000 * _START_WITHIN_S)
            return action(page)

    with ThreadPoolExecutor() as pool:
        return pool.submit(act).result()


@contextmanager
def observed(
    http_address: str, credentials_folder: Path | str, scrape_every_s: float = 1.0
) -> Iterator[Watching]:
    """The master must have started, on loopback. The page follows its newest job, as it does for anyone."""
    credentials = read_credentials(Path(credentials_folder))
    watching, over = Watching(), threading.Event()

    def keep_scraping() -> None:
        with closing(connect(http_address, credentials)) as connection:
            while not over.is_set():
                scrape(connection, credentials.token)
                watching.scrapes += 1
                over.wait(scrape_every_s)

    def serves() -> str:
        with closing(connect(http_address, credentials)) as connection:
            return scrape(connection, credentials.token)

    def open_page(page: "Page") -> None:
        sign_in(page, http_address, credentials)
        page.evaluate("performance.setResourceTimingBufferSize(1e6)")

    _await("the master's page", serves)
    with _lone_chromium() as devtools, ThreadPoolExecutor() as pool:
        _on_page(devtools, open_page)
        time.sleep(_SETTLE_S)
        scraping = pool.submit(keep_scraping)
        try:
            yield watching
        finally:
            over.set()
        scraping.result()
        watching.polls, watching.points_drawn = _on_page(devtools, lambda p: p.evaluate(_EVIDENCE))
