"""What a report draws and how it reads, in Chromium."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.api.browser import DESKTOP, HOSTILE, PHONE, fits_the_screen, press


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
