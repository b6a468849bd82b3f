"""The shape of fit and predict, and what they refuse."""

import io
import json

import numpy as np
import pytest

from fitline import media, replies
from tests.oracles import assert_near, codes, lstsq, npy, theta_of
from tests.servers import expect, refusal

LINE = {"X": [[1], [2], [3]], "y": [2, 3, 4]}


def test_fit_then_predict(server, name):
    response = server.http.post("/fit", json=LINE | {"name": name})

    model = expect(response, 201)
    assert response.headers["location"] == f"/models/{name}@1"
    assert f"store;dur={model['timing']['store_ms']:.3f}" in response.headers["server-timing"]
    assert replies.Model(**model).model_dump(exclude_unset=True) == model
    assert model | {"created_at": 0, "timing": 0, "solver": 0} == {
        **{"model": f"{name}@1", "name": name, "version": 1, "created_at": 0, "target": "y"},
        **{"features": ["x0"], "terms": ["x0"], "intercept": 1.0, "coefficients": [1.0]},
        **{"rows": 3, "rows_dropped": 0, "rank": 1, "solver": 0, "warnings": [], "timing": 0},
        "options": {"fit_intercept": True, "ridge": 0.0},
        "metrics": {"train": {"mse": 0.0, "rmse": 0.0, "r2": 1.0}},
    }
    assert server.http.get(response.headers["location"]).json() == model
    reply = server.predict(model=name, X=[[10], [20]])
    assert list(reply.pop("timing")) == ["parse_ms", "compute_ms", "total_ms"]
    assert reply == {"model": f"{name}@1", "predictions": [11.0, 21.0], "warnings": []}


def test_options_may_be_in_the_query_but_not_differ_from_the_body(server):
    model = expect(
        server.http.post("/fit?ridge=2&fit_intercept=false", json=LINE | {"ridge": 2.0}), 201
    )

    assert (model["intercept"], model["coefficients"]) == (0, [20 / 16])
    assert model["metrics"]["train"]["r2"] == pytest.approx(1 - (0.75**2 + 0.5**2 + 0.25**2) / 29)
    for query, body in [("ridge=1", {"ridge": 2}), ("ridge=1&ridge=2", {})]:
        refusal(
            server.http.post(f"/fit?{query}", json=LINE | body), 422, "conflicting_option", "ridge"
        )


def test_history_and_running_out_of_steps(server):
    model = server.fit(**LINE, learning_rate=0.1, max_iterations=2, history=True)

    assert (model["solver"]["converged"], codes(model)) == (False, ["not_converged"])
    assert model["history"]["iterations"] == [0, 1, 2]
    assert model["history"]["loss"][0] == pytest.approx(29 / 6)
    assert model["history"]["parameters"][1] == pytest.approx([0.3, 2 / 3])


def test_rank_deficiency_names_only_the_columns_involved(server):
    X = [[c, c + 273.15, z] for c, z in [(1.1, 5), (2.3, 3), (3.7, 9), (4.1, 1), (9.9, 2)]]

    [warning] = server.fit(X=X, y=[1, 2, 4, 3, 7], columns=["celsius", "kelvin", "other"])[
        "warnings"
    ]

    assert "'celsius', 'kelvin' are" in warning["message"]


