import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import require

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def opened(browser, request):
    """Opens a report; at the end of the test nothing may have gone wrong in it."""
    page, faults = browser.new_page(has_touch=getattr(request, "param", False)), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append("a script ran"), dialog.dismiss()))
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or faults.append(r.url)
    )

    def open_report(path, width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        expect(page.locator(".chart:visible:not(.js-plotly-plot)")).to_have_count(0, timeout=60_000)
        return page

    yield open_report
    page.close()
    assert not faults
