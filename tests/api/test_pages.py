"""The pages and the API docs, in Chromium."""

import io
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.operations.programs import Postgres, find_program
from tests.servers import clean_environment, refusal, serving

HOMES = Path(__file__).parents[2] / "examples" / "homes.csv"
FULL, READ = "full-key-7d2e", "read-key-c03b"
PHONE, DESKTOP = {"width": 375, "height": 800}, {"width": 1200, "height": 900}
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


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("locked"), api_keys=FULL, read_keys=READ)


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


def figures_in(text):
    return [float(word.replace(",", "")) for word in text.split() if word != "to"]


def shown_prediction(page):
    """The prediction, and the ends of its interval."""
    expect(page.locator(".answer")).to_be_visible()
    return figures_in(" ".join(page.locator(".answer dd").all_inner_texts()))


def api_prediction(server, model, **row):
    reply = server.predict(model=model, records=[row], interval="prediction")
    return pytest.approx([reply[key][0] for key in ("predictions", "lower", "upper")], rel=5e-4)


def try_out(page, operation):
    block = page.locator(f".opblock[id$='-{operation}']")
    block.locator(".opblock-summary-control").dispatch_event("click")
    block.locator(".try-out__btn").click()
    return block


@pytest.mark.parametrize(
    ("scripts", "size"), [(True, PHONE), (False, DESKTOP)], ids=["phone", "desktop-no-scripts"]
)
def test_from_a_file_to_a_prediction(browser, behind_proxy, scripts, size):
    server, url = behind_proxy
    with opened_page(browser, java_script_enabled=scripts) as page:
        page.set_viewport_size(size)
        page.goto(f"{url}/")
        page.get_by_label("File").set_input_files(HOMES)
        if scripts:
            page.locator("select#target").select_option("price")
        else:
            page.get_by_label("Target", exact=True).fill("price")
        page.get_by_label("Name", exact=True).fill("homes")
        press(page, "Fit")

        expect(page).to_have_url(f"{url}/models/homes@1/report")
        model = server.send("/fit", HOMES.read_bytes(), target="price", cv=5).json()
        cv = model["metrics"]["cv"]
        shown = figures_in(" ".join(page.locator("#accuracy dd").all_inner_texts()))
        assert shown == pytest.approx([cv["rmse"], cv["r2"]], rel=1e-3)
        expect(page.locator("#what")).to_contain_text("price from size, rooms, town and garden")
        expect(page.locator("#ranking")).to_contain_text("size moves predictions most")
        expect(page.locator("#coefficients")).to_contain_text("reference value: Ayr for town")
        expect(page.locator("#points")).to_have_count(0)

        page.get_by_label("size").fill("500")
        page.get_by_label("rooms").fill("2")
        page.get_by_label("town").select_option("Oban")
        page.get_by_label("garden").select_option("false")
        press(page, "Predict")

        row = {"size": 500, "rooms": 2, "town": "Oban", "garden": False}
        assert shown_prediction(page) == api_prediction(server, model["model"], **row)
        expect(page.locator(".outcome")).to_contain_text("beyond those seen in training")
        expect(page.get_by_label("town")).to_have_value("Oban")
        assert fits_the_screen(page)
        page.get_by_label("size").fill("")
        press(page, "Predict")
        expect(page.locator(".refusal")).to_contain_text("'size': the value is missing")