BAD_FITS = [
    ({"X": [], "y": []}, "no_rows", "Send"),
    ({"X": [[], []], "y": [1, 2]}, "no_features", "no column"),
    ({"y": [1]}, "no_rows", "Send X"),
    ({"X": [[1], [2]]}, "no_target", "Send y"),
    ({"X": [1, 2], "y": [1, 2]}, "not_rows", "[[1], [2]]"),
    ({"X": "1,2", "y": [1, 2]}, "not_rows", "list of rows"),
    ({"X": [[1, 2], [3]], "y": [1, 2]}, "ragged_rows", "Row 2"),
    ({"X": [[1, 2, 3], [4], [5, 6]], "y": [1, 2, 3]}, "ragged_rows", "Row 2"),
    ({"X": [[1, [2]], [4, 5]], "y": [1, 2]}, "unusable_value", "Row 1, column 'x1'"),
    ({"X": [[1], ["two"], [3]], "y": [1, 2, 3]}, "not_a_number", "Row 2, column 'x0'"),
    ({"X": [[1], [True], [3]], "y": [1, 2, 3]}, "not_a_number", "Row 2"),
    ({"X": [[1], ["inf"], [3]], "y": [1, 2, 3]}, "not_finite", "Row 2, column 'x0'"),
    ({"X": [[1], [2]], "y": [1, "a"]}, "not_a_number", "Row 2, column 'y'"),
    ({"X": [[1], [2]], "y": [[1], [2]]}, "not_flat", "one number"),
    ({"X": [[1], [2]], "y": [1]}, "length_mismatch", "2 rows but y has 1 value"),
    ({"X": [[1], [2]], "y": [1, 2, 3]}, "length_mismatch", "y has 3"),
    ({"X": [[1e200], [3e200], [1]], "y": [1, 2, 3]}, "invalid_data", "'x0' has values too large"),
    ({"X": [[None], [None]], "y": [1, 2]}, "no_features", "empty"),
    ({"X": [[1], [None]], "y": [1, 2], "missing": "error"}, "missing_value", "Row 2"),
    (LINE | {"weights": [1, -1, 1]}, "negative_weight", "Row 2"),
    (LINE | {"weights": [0, 0, 0]}, "no_rows", "weight zero"),
    (LINE | {"weights": [1]}, "length_mismatch", "weights"),
    (LINE | {"records": [{"a": 1}]}, "conflicting_rows", "only one"),
    (LINE | {"columns": ["a", "b"]}, "wrong_width", "2 names"),
    (LINE | {"learning_rat": 1}, "unknown_option", "Did you mean 'learning_rate'"),
    (LINE | {"solver": "magic"}, "invalid_option", "closed_form"),
    (LINE | {"ridge": -1}, "invalid_option", "ridge"),
    (LINE | {"learning_rate": 5}, "diverged", "largest stable rate on this data is 0.36"),
    (LINE | {"test_size": 3}, "invalid_option", "test_size"),
    (LINE | {"cv": 4}, "invalid_option", "cv"),
    (LINE | {"y": [1, 0, 2], "log_target": True}, "not_positive", "Row 2"),
    (LINE | {"interactions": ["x0:x9"]}, "invalid_option", "x0:x9"),
    (
        LINE
        | {
            "device": "gpu",
            "X": None,
            "X_sparse": {"shape": [3, 1], "indptr": [0, 1, 1, 1], "indices": [0], "data": [1]},
        },
        "invalid_option",
        "device=gpu",
    ),
]


@pytest.mark.parametrize("padding", [0, 5000], ids=["parsed-whole", "scanned"])
@pytest.mark.parametrize(("body", "code", "words"), BAD_FITS, ids=lambda value: str(value)[:40])
def test_a_bad_fit_names_its_cause_and_stores_nothing(server, name, body, code, words, padding):
    content = json.dumps(body | {"name": name}) + " " * padding

    refusal(server.send("/fit", content, media.JSON), 422, code, words)
    refusal(server.http.get(f"/models/{name}"), 404, "model_not_found")


@pytest.mark.parametrize("padding", [0, 5000])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"X": [[1], [NaN]], "y": [1, 2]}', "null"),
        ('{"X": [[1], [1e999]], "y": [1, 2]}', "infinity"),
        ('{"X": [[1], [2],], "y": [1, 2]}', "byte"),
        ('{"X": [[1], [2', "byte"),
        ("[[1], [2]]", "object"),
    ],
)
def test_malformed_json(server, text, words, padding):
    refusal(server.send("/fit", text + " " * padding, media.JSON), 400, "malformed_json", words)


class Explosive:
    def __reduce__(self):
        return exit, ()


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (npy(np.array([[Explosive(), 1]], object)), 422, "pickled"),
        (npy(np.arange(4.0)), 422, "2-D"),
        (npy(np.ones((0, 2))), 422, "at least one row"),
        (npy(np.ones((2, 2), complex)), 422, "real numbers"),
        (npy(np.array([[1, 2], [np.inf, 3]])), 422, "Row 2, column 'x0'"),
        (npy(np.ones((9, 2)))[:-8], 400, "truncated"),
        (b"not npy", 400, "numpy.save"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_npy_body(server, content, status, words):
    refusal(server.send("/fit", content, media.NPY), status, None, words)


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", "<i8", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_npy_in_any_layout(server, name, dtype, order):
    table = np.random.default_rng(0).integers(0, 200, (60_000, 4)).astype(dtype, order=order)
    X, y = table[:, :-1].astype(float), table[:, -1].astype(float)

    model = expect(server.send("/fit", npy(table), media.NPY, name=name), 201)
    rows = npy(np.asarray(table[:, :-1], order=order))
    response = server.send("/predict", rows, media.NPY, {"Accept": media.NPY}, model=name)

    expected = lstsq(X, y)
    assert_near(theta_of(model), expected, 1e-12)
    assert response.headers["fitline-model"] == f"{name}@1"
    assert_near(np.load(io.BytesIO(response.content)), expected[0] + X @ expected[1:], 1e-12)


def test_large_json_is_read_and_answered_in_pieces(server, name):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(40_000, 3)), rng.normal(size=40_000)
    rows, expected = X.tolist(), lstsq(np.delete(X, 30_000, 0), np.delete(y, 30_000))
    rows[30_000][1] = None

    model = server.fit(X=rows, y=y.tolist(), name=name)
    reply = server.predict(X=rows, model=name, invalid_rows="return_null", check_range=True)

    assert_near(theta_of(model), expected, 1e-12)
    assert (reply["predictions"].pop(30_000), codes(reply)) == (None, ["invalid_rows"])
    assert_near(reply["predictions"], np.delete(expected[0] + X @ expected[1:], 30_000), 1e-12)
    assert reply["extrapolated"] == [False] * 40_000
    refusal(
        server.http.post("/predict", json={"X": rows, "model": name}),
        422,
        "missing_value",
        "Row 30001,",
    )
    rows[35_000] = [1, 2]
    refusal(
        server.http.post("/predict", json={"X": rows, "model": name}),
        422,
        "ragged_rows",
        "Row 35001:",
    )


