"""Launches the headless Chromium that is on the PATH."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "chrome")
CHROMIUM_PATH = next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None)
_DISABLED_FEATURES = ("gpu", "quic", "background-networking", "component-update", "sync")


@contextmanager
def launch_chromium():
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _DISABLED_FEATURES)]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=flags)
