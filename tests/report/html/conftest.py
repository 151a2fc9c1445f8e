import os
import shutil

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module")
def browser():
    """For a module only: Playwright runs an event loop that other tests should not inherit."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("there is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        # Chromium's sandbox refuses to start as root.
        yield driver.chromium.launch(executable_path=executable, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def visit(browser, tmp_path):
    """`visit(html)` opens a page. The test fails if it logs, throws, or asks for anything else."""
    complaints, contexts = [], []

    def open_page(html, address="", **settings):
        path = tmp_path / f"page{len(contexts)}.html"
        path.write_text(html, encoding="utf-8")
        settings = {"viewport": {"width": 1300, "height": 900}, "offline": True, **settings}
        contexts.append(browser.new_context(**settings))
        page = contexts[-1].new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda r: r.url.startswith(path.as_uri()) or complaints.append(r.url))
        page.goto(path.as_uri() + address)
        return page

    open_page.complaints = complaints
    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []
