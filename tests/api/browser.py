"""Chromium, and a proxy with a path prefix, for the tests of the pages."""

import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

HOMES = Path(__file__).parents[2] / "examples" / "homes.csv"
PHONE, DESKTOP = {"width": 375, "height": 800}, {"width": 1200, "height": 900}
HOSTILE = "<img src=x onerror=alert(1)></text><script>alert(1)</script> $\\frac{ 東京 & " + "w" * 60
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    # The shell is the same engine, without the window that takes most of a short test's time.
    paths = map(shutil.which, ["chromium-headless-shell", "chromium", "google-chrome"])
    path = next(filter(None, paths), None) or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@contextmanager
def opened_page(browser, **options):
    """At phone width. Fails the test if a page runs a dialog, hits an error or looks elsewhere."""
    opened, troubles = browser.new_page(viewport=PHONE, **options), []
    opened.set_default_timeout(PATIENCE_MS)
    opened.route(
        lambda url: "//127.0.0.1:" not in url,
        lambda route: (troubles.append(route.request.url), route.abort()),
    )
    opened.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    opened.on("pageerror", lambda error: troubles.append(error))
    yield opened
    opened.close()
    assert troubles == []


@pytest.fixture
def page(browser):
    with opened_page(browser) as opened:
        yield opened


@contextmanager
def hosting(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{host.server_port}"
        host.shutdown()


@pytest.fixture
def behind_proxy(launch):
    """A fresh server, and its address under a prefix that it is not told of."""
    server = launch()

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith("/ml/fitline/"):
                self.send_error(404)
                return
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path, headers = self.path.removeprefix("/ml/fitline"), self.headers.items()
            reply = server.http.request(self.command, path, content=body, headers=headers)
            self.send_response(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = do_PUT = do_DELETE = forward

    with hosting(Proxy) as url:
        yield server, f"{url}/ml/fitline"


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def press(page, label):
    page.get_by_role("button", name=label, exact=True).click()
