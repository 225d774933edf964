"""Watches a master as an operator would: the page open in Chromium, and /metrics being scraped.

    with observed("127.0.0.1:8080", state_dir / "credentials") as watching:
        ...  # train
    print(watching)

It needs Playwright, and Chromium on PATH or in $CHROMIUM.
"""

import os
import shutil
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import TYPE_CHECKING

from croupier.rpc.credentials import Credentials, read_credentials

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

_START_WITHIN_S = 60.0


@dataclass
class Watching:
    """Evidence that the watching took place."""

    scrapes: int = 0
    polls: int = 0  # counted at the end
    points_drawn: int = 0


def find_chromium() -> str | None:
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium() -> Iterator["Browser"]:
    from playwright.sync_api import sync_playwright

    if (path := find_chromium()) is None:
        raise RuntimeError("Chromium is needed, on PATH or in $CHROMIUM")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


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
def observed(
    http_address: str, credentials_folder: Path | str, scrape_every_s: float = 1.0
) -> Iterator[Watching]:
    """The master must have started. The page follows its newest job, as it does for anyone."""
    credentials = read_credentials(Path(credentials_folder))
    connection = connect(http_address, credentials)
    watching, over = Watching(), threading.Event()
    deadline = time.monotonic() + _START_WITHIN_S
    while connection.sock is None:
        try:
            connection.connect()
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)

    def keep_scraping() -> None:
        while not over.is_set():
            scrape(connection, credentials.token)
            watching.scrapes += 1
            over.wait(scrape_every_s)

    # Playwright keeps an event loop in its thread, which the caller's code should not meet.
    def keep_page_open() -> None:
        try:
            with chromium() as browser:
                size = {"width": 1360, "height": 1000}
                page = browser.new_page(ignore_https_errors=True, viewport=size)  # type: ignore[arg-type]
                page.set_default_timeout(1000 * _START_WITHIN_S)
                sign_in(page, http_address, credentials)
                page.evaluate("performance.setResourceTimingBufferSize(1e6)")
                opened.set()
                over.wait()
                watching.polls, watching.points_drawn = page.evaluate(
                    """[performance.getEntriesByType("resource")
                            .filter((each) => each.name.includes("api/overview")).length,
                        document.getElementById("loss-chart").data?.at(-1)?.x.length ?? 0]"""
                )
        finally:
            opened.set()

    opened = threading.Event()
    with ThreadPoolExecutor() as pool:
        try:
            page, scraping = pool.submit(keep_page_open), pool.submit(keep_scraping)
            opened.wait()
            if page.done():
                page.result()
            yield watching
        finally:
            over.set()
    connection.close()
    page.result()
    scraping.result()
