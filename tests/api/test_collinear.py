"""What a model says of rows and coefficients that its training rows do not determine."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fitline import media
from tests.oracles import assert_near, codes, npy
from tests.servers import expect, refusal

DOUBLED = {"X": [[1, 2], [2, 4], [3, 6], [4, 8]], "y": [1, 3, 2, 5]}


def every_path(server, name, row):
    sparse_row = {"shape": [1, 2], "indptr": [0, 2], "indices": [0, 1], "data": row}
    batch = {"requests": [{"model": name, "X": [row]}]}
    return [
        server.predict(model=name, X=[row]),
        server.predict(model=name, records=[dict(zip(["x0", "x1"], row, strict=True))]),
        server.predict(model=name, X=[row] * 5000),
        server.predict(model=name, X_sparse=sparse_row),
        server.predict(model=name, X=[row], explain=True, invalid_rows="return_null"),
        expect(server.send("/predict", npy(np.array([row], float)), media.NPY, model=name), 200),
        expect(server.send("/predict", "x0,x1\n{},{}\n".format(*row), model=name), 200),
        expect(server.http.post("/predict/batch", json=batch), 200)["results"][0],
        expect(server.http.post("/evaluate", json={"model": name, "X": [row], "y": [1]}), 200),
    ]


@pytest.mark.parametrize(
    ("row", "warned"),
    [([1, 0], True), ([2, 4.0001], True), ([2.5, 5], False), ([1e12 / 3, 2e12 / 3], False)],
    ids=str,
)
def test_every_path_warns_of_a_row_that_breaks_a_relation(server, name, row, warned):
    server.fit(**DOUBLED, name=name)

    for reply in every_path(server, name, row):
        assert ("not_estimable" in codes(reply)) == warned


def test_such_a_row_is_extrapolated_and_alone_gets_null_for_an_interval(server, name):
    server.fit(**DOUBLED, name=name)
    request = {"model": name, "X": [[2, 4], [2, 6]], "check_range": True}

    plain = server.predict(**request)
    nulled = server.predict(**request, interval="confidence", invalid_rows="return_null")

    assert plain["extrapolated"] == nulled["extrapolated"] == [False, True]
    assert nulled["predictions"] == [plain["predictions"][0], None]
    assert (nulled["lower"][1], nulled["upper"][1], codes(nulled)) == (
        None,
        None,
        ["not_estimable"],
    )
    assert nulled["lower"][0] < nulled["upper"][0]


def test_ridge_settles_every_coefficient_and_prediction(server, name):
    model = server.fit(**DOUBLED, ridge=1, name=name)

    table = server.http.get(f"/models/{name}/summary").json()["estimates"]

    assert [row["estimate"] for row in table[1:]] == model["coefficients"]
    assert codes(server.predict(model=name, X=[[1, 0]])) == []


def test_a_held_out_row_that_breaks_a_relation_is_counted(server):
    X = [[1, 0], [2, 0], [4, 0], [5, 0], [3, 1e-9]]

    model = server.fit(X=X, y=[1, 3, 2, 5, 4], test_size=2, split="last")

    assert codes(model) == ["rank_deficient", "not_estimable"]
    assert model["warnings"][1]["message"].startswith("1 held-out row ")


def test_relations_are_checked_on_import_and_worked_out_for_format_1(server, name):
    server.fit(**DOUBLED, name=name)
    export = server.http.get(f"/models/{name}/export").json()
    old = copy.deepcopy(export) | {"format": 1}
    reading = old["parameters"].pop("spec")["formula"]["reading"]
    plain = {"levels": {}, "degree": 1, "centres": {}, "interactions": [], "fit_intercept": True}
    old["parameters"]["encoding"] = {"reading": reading} | plain
    del old["parameters"]["relations"], old["parameters"]["spanned"]

    for document in (export, old):
        model = expect(server.http.post("/import", json=document), 201)["model"]
        assert codes(server.predict(model=model, X=[[1, 0]])) == ["not_estimable"]
    for damage in ({"relations": {"null": "", "slack": 1}}, {"spanned": [1]}):
        damaged = export | {"parameters": export["parameters"] | damage}
        refusal(server.http.post("/import", json=damaged), 422, "invalid_model")


def nested_frame(rows, zips):
    rng = np.random.default_rng(0)
    code = np.append(np.arange(zips), rng.integers(0, zips, rows - zips))
    frame = pd.DataFrame({"state": code % 5, "zip": code})
    return frame.assign(y=10 * frame.state + rng.normal(size=rows))


def as_csv(frame):
    return frame.assign(
        state="s" + frame.state.astype(str), zip="z" + frame.zip.astype(str)
    ).to_csv(index=False)


def test_large_nested_categories_keep_the_closed_forms_answer_and_abilities(server, name):
    frame = nested_frame(12_000, 2100)
    # Shortest when each state's effect is the sum of its zips', which holds each to its mean.
    means = frame.groupby("zip").y.mean()
    gaps = (means - means[0]).groupby(means.index % 5)
    effects = (gaps.sum() / (gaps.size() + 1))[1:]

    model = expect(
        server.send("/fit", as_csv(frame), target="y", features=["state", "zip"], name=name), 201
    )

    assert (model["solver"]["used"], model["rank"]) == ("gradient_descent", 2099)
    assert_near(model["coefficients"][:4], effects, 1e-9)
    table = expect(server.http.get(f"/models/{name}/summary"), 200)["estimates"]
    assert (table[0]["estimate"], table[1]["estimate"]) == (pytest.approx(means[0]), None)
    assert expect(server.send(f"/models/{name}/append", as_csv(frame[:3])), 201)["rank"] == 2099
    assert codes(server.predict(model=name, X=[["s1", "z6"]])) == []
    assert codes(server.predict(model=name, X=[["s1", "z7"]])) == ["not_estimable"]


def test_nested_categories_too_wide_for_statistics_are_still_checked(server, name):
    content = as_csv(nested_frame(40_000, 8100))

    model = expect(
        server.send("/fit", content, target="y", features=["state", "zip"], name=name), 201
    )

    assert codes(model) == ["fitted_values_only", "rank_deficient"]
    assert codes(expect(server.send("/predict", content, model=name), 200)) == []
    assert codes(server.predict(model=name, X=[["s1", "z7"]])) == ["not_estimable"]


def test_format_1_powers_keep_their_meaning(server, name):
    """The export is 0.2.0's, of these rows with degree=2 and no intercept. Never regenerate it."""
    X = [[10 + k, k % 2, "ab"[k // 3 % 2]] for k in range(14)]
    y = [k * k % 7 + 10 * (k % 2) for k in range(14)]
    design = np.array([[x, x * x, flag, group == "a", group == "b"] for x, flag, group in X], float)
    export = Path(__file__).with_name("format_1_powers.json").read_bytes()
    expect(server.send("/import", export, media.JSON, name=name), 201)
    expect(server.http.post("/import", json=server.http.get(f"/models/{name}/export").json()), 201)

    for count, shared in [(12, True), (14, False)]:
        theta = np.linalg.lstsq(design[:count], y[:count])[0]
        assert_near(server.predict(model=name, X=X)["predictions"], design @ theta, 1e-11)
        # The flag's effect was split with its square's, until the next solve.
        flag = server.http.get(f"/models/{name}/summary").json()["estimates"][2]["estimate"]
        assert flag == (None if shared else pytest.approx(theta[2]))
        expect(server.http.post(f"/models/{name}/append", json={"X": X[12:], "y": y[12:]}), 201)


def test_a_small_npy_reply_carries_the_warning(server, name):
    server.fit(**DOUBLED, name=name)

    for _ in range(2):
        body, accept = {"model": name, "X": [[1, 0]]}, {"Accept": "application/x-npy"}
        reply = server.http.post("/predict", json=body, headers=accept)

        assert reply.headers["fitline-warnings"] == "not_estimable"


def test_a_small_column_is_not_lost_beside_a_huge_one(server, name):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 10**9, 200), rng.random(200)
    server.fit(X=np.c_[a, b, a + b].tolist(), y=(10 * b).tolist(), name=name)

    assert codes(server.predict(model=name, X=[[5e8, 0.5, 5e8 + 1.5]])) == ["not_estimable"]
    assert codes(server.predict(model=name, X=[[5e8, 0.5, 5e8 + 0.5], [9e9, 7.1, 9e9 + 7.1]])) == []


@pytest.mark.parametrize("degree", [2, 3])
def test_a_categorys_constant_spans_powers_too(server, name, degree):
    rows = [[flag, level] for flag in (0, 1, 1) for level in "ab"]
    y = [10 * flag + (1 if level == "a" else 3) for flag, level in rows]

    model = server.fit(X=rows, y=y, degree=degree, fit_intercept=False, name=name)

    assert model["coefficients"] == pytest.approx([10, *[0] * (degree - 1), 1, 3])
    estimates = server.http.get(f"/models/{name}/summary").json()["estimates"]
    assert [row["estimate"] for row in estimates[:2]] == [pytest.approx(10), None]
    assert codes(server.predict(model=name, X=rows)) == []
    assert codes(server.predict(model=name, X=[[0.5, "a"]])) == ["not_estimable"]
