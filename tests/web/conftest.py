import os
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import CHROMIUM_PATH, launch_chromium

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM_PATH:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install chromium to test the page")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails its test on a script error, a blocked resource or a request to another host."""
    page, errors, hosts = browser.new_page(), [], set()
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    yield page
    page.close()
    assert (errors, hosts) == ([], {"127.0.0.1"})
