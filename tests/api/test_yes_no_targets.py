"""A yes/no target is read alike however it is spelled, and in whatever format."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from tests.servers import expect, refusal
from tests.tables import FORMATS, fit, send
from tests.visits import visits

FRAME = visits(60)
X, BOUGHT = FRAME.x.round(6).tolist(), FRAME.bought.tolist()
EXPECTED = sm.Logit(BOUGHT, sm.add_constant(X)).fit(disp=0, tol=1e-14)


def spelled(no, yes):
    return {"x": X, "y": [yes if each else no for each in BOUGHT]}


def theta(model):
    return np.array([model["intercept"], *model["coefficients"]])


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("no", "yes", "positive"),
    [
        (False, True, None),
        (0, 1, None),
        (0.0, 1.0, "TRUE"),
        ("No", "YES", None),
        ("stayed", "Left", "left"),
        (1, 2, "2"),
        (True, False, "false"),
    ],
)
def test_each_spelling_fits_and_evaluates_alike(server, form, no, yes, positive):
    table = {
        name: [*values, 0.5 if name == "x" else None] for name, values in spelled(no, yes).items()
    }
    given = {} if positive is None else {"positive": positive}

    model = expect(fit(server, table, form, loss="logistic", **given), 201)

    assert_allclose(theta(model), EXPECTED.params, rtol=1e-9)
    assert model["rows_dropped"] == 1
    for other in ("csv", "records", "parquet"):
        found = expect(send(server, "/evaluate", table, other, model=model["model"]), 200)
        assert found["metrics"]["deviance"] == pytest.approx(-2 * EXPECTED.llf)


@pytest.mark.parametrize(
    ("no", "yes", "given"),
    [("no", "yes", {}), (False, True, {}), (1, 0, {"positive": False}), (-1, 1, {"positive": 1})],
)
def test_y_may_be_a_list(server, no, yes, given):
    rows = {"X": [[x] for x in X], "y": spelled(no, yes)["y"]}

    model = server.fit(**rows, loss="logistic", **given)

    assert_allclose(theta(model), EXPECTED.params, rtol=1e-9)
    found = expect(server.http.post("/evaluate", json=rows | {"model": model["model"]}), 200)
    assert found["metrics"]["deviance"] == pytest.approx(-2 * EXPECTED.llf)


def test_yes_true_and_one_are_the_same_value_at_evaluate(server):
    model = expect(fit(server, spelled("No", "Yes"), loss="logistic"), 201)

    assert (model["options"]["positive"], model["scale"]) == ("Yes", "log odds")
    for pair in [(0, 1), (False, True), ("no", "yes")]:
        found = expect(
            send(server, "/evaluate", spelled(*pair), "arrow", model=model["model"]), 200
        )
        assert found["metrics"]["deviance"] == pytest.approx(-2 * EXPECTED.llf)
    other = send(server, "/evaluate", spelled("maybe", "Yes"), "csv", model=model["model"])
    refusal(other, 422, "not_yes_or_no", f"Row {BOUGHT.index(0) + 1}", "'maybe'")


@pytest.mark.parametrize(
    ("table", "given", "code", "words"),
    [
        (spelled("cat", "dog"), {}, "unknown_positive", ["positive=cat", "positive=dog"]),
        (spelled(1, 2), {}, "unknown_positive", ["positive='2'"]),
        (spelled("no", "yes"), {"positive": "si"}, "unknown_positive", ["'si'"]),
        (spelled("no", "no"), {}, "not_yes_or_no", ["only 'no'"]),
        ({"x": X, "y": X}, {}, "not_yes_or_no", ["two values"]),
        ({"x": X, "y": [*BOUGHT[:-1], 0.5]}, {}, "not_yes_or_no", ["Row 60", "'0.5'"]),
    ],
)
def test_a_target_that_is_not_yes_or_no_is_refused(server, table, given, code, words):
    refusal(fit(server, table, loss="logistic", **given), 422, code, *words)


def test_a_rare_outcome_is_found_beyond_the_first_rows(server):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=300_000).round(3), np.arange(300_000) >= 299_980
    table = {"x": x.tolist(), "y": np.where(y, "fraud", "fine").tolist()}

    model = expect(fit(server, table, loss="logistic", positive="fraud"), 201)

    expected = sm.Logit(y, sm.add_constant(x)).fit(disp=0, tol=1e-12)
    assert_allclose(theta(model), expected.params, rtol=1e-8)


@pytest.mark.parametrize("form", ["csv", "records", "parquet"])
def test_the_default_loss_suggests_the_logistic_one(server, form):
    refusal(fit(server, spelled("No", "Yes"), form), 422, "not_a_number", "loss=logistic")
