"""The pages' forms, lists and links, in Chromium."""

import subprocess
from http.server import BaseHTTPRequestHandler

import pytest
from playwright.sync_api import expect

from tests.api.browser import (
    DESKTOP,
    HOMES,
    HOSTILE,
    PHONE,
    fits_the_screen,
    hosting,
    opened_page,
    press,
)
from tests.operations.programs import Postgres, find_program
from tests.servers import clean_environment, refusal, serving

FULL, READ = "full-key-7d2e", "read-key-c03b"


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("locked"), api_keys=FULL, read_keys=READ)


def figures_in(text):
    return [float(word.replace(",", "")) for word in text.split() if word != "to"]


def shown_prediction(page):
    """The prediction, and the ends of its interval."""
    expect(page.locator(".answer")).to_be_visible()
    return figures_in(" ".join(page.locator(".answer dd").all_inner_texts()))


def api_prediction(server, model, **row):
    reply = server.predict(model=model, records=[row], interval="prediction")
    return pytest.approx([reply[key][0] for key in ("predictions", "lower", "upper")], rel=5e-4)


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