def test_a_refusal_keeps_the_file_and_its_advice_can_be_followed(page, server, name):
    rows = "".join(f"{k},{['EU', 'NA', 'APAC'][k % 3]},{k * k % 7}\n" for k in range(30))
    table = f"x,region,{HOSTILE}\n{rows}".encode()
    page.goto(server.url)
    page.get_by_label("File").set_input_files({"name": "a.csv", "mimeType": "", "buffer": table})
    page.locator("select#target").select_option(index=3)
    page.get_by_label("Name", exact=True).fill(name)
    press(page, "Fit")
    expect(page.locator(".refusal")).to_contain_text("not_missing=NA")

    expect(page.get_by_label("Other options")).to_be_visible()
    page.get_by_label("Other options").fill("not_missing=NA\n\nseparator = ','\nexclude=x")
    assert fits_the_screen(page)
    press(page, "Fit")

    expect(page.locator("h1")).to_have_text(f"{name}@1")
    model = server.http.get(f"/models/{name}").json()
    assert (model["target"], model["terms"]) == (HOSTILE, ["region[EU]", "region[NA]"])


def test_the_columns_of_a_long_file_are_offered_once_it_can_be_read(page, server):
    table = ("größe,y\n" + "1,2\n" * 300_000).encode("cp1252")
    page.goto(server.url)
    page.get_by_label("File").set_input_files({"name": "a.csv", "mimeType": "", "buffer": table})
    page.get_by_text("More options").click()

    page.get_by_label("Other options").fill("encoding=cp1252")
    page.keyboard.press("Tab")

    expect(page.locator("#target option")).to_have_text(["Choose a column", "größe", "y"])


def test_a_typed_row_is_read_whatever_style_the_training_text_had(page, server, name):
    rows = "".join(f"{k}.{k**3 % 10}00,5;{k + 12}/03/2024;{k * k % 7}\n" for k in range(1, 10))
    options = {"features": ["action", "on"], "thousands": ".", "decimal": ","}
    server.send("/fit", f"action;on;y\n{rows}", target="y", name=name, **options)

    page.goto(f"{server.url}/models/{name}/report")
    expect(page.get_by_label("on", exact=True)).to_have_value("2024-03-17")
    page.get_by_label("action").fill("1.250")
    page.get_by_label("on", exact=True).fill("2024-03-02")
    press(page, "Predict")

    assert shown_prediction(page) == api_prediction(server, name, action=1.25, on="02/03/2024")


def test_keys_in_a_browser(browser, locked):
    def signed_in(key):
        return opened_page(browser, http_credentials={"username": "me", "password": key})

    with signed_in(FULL) as page:
        page.goto(locked.url)
        command, keyed = page.locator("pre").inner_text(), {"FITLINE_API_KEY": FULL}
        assert FULL not in page.content()
        find_program("curl")
        subprocess.run(command, shell=True, check=True, env=clean_environment() | keyed)
        page.reload()
        expect(page.locator("tbody a")).to_have_text(["demo"])
        page.get_by_label("File").set_input_files(HOMES)
        page.locator("select#target").select_option("price")
        page.get_by_label("Name", exact=True).fill("homes")
        press(page, "Fit")
        expect(page.locator("h1")).to_have_text("homes@1")

    with signed_in(READ) as page:
        page.goto(locked.url)
        expect(page.locator("main")).to_contain_text("read-only")
        expect(page.get_by_label("File")).to_have_count(0)
        page.get_by_text("homes").click()
        press(page, "Predict")
        assert len(shown_prediction(page)) == 3

    form = {"files": {"file": ("a.csv", HOMES.read_bytes())}, "data": {"target": "price"}}
    for path in ("/", "/columns"):
        refusal(locked.http.post(path, **form), 401)
        refusal(locked.http.post(path, **form, auth=("me", READ)), 403, "read_only_key")
    for path in ("/", "/models/homes/report", "/models/homes/try", "/models/homes/history"):
        reply = locked.http.get(path, headers={"Accept": "text/html"})
        assert (reply.status_code, "needs a key" in reply.text) == (401, True)
        assert reply.headers["www-authenticate"].startswith("Basic")


