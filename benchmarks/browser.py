"""Headless Chromium for the page benchmarks and tests: the one named by TRUSTSEG_BROWSER, or else the one on PATH."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MISSING = "no Chromium was found on PATH or in TRUSTSEG_BROWSER"


def find_browser() -> str | None:
    named = os.environ.get("TRUSTSEG_BROWSER")
    return next(filter(None, map(shutil.which, [named] if named else NAMES)), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    path = find_browser()
    if path is None:
        raise SystemExit(MISSING)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=[*QUIET, "--no-first-run"]) as browser,
    ):
        yield browser
