"""An option that could have no effect is refused, with the other one that makes it so."""

import pytest

from tests.servers import refusal
from tests.tables import fit, send

TABLE = {"x": [0.1, 0.2, 0.4, 0.5, 0.7], "y": [1, 0, 1, 1, 0]}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"solver": "closed_form", "learning_rate": 0.1}, "solver=closed_form learning_rate"),
        ({"robust_errors": True, "ridge": 1}, "robust_errors ridge"),
        ({"robust_errors": True, "tune_ridge": True}, "robust_errors tune_ridge"),
        ({"robust_errors": True, "ridge": 1, "loss": "logistic"}, "robust_errors ridge"),
        ({"split": "last"}, "split=last cv test_size"),
    ],
    ids=str,
)
def test_an_option_with_nothing_to_act_on(server, options, named):
    refusal(fit(server, TABLE, **options), 422, "conflicting_option", *named.split())


@pytest.mark.parametrize("form", ["records", "rows", "ndjson", "arrow", "parquet"])
@pytest.mark.parametrize("choice", [{"last_row": 3}, {"sheet": "May"}], ids=str)
def test_a_choice_of_rows_that_the_format_cannot_make(server, name, form, choice):
    refusal(fit(server, TABLE, form, **choice), 422, "conflicting_option", *choice)
    assert fit(server, TABLE, form, name=name).is_success
    for path, query in {"/predict": {"model": name}, f"/models/{name}/append": {}}.items():
        response = send(server, path, TABLE, form, **query, **choice)
        refusal(response, 422, "conflicting_option", *choice)


def test_a_source_has_no_last_column_of_weights(server):
    response = server.http.post("/fit", json={"source": "rows.csv", "weights_last": True})
    refusal(response, 422, "conflicting_option", "source", "weights_last")
