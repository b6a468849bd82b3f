"""Each kind of model's report and form show the figures that the API gives."""

import html
import re

import numpy as np
import pandas as pd
import pytest

from service.features.pages import figures
from tests.servers import expect, refusal

# A page gives four significant digits, or three decimals.
CLOSE = {"rel": 6e-4, "abs": 6e-4}
ROW = {"x": 2.5, "z": 3, "g": "q", "t": "2024-03-05T14:00", "shop": "s3", "days": 2.5}
FORMULA = "log(y) ~ log(x) * g + spline(z, 3) + weekday(t) + fourier(t, 1, 1)"
PLAIN = {"target": "y", "features": ["x", "z", "g"]}
# The options, the scale of the coefficients, the interval of a row, and words of the opening.
KINDS = {
    "plain": (PLAIN | {"test_size": 0.2}, "", "prediction", "Predicts y from x, z and g."),
    "formula": ({"formula": FORMULA, "timezone": "Asia/Tokyo"}, "log units", "prediction", FORMULA),
    "levels": ({"formula": "y ~ C(z) + I(x / days)"}, "", "prediction", "from z, x and days"),
    "impute": (
        {"formula": "y ~ holey * g + x", "missing": "impute"},
        *("", "prediction", "fills in gaps"),
    ),
    "lasso": (PLAIN | {"tune_lasso": True}, "", "prediction", "A lasso of"),
    "bounds": (PLAIN | {"bounds": ["x<=1"], "test_size": 0.2}, "", None, "bounds are x<=1"),
    "groups": (PLAIN | {"group_by": ["shop"]}, "", "prediction", "a fit for each shop: 8 groups"),
    "shrink": (PLAIN | {"group_by": ["shop"], "shrink": True}, "", "prediction", "(shrink)"),
    "absorb": (PLAIN | {"absorb": ["shop"]}, "", "prediction", "for each shop (8 values)"),
    "clusters": (PLAIN | {"absorb": ["shop"], "cluster": ["shop"]}, "", None, "for each shop"),
    "huber": (PLAIN | {"loss": "huber"}, "", "confidence", "Huber"),
    "logistic": (
        PLAIN | {"target": "left", "loss": "logistic", "positive": "gone"},
        *("log odds", "confidence", "the probability that left is gone"),
    ),
    "poisson": (
        PLAIN | {"target": "calls", "loss": "poisson", "exposure_column": "days"},
        *("log rate", "confidence", "expected count of calls"),
    ),
}


@pytest.fixture(scope="module")
def frame():
    rng, count = np.random.default_rng(0), 400
    x, z, shop = rng.uniform(1, 5, count), rng.integers(1, 7, count), rng.integers(0, 8, count)
    g, days = rng.choice([*"pqr"], count, p=[0.6, 0.3, 0.1]), rng.uniform(1, 3, count)
    signal = 2 * x + 0.2 * z + 2 * (g == "q") + shop * (0.1 + x / 20)
    columns = {"x": x, "z": z, "g": g, "days": days, "shop": [f"s{k}" for k in shop]}
    return pd.DataFrame(columns).assign(
        t=pd.date_range("2024-03-01", periods=count, freq="5h").astype(str),
        holey=np.where(rng.random(count) < 0.2, np.nan, z),
        y=10 + signal + rng.normal(size=count),
        left=np.where(rng.logistic(size=count) < (signal - 8) / 2, "gone", "here"),
        calls=rng.poisson(days * np.exp(signal / 6)),
    )


def fit(server, frame, name, **options):
    return expect(server.send("/fit", frame.to_csv(index=False), name=name, **options), 201)


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def value(text):
    numbers = re.findall(r"-?[\d,.]+(?:e[-+]\d+)?", text)
    return [float(each.replace(",", "")) for each in numbers]


class Page:
    def __init__(self, server, path, **query):
        reply = server.http.get(path, params=query)
        assert reply.status_code == 200, reply.text[-2000:]
        self.text = reply.text

    def section(self, name):
        return re.split("</section>|</form>", self.text.split(f'id="{name}"')[1])[0]

    def table(self, name, index=0):
        """Each row's figures by its heading, and then by their column's."""
        body = re.findall("<tbody>.*?</tbody>", self.text.partition(f'id="{name}"')[2], re.S)[index]
        return {
            words(re.search("<th>.*?</th>", row, re.S)[0]): {
                label: value(words(cell))
                for label, cell in re.findall('data-label="(.*?)".*?>(.*?)</td>', row)
            }
            for row in re.findall("<tr.*?</tr>", body, re.S)
        }

    def scores(self, name):
        pairs = re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", self.section(name))
        return {words(label): value(words(text)) for label, text in pairs}

    @property
    def ranking(self):
        pairs = re.findall(
            "<bdi>(.*?)</bdi>.*?±(.*?)<", self.section("ranking").partition("<ol")[2], re.S
        )
        return {html.unescape(name): value(size)[0] for name, size in pairs}

    @property
    def defaults(self):
        typed = re.findall(
            'name="(x\\..*?)"(?: type.*?value="(.*?)"|>.*?value="([^"]*)" selected)',
            self.text,
            re.S,
        )
        return {html.unescape(key): html.unescape(text or choice) for key, text, choice in typed}


