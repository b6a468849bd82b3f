"""A fold's error is that of a model fitted to its training rows alone, whatever the terms."""

import numpy as np
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

from tests.api.test_penalties import homes
from tests.servers import expect
from tests.tables import predictions, send


def drifting_homes():
    """Later homes are larger, and some towns come early or late. The baseline is one of those."""
    table = homes(120).sort_values("size", ignore_index=True)
    table.loc[:95, "town"] = table.town[:96].replace({"Ayr": "Oban", "Wick": "Perth"})
    table.loc[:9, "town"] = "Zed"
    table["w"] = 1.0 + table.index % 3
    table["floors"] = np.where(table.index < 70, table.index % 2, table.age)
    table["plot"] = table["size"].mask(table.index % 7 == 3)
    return table


def fit(server, table, **options):
    return expect(send(server, "/fit", table.to_dict("list"), "arrow", **options), 201)


def refitted_error(server, table, split, half_life, lasso, **options):
    def faded(rows, end):
        return table.w[rows] * 0.5 ** ((end - rows) / (half_life or np.inf))

    last, forward, errors, weights = table.index[-1], split == "forward", [], []
    for training, held in (TimeSeriesSplit if forward else KFold)(3).split(table):
        own = faded(training, training[-1] if forward else last)
        share = own.sum() / faded(table.index, last).sum()
        model = fit(server, table.loc[training].assign(w=own), lasso=lasso * share, **options)
        rows = table.loc[held].to_dict("list")
        found = predictions(server, model["model"], rows, "arrow", unseen_levels="average")
        errors += list((table.y[held] - found) ** 2)
        weights += list(table.w[held] if forward else faded(held, last))
    return np.average(errors, weights=weights)


@pytest.mark.parametrize(
    ("terms", "split", "half_life"),
    [
        ("size + town", "forward", None),
        ("poly(age, 2) + size * town", "last", 40),
        ("0 + age + town", "forward", None),
        ("age + size:town", "forward", None),
        ("spline(size, 3) + town", "forward", 40),
        ("spline(size, 3) + age", "last", 40),
        ("spline(floors, 4) + town", "forward", None),
    ],
)
def test_the_path_and_cv_are_those_of_refitting(server, terms, split, half_life):
    table, options = drifting_homes(), {"formula": f"y ~ {terms}", "weight_column": "w"}
    fading = {"half_life": half_life} if half_life else {}

    model = fit(server, table, tune_lasso=True, cv=3, split=split, **fading, **options)

    path = model["path"]
    expected = refitted_error(server, table, split, half_life, path["lasso"][40], **options)
    assert path["mse"][40] == pytest.approx(expected, rel=1e-7)
    assert model["metrics"]["cv"]["mse"] == pytest.approx(min(path["mse"]), rel=1e-7)


@pytest.mark.parametrize("half_life", [None, 30])
@pytest.mark.parametrize("split", ["last", "forward"])
def test_a_spline_of_one_term_has_the_error_of_a_line(server, split, half_life):
    options = {"cv": 3, "split": split} | ({"half_life": half_life} if half_life else {})

    line, spline = (
        fit(server, drifting_homes(), formula=f"y ~ {term} + town", **options)["metrics"]["cv"]
        for term in ("size", "spline(size, 1)")
    )

    assert spline["folds"] == pytest.approx(line["folds"])
    assert [spline["mse"], spline["r2"]] == pytest.approx([line["mse"], line["r2"]])


@pytest.mark.parametrize("terms", ["spline(plot, 3) + age", "plot + town"])
def test_a_fold_has_its_own_fills_beside_its_knots_and_averages(server, terms):
    table = drifting_homes()
    options = {"formula": f"y ~ {terms}", "weight_column": "w", "missing": "impute"}

    model = fit(server, table, tune_lasso=True, cv=3, split="forward", **options)

    expected = refitted_error(server, table, "forward", None, model["options"]["lasso"], **options)
    found = [min(model["path"]["mse"]), model["metrics"]["cv"]["mse"]]
    assert found == pytest.approx([expected] * 2, rel=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ spline(size, 3) + town", "bounds": "town[Zed]>=0"},
        {"formula": 'y ~ spline(size, 3) + C(town, baseline="Zed")'},
        {"formula": "y ~ size + spline(hinge, 2)"},
    ],
)
def test_a_fold_may_lack_what_the_options_name(server, options):
    table = drifting_homes().assign(hinge=lambda t: t.age * (t.index >= 80))

    model = fit(server, table, cv=3, split="last", **options)

    assert np.isfinite(model["metrics"]["cv"]["folds"]).all()