def test_a_form_on_another_site_cannot_fit(page, server, name):
    class Elsewhere(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            form = f"""<form method=post action={server.url}/ enctype=multipart/form-data>
                <input type=file name=file><input name=target value=price>
                <input name=name value={name}><button>Send</button></form>"""
            self.wfile.write(form.encode())

    with hosting(Elsewhere) as url:
        page.goto(url)
        page.locator("[type=file]").set_input_files(HOMES)
        press(page, "Send")
        expect(page.locator(".refusal")).to_contain_text("another site")
    refusal(server.http.get(f"/models/{name}"), 404)


def test_with_the_database_away_pages_say_so_and_an_open_report_still_predicts(
    page, launch, request
):
    postgres = Postgres()
    request.addfinalizer(postgres.remove)
    server = launch(database_url=postgres.start().new_database())
    for name in ("unused", "homes"):
        server.send("/fit", HOMES.read_bytes(), target="price", name=name)
    page.goto(f"{server.url}/models/homes/report")
    press(page, "Predict")
    before = shown_prediction(page)

    postgres.crash()

    press(page, "Predict")
    assert shown_prediction(page) == before
    for path in ("/", "/models/homes/report", "/models/homes/history", "/models/unused/try"):
        assert page.goto(server.url + path).status == 503
        expect(page.locator("main")).to_contain_text("store is unavailable")
        assert Postgres.PASSWORD not in page.content()


def test_a_missing_model_gets_a_page_that_leads_back(page, behind_proxy):
    server, url = behind_proxy

    assert page.goto(f"{url}/models/nobody/report").status == 404

    expect(page.locator("main")).to_contain_text("There is no model 'nobody'")
    page.get_by_text("See the models").click()
    expect(page).to_have_url(f"{url}/")
    refusal(server.http.get("/models/nobody/report"), 404, "model_not_found")
    # Java's own client asks for HTML first.
    refusal(server.http.get("/models/nobody", headers={"Accept": "text/html, */*; q=.2"}), 404)


@pytest.mark.parametrize("scripts", [True, False])
def test_a_group_is_found_by_part_of_its_keys_and_has_a_report(browser, behind_proxy, scripts):
    server, url = behind_proxy
    keys = [("a&b=c #1", 7), (HOSTILE, 8), ("plain", 8)]
    rows = [[*keys[k % 3], k, k * k % 7] for k in range(24)]
    records = [dict(zip(["shop", "till", "x", "y"], row, strict=True)) for row in rows]
    server.fit(records=records, target="y", group_by=["shop", "till"], name="m")

    with opened_page(browser, java_script_enabled=scripts) as page:
        page.goto(f"{url}/models/m/report")
        expect(page.locator("#worst tbody tr")).to_have_count(3)
        expect(page.locator("main img, main script")).to_have_count(0)
        assert fits_the_screen(page)
        page.get_by_label("Find a group").fill("A&B")
        page.keyboard.press("Enter")
        page.locator(".outcome a").click()
        expect(page.locator("h1")).to_have_text("m@1 · a&b=c #1, 7")
        page.get_by_label("x", exact=True).fill("3")
        press(page, "Predict")

        assert shown_prediction(page) == api_prediction(server, "m", shop="a&b=c #1", till=7, x=3)


def test_versions_and_aliases_are_linked_with_their_metrics(page, server, name):
    fits = [server.fit(X=[[1], [2], [3]], y=[1, 2, 4 + k], name=name) for k in range(52)]
    server.http.put(f"/models/{name}/aliases/live?version=2")

    page.goto(f"{server.url}/models/{name}/report")

    versions = page.locator("#versions tbody tr")
    expect(versions).to_have_count(11)
    expect(versions.last).to_contain_text(f"{fits[1]['metrics']['train']['r2']:.3f}")
    page.get_by_text("live").click()
    expect(page.locator("h1")).to_have_text(f"{name}@2")
    expect(page.locator("main")).to_contain_text("Version 52 is newer")
    page.get_by_text("All 52 versions").click()
    page.get_by_text("Next page").click()
    assert fits_the_screen(page)
    page.get_by_text("Version 1", exact=True).click()
    expect(page.locator("h1")).to_have_text(f"{name}@1")


@pytest.mark.parametrize("size", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_long_names_dates_and_many_terms_stay_legible(page, server, name, size):
    rng, long = np.random.default_rng(0), "A long name for a column " * 4
    frame = pd.DataFrame(
        {
            f"{long}income": rng.normal(3e9, 5e8, 200),
            "sold": pd.date_range("2021-01-01", periods=200, freq="7h").astype(str),
            "epoch": 1.7e9 + rng.uniform(0, 60, 200),
            "w" * 70: rng.choice([f"{long}{k}" for k in range(20)], 200),
        }
    )
    y = rng.normal(5e7, 1e7, 200).tolist()
    server.fit(records=frame.to_dict("records"), y=y, features=[*frame], name=name)
    page.set_viewport_size(size)

    page.goto(f"{server.url}/models/{name}/report")

    p_values = page.locator("#coefficients table").first.locator("[data-label='p value']:visible")
    expect(p_values).to_have_count(15)
    for summary in page.locator("summary").all():
        summary.click()
    expect(p_values).to_have_count(23)
    expect(page.locator("figure", has_text="Effect of sold")).to_contain_text("2021-01-01")
    assert fits_the_screen(page)
    overprinted = """svgs => svgs.flatMap(svg => {
        const texts = [...svg.querySelectorAll("text")], box = t => t.getBoundingClientRect();
        const meet = (a, b) => a.left < b.right && b.left < a.right
            && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
        const cut = t => box(t).left < box(svg).left || box(t).right > box(svg).right;
        return texts.filter(t => cut(t) || texts.some(u => u !== t && meet(box(t), box(u))))
    }).map(t => t.textContent)"""
    assert page.locator("svg").evaluate_all(overprinted) == []


def test_the_docs_fit_a_file_without_hunting_and_download_whole_files(page, behind_proxy):
    server, url = behind_proxy
    page.set_viewport_size(DESKTOP)
    page.goto(f"{url}/docs")
    page.locator(".models-control").click()

    def download(block):
        block.locator(".execute").click()
        with page.expect_download() as started:
            block.get_by_text("Download file").click()
        return started.value.suggested_filename, Path(started.value.path()).read_bytes()

    for operation in ("fit", "fit_file"):
        block = try_out(page, operation)
        expect(block.get_by_text("All options")).to_be_visible()
        top, button = block.bounding_box(), block.locator(".execute").bounding_box()
        assert button["y"] - top["y"] < DESKTOP["height"]
        if operation == "fit_file":
            block.locator("[type=file]").set_input_files(HOMES)
            block.get_by_placeholder("target", exact=True).fill("price")
            block.get_by_text("All options").click()
            block.get_by_placeholder("cv", exact=True).fill("3")
        block.locator(".execute").click()
        expect(block.locator(".live-responses-table")).to_contain_text("201")
    expect(block.locator(".live-responses-table")).to_contain_text('"cv": 3')

    expected = server.predict(model="demo", X=[[10], [20]])["predictions"]
    block = try_out(page, "predict")
    for kind, read in [
        ("application/vnd.apache.parquet", lambda file: pd.read_parquet(file)["prediction"]),
        ("application/x-npy", np.load),
    ]:
        block.locator(".response .content-type").first.select_option(kind)
        expect(block.locator(".response .content-type").first).to_have_value(kind)
        file_name, data = download(block)
        assert file_name.startswith("predictions.")
        assert list(read(io.BytesIO(data))) == expected
        block.get_by_text("Clear").click()
    block = try_out(page, "export")
    block.locator("[data-param-name=format] select").select_option("onnx")
    file_name, data = download(block)
    onnx.checker.check_model(onnx.load_from_string(data))
    assert file_name.endswith(".onnx")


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
    page.set_viewport_size(DESKTOP)
    page.goto(f"{url}/docs")
    # Swagger UI draws all that is open again after each step, which is most of this test's time.
    page.locator(".models-control").click()

    for _, operation in sorted(operations, key=lambda each: each[1] == "delete_model"):
        block = try_out(page, operation)
        block.locator(".execute").click()
        status = block.locator(".live-responses-table tbody .response-col_status")
        assert status.inner_text().startswith("20"), block.inner_text()
        block.locator(".opblock-summary-control").dispatch_event("click")


def test_the_index_guides_a_newcomer_then_lists_searches_and_pages(page, behind_proxy):
    server, url = behind_proxy
    page.goto(f"{url}/")
    expect(page.locator("main")).to_contain_text("no models yet")
    expect(page.locator("pre")).to_contain_text(f"curl {url}/fit")
    assert fits_the_screen(page)
    for index in range(55):
        server.fit(X=[[1], [2]], y=[1, 2], name=f"shop-{index:02}", target=HOSTILE)

    page.reload()
    expect(page.locator("tbody a")).to_have_count(50)
    assert fits_the_screen(page)
    page.get_by_text("Next page").click()
    expect(page.locator("tbody a")).to_have_count(5)
    expect(page.locator("main")).to_contain_text("51 to 55 of 55")
    page.get_by_text("Previous page").click()
    expect(page.locator("main")).to_contain_text("1 to 50 of 55")
    page.get_by_label("Search by name").fill('%"><b>')
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text('contains “%"><b>”')
    page.get_by_label("Search by name").fill("OP-07")
    page.keyboard.press("Enter")
    expect(page.locator("tbody a")).to_have_count(1)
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

    assert page.locator("figcaption").all_text_contents() == [
        f"Effect of {HOSTILE[:40]}…{HOSTILE[-39:]}",
        "Coefficients",
        "Predicted against actual",
        "Residuals",
        "Loss during descent",
    ]
    expect(page.locator("#accuracy")).to_contain_text("This was not measured")
    effect = page.locator("svg").first
    expect(effect.locator("#band")).to_be_visible()
    expect(effect.locator("#points use")).to_have_count(1000)
    expect(effect).to_contain_text(HOSTILE[:15])
    expect(page.locator("table").first).to_contain_text(f"{model['coefficients'][0]:.4g}")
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

    captions = page.locator("figcaption").all_text_contents()
    assert captions == ["Effect of x", "Effect of g", "Coefficients"]
    page.get_by_label("g", exact=True).select_option(HOSTILE)
    press(page, "Predict")
    expect(page.locator(".answer")).to_contain_text(f"Predicted {HOSTILE[:50]}")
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

    page.get_by_text("As a plot").click()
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
    usual = usual.partition('id="versions"')[0]
    assert "uncentred" not in usual + server.http.get("/", params={"q": name}).text
    server.http.delete(f"/models/{name}@2")
    assert "log units, uncentred R²" in server.http.get("/", params={"q": name}).text
    assert "units" not in usual


def test_estimates_that_the_rows_cannot_determine_are_shown_as_unknown(page, server, name):
    X = [[k, 2 * k, k * k % 5] for k in range(9)]
    server.fit(X=X, y=[k**3 % 7 for k in range(9)], columns=["a", "double", "free"], name=name)

    page.goto(f"{server.url}/models/{name}/report")
    text = server.http.get(f"/models/{name}/summary", headers={"Accept": "text/plain"}).text

    assert ["double", *"-" * 7] in [line.split() for line in text.splitlines()]
    expect(page.locator("tr", has_text="double").locator("td").first).to_have_text("\N{EN DASH}")
    expect(page.locator("#coefficients svg")).not_to_contain_text("double")
    for feature, known in [("a", False), ("double", False), ("free", True)]:
        figure = page.locator("figure", has_text=f"Effect of {feature}")
        assert ("cannot determine" not in figure.inner_text()) == known
        assert figure.locator("#band").evaluate("e => e.getBBox().width > 0") == known