def close(*values):
    return pytest.approx([each for each in values if each is not None], **CLOSE)


def assert_shows_estimates(page, summary):
    shown = page.table("coefficients")
    assert list(shown) == [row["term"] for row in summary["estimates"]]
    for row in summary["estimates"]:
        cells = shown[row["term"]]
        assert cells["Estimate"] == close(row["estimate"])
        assert cells.get("Std. error", []) == close(row["std_error"])
        assert cells.get("95% interval", []) == close(row["lower"], row["upper"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_figures_are_those_of_the_api(server, frame, name, kind):
    options, scale, interval, opening = KINDS[kind]
    checked = {} if "test_size" in options else {"cv": 3}
    model = fit(server, frame, name, keep_sample=True, **options, **checked)

    page = Page(server, f"/models/{name}/report")

    assert opening in words(page.section("what"))
    assert_shows_estimates(page, expect(server.http.get(f"/models/{name}/summary"), 200))
    assert "".join(re.findall(r"<h2>Coefficients.*?\((.*)\)</h2>", page.text)) == scale
    unseen, scores = model["metrics"]["cv" if checked else "test"], page.scores("accuracy")
    if kind == "logistic":
        assert [*scores.values()] == [close(unseen[k]) for k in ("auc", "brier", "log_loss")]
    elif scale == "log units":
        assert scores["Typical error, as a factor"] == [round(np.exp(unseen["rmse"]), 2)]
    else:
        assert scores["Typical error (RMSE)"] == close(unseen["rmse"])
        assert scores.get("R²", []) == close(unseen["r2"])
    [training, _] = page.table("metrics").values()
    assert training["RMSE"] == close(model["metrics"]["train"]["rmse"])
    assert training.get("R²", []) == close(model["metrics"]["train"]["r2"])
    assert next(iter(page.ranking)) == "x"

    assert Page(server, f"/models/{name}/try", **page.defaults).scores("try")
    row = ROW | {"holey": None}
    typed = {f"x.{column}": "" if cell is None else cell for column, cell in row.items()}
    answer = Page(server, f"/models/{name}/try", **typed).scores("try")
    reply = server.predict(model=name, records=[row], interval=interval)
    expected = [reply[key][0] for key in ("predictions", "lower", "upper") if key in reply]
    assert [figure for each in answer.values() for figure in each] == close(*expected)
    assert list(answer)[1:] == [f"95% {interval} interval"] * bool(interval)


def test_a_features_size_is_the_deviation_of_its_part_in_the_training_rows(server, frame, name):
    # A few rows far out make the range of `skewed` no guide to how much it matters.
    rows = frame.assign(skewed=np.exp(frame.y - 20), large=frame.x > 4.5, z=frame.z * 1e6)
    features = ["x", "z", "g", "skewed", "large"]
    fit(server, rows, name, target="y", features=features, absorb="shop")
    parts = server.send("/predict", rows.to_csv(), model=name, explain=True).json()["contributions"]

    ranking = Page(server, f"/models/{name}/report").ranking

    expected = {column: np.std(part) for column, part in parts.items()}
    assert ranking == pytest.approx(expected, rel=5e-3)
    assert list(ranking) == sorted(expected, key=expected.get, reverse=True)


def test_a_rare_absorbed_value_counts_for_its_rows_only(server, frame, name):
    rare = frame.index < 2
    rows = frame.assign(shop=frame.shop.mask(rare, "rare"), y=frame.y + 20 * rare)
    fit(server, rows, name, target="y", features="x", absorb="shop")
    parts = server.send("/predict", rows.to_csv(), model=name, explain=True).json()["contributions"]
    one = Page(server, f"/models/{name}/report")
    fit(server, rows, name, target="y", features="x", absorb=["shop", "g"])

    assert one.ranking == pytest.approx({k: np.std(part) for k, part in parts.items()}, rel=5e-3)
    assert "counts alike" not in one.text
    assert "counts alike" in Page(server, f"/models/{name}/report").section("ranking")


def test_a_formulas_features_are_ranked_through_their_terms(server, frame, name):
    formula = "y ~ log(x) + spline(z, 3) + weekday(t) + fourier(days, 0.1, 1)"
    fit(server, frame, name, formula=formula)
    parts = server.send("/predict", frame.to_csv(), model=name, explain=True).json()[
        "contributions"
    ]

    page = Page(server, f"/models/{name}/report")

    expected = {column.replace("t", "weekday(t)"): np.std(part) for column, part in parts.items()}
    assert page.ranking == pytest.approx(expected, rel=0.1)
    assert "Effect of days (over the end of its range)" in page.text
    assert ">Sun</text>" in page.text
    assert "1 for weekday(t)" in words(page.section("coefficients"))


def test_a_feature_that_the_lasso_dropped_is_not_ranked(server, frame, name):
    model = fit(server, frame, name, target="y", features=["x", "days"], lasso=300)

    page = Page(server, f"/models/{name}/report")

    assert model["coefficients"][1] == 0
    assert list(page.ranking) == ["x"]
    assert "kept 1 of 2 terms" in page.text


def test_groups_show_their_spread_the_worst_and_one_group(server, frame, name):
    fit(server, frame, name, target="y", features="x", group_by="shop")
    lines = {key: np.polyfit(rows.x, rows.y, 1) for key, rows in frame.groupby("shop")}
    own = np.array([np.polyval(lines[row.shop], row.x) for row in frame.itertuples()])
    errors = ((frame.y - own) ** 2).groupby(frame.shop).mean().pow(0.5).sort_values(ascending=False)

    page = Page(server, f"/models/{name}/report")
    one = Page(server, f"/models/{name}/report", group="s3")

    slopes, spread = [line[0] for line in lines.values()], page.table("groups")["x"]
    assert spread["Median"] + spread["Lowest"] == close(np.median(slopes), min(slopes))
    assert spread["Middle 90% of groups"] == close(*np.percentile(slopes, [5, 95]))
    worst = page.table("worst")
    assert list(worst) == list(errors.index)
    assert [row["Training RMSE"][0] for row in worst.values()] == close(*errors)
    overall = np.polyval(np.polyfit(frame.x, frame.y, 1), frame.x)
    assert page.ranking["shop"] == pytest.approx(np.std(own - overall), rel=5e-3)
    assert_shows_estimates(one, server.http.get(f"/models/{name}/summary?group=s3").json())
    assert one.table("metrics")["Training"]["RMSE"] == close(errors["s3"])
    assert one.defaults["x.shop"] == "s3"
    refusal(server.http.get(f"/models/{name}/report?group=nobody"), 404, "group_not_found")


def test_statistics_in_log_units_and_the_true_spread_are_labelled(server, frame, name):
    fit(server, frame, name, **PLAIN, log_target=True, group_by="shop", shrink=True)
    spread = server.http.get(f"/models/{name}/summary").json()["spread"][1]

    page = Page(server, f"/models/{name}/report")

    assert "Statistics of the training rows (log units)" in page.text
    assert page.table("groups")["x"]["Estimated true std. deviation"] == close(spread["true_std"])


def test_deviances_of_different_rows_come_with_a_caution(server, frame, name):
    fit(server, frame, name, **KINDS["poisson"][0], test_size=0.2)

    assert "a sum over rows" in Page(server, f"/models/{name}/report").section("metrics")


def test_clustered_errors_are_named_and_only_groups_have_groups(server, frame, name):
    fit(server, frame, name, **PLAIN, cluster="shop")

    assert "clustered by shop (8 clusters)" in Page(server, f"/models/{name}/report").text
    for path in ("report?group=s3", "groups?q=s"):
        refusal(server.http.get(f"/models/{name}/{path}"), 422, None, "group_by")


def test_an_imported_model_claims_nothing_that_it_cannot_know(server, name):
    plain = {"features": ["a", "b"], "coefficients": [2, -0.5], "intercept": 1}
    expect(server.http.post("/import", json=plain, params={"name": name}), 201)

    page = Page(server, f"/models/{name}/report")
    answer = Page(server, f"/models/{name}/try", **{"x.a": 3, "x.b": 4})

    assert "This was not measured" in page.section("accuracy")
    assert "cannot be told" in page.section("ranking")
    assert [row["Estimate"] for row in page.table("coefficients").values()] == [[1], [2], [-0.5]]
    assert answer.scores("try") == {"Predicted y": [5]}
    misspelt = server.http.get(f"/models/{name}/try?x.a=3&x.bb=4")
    assert (misspelt.status_code, "the value is missing" in misspelt.text) == (422, True)


@pytest.mark.parametrize(
    ("number", "text"),
    [
        *[(1234567, "1,234,567"), (1234567.8, "1,234,568"), (9999.7, "10,000"), (2.0, "2.000")],
        *[(-0.00012344, "-0.0001234"), (3e-7, "3.000e-07"), (1e12, "1.000e+12"), (-0.0, "0")],
    ],
)
def test_numbers_have_one_format(number, text):
    assert figures.number(number) == text
