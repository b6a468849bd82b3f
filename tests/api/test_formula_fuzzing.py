"""No formula, and no altered export of one, may give a server error or run any code."""

import copy
import random

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from service.design.language.parsing import parse
from service.runtime.errors import ServiceError
from tests.api.test_formulas import TRAIN
from tests.servers import expect

PIECES = [
    *"+-*/:^()~|,.=`'\"01 \n\\é\x00",
    *("x", "a", "y", "2.5", "1e999", "log(", "I(", "C(", "poly(", "spline(", "hour(", "hinge("),
    *("baseline=", "df=", "`x`", "__import__('os')"),
]
NUMBERS = st.recursive(
    st.sampled_from(["x", "z", "w", "k", "flag", "t", "a", "0", "1e300", "2"]),
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(["log", "abs", "sqrt", "I"]), inner)
        | st.builds("I({} {} {})".format, inner, st.sampled_from("+-*/^"), inner)
    ),
    max_leaves=3,
)
VARIABLES = (
    st.sampled_from([*"xzwkabt.01", "flag", "C(k)", "C(flag)", "C(x)", "weekday(t)", "C(t)"])
    | st.sampled_from(["C(month(t), baseline=3)", "C(k, baseline=10)", "C(b, baseline='s')"])
    | NUMBERS
    | st.builds(
        "{}({}, {})".format, st.sampled_from(["poly", "spline"]), NUMBERS, st.integers(1, 3)
    )
    | st.builds("fourier({}, {}, 1)".format, NUMBERS, st.sampled_from([7, 1e-300]))
)
TERMS = st.recursive(
    VARIABLES,
    lambda inner: st.builds("({}{}{})".format, inner, st.sampled_from("+++-*:"), inner),
    max_leaves=4,
)
GAPPY = TRAIN[:60].mask(
    pd.DataFrame(dict.fromkeys("zbtk", TRAIN.x > 3)).reindex(
        columns=TRAIN.columns, fill_value=False
    )
)


@settings(max_examples=500)
@given(st.sampled_from(["y ~ ", "y ~ x + ", ""]), st.lists(st.sampled_from(PIECES), max_size=9))
def test_any_text_is_parsed_or_refused(start, pieces):
    try:
        assert parse(start + "".join(pieces)).target
    except ServiceError as error:
        assert error.code == "invalid_formula"  # noqa: PT017


def test_a_formula_is_refused_or_gives_a_model_that_every_route_takes(server):
    rows, fitted = GAPPY.to_csv(index=False), set()

    @settings(max_examples=100)
    @given(TERMS, st.sampled_from(["drop", "impute"]))
    def check(terms, missing):
        reply = server.send("/fit", rows, formula=f"y ~ {terms}", missing=missing)

        assert reply.status_code in (201, 413, 422), reply.text
        if not reply.is_success:
            return
        fitted.add(terms)
        model = reply.json()
        scored = expect(server.send("/evaluate", rows, model=model["model"]), 200)
        gap = scored["metrics"]["rmse"] - model["metrics"]["train"]["rmse"]
        assert abs(gap) < 1e-6
        expect(server.send(f"/models/{model['name']}/append", rows), 201)
        document = expect(server.http.get(f"/models/{model['name']}/export"), 200)
        expect(server.http.post("/import", json=document), 201)
        expect(server.http.get(f"/models/{model['name']}/summary"), 200)

    check()
    assert len(fitted) > 40


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_an_altered_formula_is_refused_or_harmless(server):
    formula = "y ~ log(x):b + spline(z, 2) + poly(w, 2) * z + fourier(t, 7, 1) + weekday(t)"
    rows, rng = GAPPY.to_csv(index=False), random.Random(0)
    model = expect(server.send("/fit", rows, formula=formula, missing="impute"), 201)
    original = server.http.get(f"/models/{model['model']}/export").json()
    values = [
        -1,
        0,
        1,
        3,
        9,
        10**12,
        1e308,
        "",
        "$9",
        "$-1",
        "$",
        "log",
        "hour",
        None,
        [],
        {},
        True,
    ]
    refused = 0

    for _ in range(250):
        document = copy.deepcopy(original)
        node, key = rng.choice(list(places(document["parameters"]["spec"]["formula"])))
        node[key] = rng.choice(values)
        reply = server.http.post("/import", json=document)

        assert reply.status_code in (201, 413, 422), (key, node)
        refused += not reply.is_success
        if reply.is_success:
            name = reply.json()["name"]
            used = server.send("/predict", rows, model=name, explain=True, interval="confidence")
            assert used.status_code < 500, (key, node)
            assert server.send(f"/models/{name}/append", rows).status_code < 500, (key, node)
    assert 150 < refused < 250
