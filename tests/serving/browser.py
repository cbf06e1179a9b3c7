"""A page in a real Chromium, which fails its test if any markup ran, any script failed, or another site was asked."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = '</script><img src=x onerror="window.ran=1"><script>window.ran=1</script>'


@contextlib.contextmanager
def browsing(expected_errors=()):
    """The console may hold only errors that have one of the `expected_errors` in their text."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        faults = []
        messages = []
        urls = []
        expect.set_options(timeout=30_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: messages.append(message))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        assert all(url.startswith(("http://127.0.0.1", "file:")) for url in urls)
        errors = [message.text for message in messages if message.type == "error"]
        assert not [error for error in errors if not any(words in error for words in expected_errors)]
        assert not faults and page.evaluate("window.ran") is None
