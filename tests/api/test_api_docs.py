"""`/docs`, in Chromium."""

import io
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
from playwright.sync_api import expect

from tests.api.browser import (
    DESKTOP,
    HOMES,
)


def try_out(page, operation):
    # Swagger UI draws all that is open again after each step, which is most of these tests' time.
    for earlier in page.locator(".opblock.is-open .opblock-summary-control").all():
        earlier.dispatch_event("click")
    expect(page.locator(".opblock.is-open")).to_have_count(0)
    block = page.locator(f".opblock[id$='-{operation}']")
    block.locator(".opblock-summary-control").dispatch_event("click")
    block.locator(".try-out__btn").click()
    return block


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
    page.locator(".models-control").click()

    for _, operation in sorted(operations, key=lambda each: each[1] == "delete_model"):
        block = try_out(page, operation)
        block.locator(".execute").click()
        status = block.locator(".live-responses-table tbody .response-col_status")
        assert status.inner_text().startswith("20"), block.inner_text()
