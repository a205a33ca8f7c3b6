"""Real Chromium, headless, kept off the network."""

import os
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need_program

_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=60_000)  # the default of five seconds would be a test of speed


@contextmanager
def launched():
    program = need_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=_FLAGS, chromium_sandbox=os.geteuid() != 0
        )
        yield browser
        browser.close()


@contextmanager
def page_in(browser, url, **options):
    """A page at `url`. It fails on a script error, a dialog, or a request to another place."""
    problems = []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on(
            "console", lambda line: "Content Security" in line.text and problems.append(line.text)
        )
        page.on("request", lambda r: r.url.startswith((url, "data:")) or problems.append(r.url))
        page.goto(url)
        yield page
    assert problems == []


@contextmanager
def opened(url, **options):
    with launched() as browser, page_in(browser, url, **options) as page:
        yield page


def screenshot(page, name):
    """Kept for a person to look at, if LOOKHERE_TEST_SCREENSHOTS names a folder."""
    if folder := os.environ.get("LOOKHERE_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