def test_bad_predictions(server, name):
    server.fit(X=[[1], [2]], y=[0, 10], name=name)

    def predict(**body):
        return server.http.post("/predict", json={"model": name} | body)

    refusal(predict(X=[[1, 2]]), 422, "wrong_width", "2 values", "takes 1")
    refusal(predict(X=[[1], [1e308]]), 422, "overflow", "Row 2")
    refusal(predict(X=[[1]], model="nobody"), 404, "model_not_found")
    refusal(predict(X=[[1]], model=f"{name}@2"), 404)
    refusal(predict(X=[[1]], model="a b"), 422, "invalid_option", "name@3")
    refusal(predict(X=[[1]], model=None), 422, "missing_option", "model")
    refusal(predict(X=[[1]], y=[1]), 422, "unknown_option")
    refusal(
        server.send("/predict", "a=1", "application/x-www-form-urlencoded"), 415, None, "--json"
    )
    refusal(server.http.get("/predict"), 405)
    refusal(server.http.get("/nowhere"), 404, "unknown_route")


def test_an_error_stays_short_however_long_the_input(server):
    long = '\\"é' * 20_000
    refusal(server.http.post("/fit", json=LINE | {long: 1}), 422, "unknown_option")
    records = [{f"{long[:300]}{i}": i for i in range(500)}]
    refusal(server.http.post("/fit", json={"records": records}), 422, "no_target")


def test_many_models_in_one_batch(server, name):
    server.fit(**LINE, name=name)
    server.fit(X=[[1], [2]], y=[0, 5], name=name)
    requests = [
        {"model": f"{name}@1", "X": [[10]]},
        {"model": "nobody", "X": [[1]]},
        {"model": name, "records": [{"x0": 3, "id": "a"}], "keep": ["id"]},
        {"model": name, "X": [[1, 2]]},
        7,
    ] * 200

    results = expect(server.http.post("/predict/batch", json={"requests": requests}), 200)[
        "results"
    ]

    outcomes = [
        each["error"]["code"] if "error" in each else each["predictions"] for each in results
    ]
    assert outcomes == [[11], "model_not_found", [10], "wrong_width", "not_requests"] * 200
    assert results[2]["kept"] == {"id": ["a"]}
    refusal(server.http.post("/predict/batch", json={"request": []}), 422, "not_requests")


@pytest.mark.parametrize("accept", [media.JSON, media.NPY])
def test_small_npy_predictions_match_json_and_refuse_the_same_values(server, name, accept):
    X = np.array([[1.0, 0], [2, 1], [3, 5], [4, 2]])
    y = np.exp(X @ [2, 0] + 1)
    server.fit(name=name, X=X.tolist(), y=y.tolist(), log_target=True, missing_values=["-9"])

    def send(rows, **layout):
        body = npy(np.array(rows, **layout))
        return server.send("/predict", body, media.NPY, {"Accept": accept}, model=f"{name}@1")

    for layout in ({}, {}, {"order": "F"}, {"dtype": ">f8"}, {"dtype": "i8"}):
        reply = send(X, **layout)
        found = (
            np.load(io.BytesIO(reply.content))
            if accept == media.NPY
            else reply.json()["predictions"]
        )
        np.testing.assert_allclose(found, y, rtol=1e-12)
        assert reply.headers["fitline-model"] == f"{name}@1"
    refusal(send([[-np.inf, 1]]), 422, "not_finite")
    refusal(send([[1, np.nan]]), 422, "missing_value")
    refusal(send([[1, -9.0]]), 422, "missing_value")
    refusal(send([[1e308, 1]]), 422, "overflow")
    refusal(send([[1.0, 2, 3]]), 422, "wrong_width")
    refusal(server.http.post("/predict", json={"model": name, "X": [[1e308, 1]]}), 422, "overflow")
    assert "RuntimeWarning" not in server.log
