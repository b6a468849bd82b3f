"""The pages and the API docs, in Chromium."""

import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

HOSTILE = "<img src=x onerror=alert(1)></text><script>alert(1)</script> $\\frac{ 東京 & " + "w" * 60
PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    path = (
        shutil.which("chromium")
        or shutil.which("google-chrome")
        or pytest.skip("Chromium is not installed")
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """At phone width. Fails the test if a page runs a dialog, hits an error or looks elsewhere."""
    opened, troubles = browser.new_page(viewport={"width": 375, "height": 800}), []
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

    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    yield server, f"http://127.0.0.1:{proxy.server_port}/ml/fitline"
    proxy.shutdown()


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_every_example_succeeds_from_try_it_out(page, behind_proxy):
    server, url = behind_proxy
    paths = server.http.get("/openapi.json").json()["paths"]
    # A job's id cannot be known beforehand. Deleting the model goes last.
    operations = [
        (method, each["operationId"])
        for path, methods in paths.items()
        if "{id}" not in path
        for method, each in methods.items()
    ]
    assert len(operations) > 25
    page.set_viewport_size({"width": 1200, "height": 900})
    page.goto(f"{url}/docs")
    # Swagger UI draws all that is open again after each step, which is most of this test's time.
    page.locator(".models-control").click()

    for _, operation in sorted(operations, key=lambda each: each[1] == "delete_model"):
        block = page.locator(f".opblock[id$='-{operation}']")
        block.locator(".opblock-summary-control").dispatch_event("click")
        block.locator(".try-out__btn").click()
        block.locator(".execute").click()
        status = block.locator(".live-responses-table tbody .response-col_status")
        assert status.inner_text().startswith("20"), block.inner_text()
        block.locator(".opblock-summary-control").dispatch_event("click")


def test_the_index_guides_a_newcomer_then_lists_searches_and_pages(page, behind_proxy):
    server, url = behind_proxy
    page.goto(f"{url}/")
    expect(page.locator("main")).to_contain_text("no models yet")
    assert fits_the_screen(page)
    for index in range(55):
        server.fit(X=[[1], [2]], y=[1, 2], name=f"shop-{index:02}", target=HOSTILE)

    page.reload()
    expect(page.locator("td a")).to_have_count(50)
    assert fits_the_screen(page)
    page.get_by_text("Next page").click()
    expect(page.locator("td a")).to_have_count(5)
    page.get_by_label("Search by name").fill('%"><b>')
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text('contains “%"><b>”')
    page.get_by_label("Search by name").fill("OP-07")
    page.keyboard.press("Enter")
    expect(page.locator("td a")).to_have_count(1)
    page.get_by_text("shop-07").click()
    expect(page.locator("h1")).to_have_text("shop-07@1")
    page.get_by_text("API docs").click()
    expect(page).to_have_url(f"{url}/docs")


def test_a_report_for_one_feature_has_its_line_band_and_loss(page, server, name):
    x = np.random.default_rng(0).uniform(0, 3, 1500)
    y = 2 + x + np.sin(40 * x)
    model = server.fit(
        X=x[:, None].tolist(),
        y=y.tolist(),
        columns=[HOSTILE],
        name=name,
        learning_rate=0.1,
        history=True,
        keep_sample=True,
    )

    page.goto(f"{server.url}/models/{name}/report")

    assert page.locator("figcaption").all_inner_texts() == [
        "Coefficients",
        f"Effect of {HOSTILE}"[:117] + "...",
        "Predicted against actual",
        "Residuals",
        "Loss during descent",
    ]
    effect = page.locator("svg").nth(1)
    expect(effect.locator("#band")).to_be_visible()
    expect(effect.locator("#points use")).to_have_count(1000)
    expect(effect).to_contain_text(HOSTILE[:18])
    expect(page.locator("table").first).to_contain_text(f"{model['coefficients'][0]:.6g}")
    expect(page.locator("main")).to_contain_text("sample of 1,000 training rows")
    assert fits_the_screen(page)


def test_a_report_shows_names_and_levels_as_text(page, server, name):
    rows = [[k, "same", HOSTILE if k % 2 else "!"] for k in range(9)]
    server.fit(
        X=[[*row, 1] for row in rows],
        y=[k * k for k in range(9)],
        columns=["x", "s", "g", "<i>"],
        target=HOSTILE,
        name=name,
    )

    page.goto(f"{server.url}/models/{name}/report")

    captions = page.locator("figcaption").all_inner_texts()
    assert captions == ["Coefficients", "Effect of x", "Effect of g"]
    expect(page.locator("table").first).to_contain_text(f"g[{HOSTILE}]")
    expect(page.locator(".warning").first).to_contain_text("'<i>'")
    expect(page.locator("main img, main script, main i")).to_have_count(0)
    assert fits_the_screen(page)


def test_a_fit_keeps_no_rows_unless_asked(server, name):
    server.fit(X=[[1], [2], [4]], y=[1, 2, 3], name=name)
    server.http.post(f"/models/{name}/append", json={"X": [[5]], "y": [5]})

    assert server.http.get(f"/models/{name}/export").json()["statistics"]["sample"] is None
    assert "kept no sample" in server.http.get(f"/models/{name}/report").text


@pytest.mark.parametrize("ridge", [0, 1])
def test_a_report_without_a_sample_plots_each_kind_of_feature(page, server, name, ridge):
    rows = [[k * k % 7, f"2024-03-{k:02}", k % 3 == 0, f"town {k % 2}"] for k in range(1, 22)]
    features = ["size", "sold", "garden", "town"]
    y = [k * k % 11 for k in range(21)]
    server.fit(X=rows, y=y, columns=features, features=features, name=name, ridge=ridge)

    page.goto(f"{server.url}/models/{name}/report")

    texts = {
        "Coefficients": "town[town 1]",
        "Effect of size": "size",
        "Effect of sold": "2024-03-21",
    }
    texts |= {"Effect of garden": "false", "Effect of town": "town 0"}
    expect(page.locator("figure")).to_have_count(len(texts))
    for caption, text in texts.items():
        figure = page.locator("figure", has_text=caption)
        expect(figure.locator("svg")).to_contain_text(text)
        expect(figure.locator("#fitted")).to_be_visible()
        assert figure.locator("#band").evaluate("e => e.getBBox().width > 0") == (not ridge)
    expect(page.locator("#points")).to_have_count(0)
    assert fits_the_screen(page)


def test_a_report_labels_log_units_and_an_uncentred_r2(server, name):
    rows = {"X": [[k] for k in range(12)], "y": [1 + k * k % 5 for k in range(12)], "test_size": 3}
    labels = ["Training (log units, uncentred R²)", "Held out (target&#39;s units)"]
    server.fit(**rows, name=name, log_target=True, fit_intercept=False)
    server.fit(**rows, name=name)

    unusual, usual = (server.http.get(f"/models/{name}@{k}/report").text for k in (1, 2))

    assert all(label in unusual for label in labels)
    assert "uncentred" not in usual + server.http.get("/", params={"q": name}).text
    server.http.delete(f"/models/{name}@2")
    assert "(log units, uncentred R²)" in server.http.get("/", params={"q": name}).text
    assert "units" not in usual


def test_estimates_that_the_rows_cannot_determine_are_shown_as_unknown(page, server, name):
    X = [[k, 2 * k, k * k % 5] for k in range(9)]
    server.fit(X=X, y=[k**3 % 7 for k in range(9)], columns=["a", "double", "free"], name=name)

    page.goto(f"{server.url}/models/{name}/report")
    text = server.http.get(f"/models/{name}/summary", headers={"Accept": "text/plain"}).text

    assert ["double", *"-" * 7] in [line.split() for line in text.splitlines()]
    expect(page.locator("tr", has_text="double").locator("td").nth(1)).to_have_text("-")
    expect(page.locator("svg").first).not_to_contain_text("double")
    for feature, known in [("a", False), ("double", False), ("free", True)]:
        figure = page.locator("figure", has_text=f"Effect of {feature}")
        assert ("cannot determine" not in figure.inner_text()) == known
        assert figure.locator("#band").evaluate("e => e.getBBox().width > 0") == known
