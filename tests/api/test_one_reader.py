"""A cell means the same in every format, on every route, however many rows come with it."""

import random
from collections.abc import Callable
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pytest

from tests.oracles import assert_near, lstsq, theta_of
from tests.servers import expect
from tests.tables import FORMATS, send

REFUSED = object()


class Writing(NamedTuple):
    """`cell` writes a whole number from 1 to 2,000, and `meaning` is what that cell is worth."""

    cell: Callable
    meaning: Callable = lambda k: k
    options: dict | None = None
    # Cells that may stand in any row, and what they mean. None is a gap.
    odd: tuple = ((None, None),)
    levels: bool = False


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def day(k):
    return date(1970, 1, 1) + timedelta(19_000 + k)


WRITINGS = {
    "numbers": Writing(lambda k: k / 8, lambda k: k / 8, odd=((None, None), ("NA", None))),
    "numbers among words": Writing(int, odd=(("ten", REFUSED), ("12 kg", REFUSED))),
    "missing numbers": Writing(int, options={"missing_values": "-999.0"}, odd=((-999, None),)),
    "dollars": Writing(lambda k: f"${k:,.2f}", odd=(("($1,200.50)", -1200.5), (" $- ", 0))),
    "two currencies": Writing(lambda k: f"£{k}", odd=(("€5", REFUSED),)),
    "euros": Writing(lambda k: f"{european(k)} €", odd=(("-3,50 €", -3.5), ("#N/A", None))),
    "given thousands": Writing(
        lambda k: f"{k:,}".replace(",", "."), options={"thousands": "."}, odd=(("1.5", REFUSED),)
    ),
    "percentages": Writing(lambda k: f"{k / 100}%", lambda k: k / 1e4, odd=(("-0.65%", -0.0065),)),
    "units": Writing(lambda k: f"{k} m2", options={"ignore_suffixes": "m2"}),
    "booleans": Writing(lambda k: k % 2 == 1, lambda k: k % 2, odd=(("TRUE", 1), (None, None))),
    "booleans among words": Writing(lambda k: k % 2 == 1, lambda k: k % 2, odd=(("yes", REFUSED),)),
    "dates": Writing(
        day,
        lambda k: 19_000 + k,
        {"missing_values": "9999-12-31"},
        odd=((date(9999, 12, 31), None),),
    ),
    "words": Writing(
        lambda k: ["1Fam", "Duplex"][k % 2], lambda k: k % 2, odd=(("NA", None),), levels=True
    ),
    "missing words": Writing(
        lambda k: "ab"[k % 2], lambda k: k % 2, {"missing_values": "c"}, (("c", None),), True
    ),
    "NA as a level": Writing(
        lambda k: ["EU", "NA"][k % 2], lambda k: k % 2, {"not_missing": "NA"}, levels=True
    ),
    "codes": Writing(
        lambda k: k % 2, lambda k: k % 2, {"categorical": "v"}, (("01", 1), ("1.0", 1)), True
    ),
    "versions": Writing(
        lambda k: ["3.1", "3.10"][k % 2], lambda k: k % 2, {"categorical": "v"}, levels=True
    ),
    "postal codes": Writing(lambda k: ["02100", "10001"][k % 2], lambda k: k % 2, levels=True),
}


def draw(writing, rows, rng, *, odd):
    """A table, and its rows as numbers."""
    picks = [rng.randrange(1, 2001) for _ in range(rows)]
    cells = [(writing.cell(k), writing.meaning(k)) for k in picks]
    for cell in rng.sample(writing.odd, min(rows, len(writing.odd))) if odd else ():
        cells[rng.randrange(rows)] = cell
    # Never -999, which one writing makes a gap in every column.
    x, y = ([rng.randrange(-998, 999) for _ in range(rows)] for _ in "xy")
    table = {"v": [cell for cell, _ in cells], "x": x, "y": y}
    return table, [[meaning, *rest] for (_, meaning), *rest in zip(cells, x, y, strict=True)]


def formats_of(table, rng):
    """Parquet cannot mix types. A long workbook is slow to write, so only some are sent."""
    mixed = len(set(map(type, table["v"])) - {type(None)}) > 1
    skipped = {"parquet": mixed, "xlsx": len(table["v"]) > 100 and rng.random() < 0.7}
    return [form for form in FORMATS if not skipped.get(form)]


def complete(rows):
    return np.array([row for row in rows if row[0] is not None], float).reshape(-1, 3)


def theta_for(rows):
    return lstsq(complete(rows)[:, :2], complete(rows)[:, 2])


@pytest.mark.parametrize("rows", [1, 60, 5000])
@pytest.mark.parametrize("kind", WRITINGS)
def test_every_format_and_route_gives_the_same_answer_or_refusal(server, name, kind, rows):
    writing, rng = WRITINGS[kind], random.Random(f"{kind} {rows}")
    options = {"target": "y", "features": ["v", "x"]} | (writing.options or {})
    first, first_rows = draw(writing, 60, rng, odd=False)
    expect(send(server, "/fit", first, rng.choice(list(FORMATS)), name=name, **options), 201)
    table, meant = draw(writing, rows, rng, odd=rows > 1 or rng.random() < 0.5)
    refusals = {}

    for form in formats_of(table, rng):
        media_type, write = FORMATS[form]
        sent = write(table), media_type
        replies = {
            "predict": server.send(
                "/predict", *sent, model=f"{name}@1", invalid_rows="return_null"
            ),
            "evaluate": server.send("/evaluate", *sent, model=f"{name}@1"),
            "append": server.send(f"/models/{name}/append", *sent, from_version=1),
            "fit": server.send("/fit", *sent, **options),
        }
        for route, reply in replies.items():
            body = reply.json()
            refusals.setdefault(route, set()).add((body.get("code"), body.get("detail")))
        if any(row[0] is REFUSED for row in meant):
            assert [replies[r].status_code for r in ("predict", "evaluate", "append")] == [422] * 3
            assert rows == 1 or replies["fit"].status_code == 422
            continue
        theta, used = theta_for(first_rows), complete(meant)
        expected = [np.nan if row[0] is None else theta @ [1, *row[:2]] for row in meant]
        predictions = np.array(expect(replies["predict"], 200)["predictions"], float)
        np.testing.assert_allclose(predictions, expected, rtol=1e-7, atol=1e-7, err_msg=form)
        if len(used):
            errors = used[:, 2] - theta[0] - used[:, :2] @ theta[1:]
            mse = expect(replies["evaluate"], 200)["metrics"]["mse"]
            assert mse == pytest.approx(np.mean(errors**2), rel=1e-7), form
            appended = theta_of(expect(replies["append"], 201))
            assert_near(appended, theta_for(first_rows + meant), 1e-7)
        if rows > 1:
            model = expect(replies["fit"], 201)
            assert (model["rows"], "[" in model["terms"][0]) == (len(used), writing.levels), form
            assert_near(theta_of(model), theta_for(meant), 1e-7)

    if rows == 1:
        del refusals["fit"]  # One cell can be empty, or leave its marks open.
    for route, found in refusals.items():
        assert len(found) == 1, (route, found)
