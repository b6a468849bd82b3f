"""The schema stays plain as options are added."""

import json

import pytest

from fitline.options import FitOptions, PredictOptions
from tests.servers import expect, refusal

ROWS = {"X": [[1], [2], [3], [5]], "y": [2, 3, 5, 6]}


def schemas_in(node):
    if isinstance(node, dict):
        yield node
        node = [value for key, value in node.items() if key != "example"]
    for child in node if isinstance(node, list) else ():
        yield from schemas_in(child)


def test_each_field_has_one_type_and_nothing_that_trips_a_generator(server):
    for schema in schemas_in(server.http.get("/openapi.json").json()):
        assert not schema.keys() & {"anyOf", "oneOf", "prefixItems", "default"}
        assert all(value.isidentifier() for value in schema.get("enum", ()))
        kind = schema.get("type")
        if isinstance(kind, list):
            kind, null = kind
            assert null == "null"
        assert kind != "number" or schema["format"] == "double"


def test_the_schema_names_the_server_as_it_was_reached(server):
    def address(**headers):
        return server.http.get("/openapi.json", headers=headers).json()["servers"]

    assert address() == [{"url": server.url}]
    assert address(Host="localhost", **{"X-Forwarded-Proto": "https"}) == [
        {"url": "https://localhost"}
    ]


def defaults_of(options):
    fields = {k: f.default for k, f in options.model_fields.items() if not f.is_required()}
    return fields | {name: [] for name in options.list_options()}


@pytest.mark.parametrize(
    "chosen",
    [{}, {"tune_ridge": True}, {"half_life": 9}, {"learning_rate": 0.1}, {"solver": "closed_form"}],
    ids=str,
)
def test_defaults_and_empty_lists_change_nothing(server, chosen):
    bare = server.fit(**ROWS | chosen)

    full = server.fit(**defaults_of(FitOptions) | ROWS | chosen)

    assert (full["coefficients"], full["options"]) == (bare["coefficients"], bare["options"])
    body = defaults_of(PredictOptions) | {"model": full["model"], "X": [[0]]}
    assert server.predict(**body)["predictions"] == [bare["intercept"]]


def test_an_empty_list_yields_to_the_query_but_excuses_no_mistake(server):
    model = expect(server.http.post("/fit?columns=a", json=ROWS | {"columns": []}), 201)

    assert model["features"] == ["a"]
    refusal(server.http.post("/fit", json=ROWS | {"feature": []}), 422, "unknown_option")
    refusal(server.http.post("/fit", json=ROWS | {"ridge": []}), 422, "invalid_option")


@pytest.mark.parametrize("padding", [0, 5000], ids=["parsed-whole", "scanned"])
def test_empty_lists_of_rows_count_as_left_out(server, padding):
    def fit(**body):
        return server.send("/fit", json.dumps(body) + " " * padding, "application/json")

    assert expect(fit(**ROWS, records=[], weights=[]), 201)["rows"] == 4
    records = [{"a": 1, "b": 2}, {"a": 2, "b": 4}]
    assert expect(fit(X=[], y=[], records=records, target="b"), 201)["coefficients"] == [2]
    refusal(fit(X=ROWS["X"], y=[]), 422, "no_target")
