"""missing=impute, against designs that pandas fills by hand and NumPy solves."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.model_selection import KFold
from statsmodels.api import Logit

from tests.oracles import assert_near, codes, theta_of
from tests.servers import expect, refusal

FORMULA = "y ~ log(x) * z + poly(w, 2) + z:a + I(x / w) + a"


def draw(seed, rows, share, shift=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.lognormal(shift, 1, rows), "z": rng.normal(shift, 2, rows)})
    frame = frame.assign(w=rng.uniform(2, 5, rows) + 3 * shift, a=rng.choice(["p", "q", "r"], rows))
    y = np.log(frame.x) * frame.z + frame.w**2 / 5 + (frame.a == "q") + rng.normal(size=rows)
    return frame.mask(rng.random(frame.shape) < share).assign(y=y, n=rng.integers(1, 4, rows))


ROWS = draw(0, 300, 0.15)


def by_hand(frame, training, weights=None):
    """FORMULA's columns. A function is applied first, and its mean in `training` fills a gap."""

    def filled(function):
        known = function(training).dropna()
        mean = np.average(known, weights=None if weights is None else weights[known.index])
        return function(frame).fillna(mean)

    x, z = filled(lambda f: np.log(f.x)), filled(lambda f: f.z)
    no_x, no_z, no_w = frame.x.isna(), frame.z.isna(), frame.w.isna()
    columns = {"log(x)": x, "z": z, "w": filled(lambda f: f.w), "w^2": filled(lambda f: f.w**2)}
    columns |= {"I(x / w)": filled(lambda f: f.x / f.w), "I(x / w)[missing]": no_x | no_w}
    columns |= {"x[missing]": no_x, "z[missing]": no_z, "w[missing]": no_w, "log(x):z": x * z}
    columns |= {"x[missing]:z": no_x * z, "log(x):z[missing]": x * no_z}
    columns["x[missing]:z[missing]"] = no_x & no_z
    for level in ("q", "r", "(missing)"):
        rows = frame.a.fillna("(missing)") == level
        columns |= {f"a[{level}]": rows, f"z:a[{level}]": z * rows}
        columns[f"z[missing]:a[{level}]"] = no_z & rows
    return pd.DataFrame(columns).astype(float)


def solve(X, y, weights=None, ridge=0.0):
    roots = np.sqrt(np.ones(len(y)) if weights is None else np.array(weights))
    rows = np.column_stack([np.ones(len(y)), X]) * roots[:, None]
    penalty = ridge**0.5 * np.eye(rows.shape[1])[1:]
    return np.linalg.lstsq(np.vstack([rows, penalty]), np.append(y * roots, 0 * penalty[:, 0]))[0]


def send(server, path, frame, status, **options):
    return expect(server.send(path, frame.to_csv(index=False), **options), status)


def fit(server, frame=ROWS, **options):
    formula = {} if "target" in options else {"formula": FORMULA}
    return send(server, "/fit", frame, 201, missing="impute", **formula | options)


def predict(server, model, frame, **options):
    return send(server, "/predict", frame, 200, model=model["model"], **options)


@pytest.mark.parametrize("weighted", [False, True])
def test_functions_are_filled_with_their_means_and_products_get_indicators(server, weighted):
    weights, new = ROWS.n if weighted else None, draw(1, 40, 0.3)

    model = fit(server, **{"weight_column": "n"} if weighted else {})
    reply = predict(server, model, new, explain=True)

    X = by_hand(ROWS, ROWS, weights)
    assert (sorted(model["terms"]), model["rows"]) == (sorted(X), 300)
    theta = solve(X[model["terms"]], ROWS.y, weights)
    np.testing.assert_allclose(theta_of(model), theta, rtol=1e-9)
    expected = theta[0] + by_hand(new, ROWS, weights)[model["terms"]] @ theta[1:]
    assert_near(reply["predictions"], expected, 1e-10)
    assert_near(
        reply["baseline"] + pd.DataFrame(reply["contributions"]).sum(axis=1), expected, 1e-10
    )
    assert codes(model) == codes(reply) == []


@pytest.mark.parametrize("options", [{}, {"ridge": 30}, {"lasso": 20}, {"half_life": 150}])
@pytest.mark.parametrize("early_gaps", [0, 0.2])
def test_appends_give_what_one_fit_gives(server, name, options, early_gaps):
    parts = [draw(2, 150, early_gaps), draw(3, 1, 1), draw(4, 200, 0.2, 1.5), draw(5, 30, 0, 2)]
    options = options | {"weight_column": "n"}
    fit(server, parts[0], name=name, **options)

    for part in parts[1:]:
        model = send(server, f"/models/{name}/append", part, 201)

    whole = fit(server, pd.concat(parts), **options)
    assert model["terms"] == whole["terms"]
    np.testing.assert_allclose(theta_of(model), theta_of(whole), rtol=1e-8, atol=1e-10)
    document = server.http.get(f"/models/{name}/export").json()
    copy = expect(server.http.post("/import", json=document), 201)
    assert_near(*(predict(server, m, ROWS)["predictions"] for m in (copy, whole)), 1e-9)


@pytest.mark.parametrize("keys", [{"absorb": "n", "ridge": 5}, {"group_by": "n"}])
def test_appends_with_keys_predict_as_one_fit_does(server, name, keys):
    parts = [draw(6, 150, 0), draw(7, 200, 0.2, 1.5), draw(8, 60, 0.2, 3).query("n == 1")]
    options = {"formula": "y ~ log(x) + z", **keys}
    fit(server, parts[0], name=name, **options)

    for part in parts[1:]:
        model = send(server, f"/models/{name}/append", part, 201)

    whole = fit(server, pd.concat(parts), **options)
    assert_near(*(predict(server, m, ROWS)["predictions"] for m in (model, whole)), 1e-9)


@pytest.mark.parametrize("ridge", [0, 40])
def test_held_out_rows_and_a_folds_own_rows_have_no_part_in_the_fills(server, ridge):
    frame = pd.concat([draw(9, 100, 0.25, shift) for shift in (0, 1, 2, 3)], ignore_index=True)
    training = frame[:300]

    def errors(known, unknown):
        theta = solve(by_hand(known, known), known.y, ridge=ridge)
        return unknown.y - theta[0] - by_hand(unknown, known) @ theta[1:]

    metrics = fit(server, frame, ridge=ridge, test_size=100, cv=3, split="last")["metrics"]

    folds = [errors(training.iloc[a], training.iloc[b]) for a, b in KFold(3).split(training)]
    assert metrics["cv"]["mse"] == pytest.approx(np.mean(np.square(folds)), rel=1e-8)
    assert metrics["test"]["mse"] == pytest.approx(np.mean(errors(training, frame[300:]) ** 2))


def test_a_fold_that_holds_every_gap_is_filled_from_the_other_folds(server):
    frame = pd.DataFrame({"x": [1, 2, 3, 4, 50, None], "y": [2.0, 4, 6, 8, 100, 7]})

    model = fit(server, frame, target="y", cv=3, split="last")

    # The line is y = 2x, and the others' mean is 2.5, so only the last row misses: by 7 - 5.
    assert model["metrics"]["cv"]["mse"] == pytest.approx(4 / 6)


def test_a_gap_that_training_never_had_gets_the_average_and_a_warning(server):
    clean = draw(10, 80, 0).assign(t=pd.date_range("2024-01-01", periods=80).astype(str))
    model = fit(server, clean, formula="y ~ log(x) + a + weekday(t)")
    empty = {"x": None, "a": None, "t": None}

    reply = server.predict(model=model["model"], records=[empty], interval="prediction")

    assert reply["predictions"] == pytest.approx([clean.y.mean()])
    assert codes(reply) == ["gaps_imputed"]
    body = {"model": model["model"], "records": [empty | {"y": 1}, empty | {"y": 2, "x": 3}]}
    assert "gaps_imputed" in codes(expect(server.http.post("/evaluate", json=body), 200))
    for change, code in (({"x": -1}, "outside_domain"), ({"a": "new"}, "unseen_level")):
        body = {
            "model": model["model"],
            "records": [{"x": 1, "a": "p", "t": "2024-05-05"} | change],
        }
        refusal(server.http.post("/predict", json=body), 422, code)


def test_shorthand_imputes_and_only_a_missing_target_drops_a_row(server):
    frame = ROWS.assign(y=ROWS.y.mask(ROWS.index < 5), blank=None, a=ROWS.a.mask(ROWS.index < 200))
    options = {"degree": 2, "interactions": "z:a", "exclude": ["n", "x"], "keep_sample": True}

    model = fit(server, frame, target="y", **options)

    same = fit(server, frame, formula="y ~ poly(z, 2) + poly(w, 2) + a + z:a")
    assert (model["rows"], model["features"]) == (295, ["z", "w", "a"])
    assert model["terms"][4:7] == ["a[q]", "a[r]", "a[(missing)]"]
    np.testing.assert_allclose(theta_of(model), theta_of(same), rtol=1e-9)
    assert server.http.get(f"/models/{model['model']}/report").is_success


def test_onnx_fills_gaps_too(server):
    model, new = fit(server, formula=FORMULA + " + spline(z, 2):w"), draw(11, 30, 0.3)
    onnxruntime.disable_telemetry_events()
    graph = server.http.get(f"/models/{model['model']}/export?format=onnx").content
    inputs = {name: np.array(new.fillna({"a": "(missing)"})[name]) for name in model["features"]}

    [predicted] = onnxruntime.InferenceSession(graph).run(None, inputs)

    np.testing.assert_allclose(predicted, predict(server, model, new)["predictions"], rtol=1e-9)


def test_what_cannot_be_imputed_is_refused(server, name):
    sparse = {"shape": [2, 1], "indptr": [0, 1, 2], "indices": [0, 0], "data": [1, 2]}
    reply = server.http.post("/fit", json={"X_sparse": sparse, "y": [1, 2], "missing": "impute"})
    refusal(reply, 422, "conflicting_option", "missing=impute", "X_sparse")
    text = ROWS.assign(x=None).to_csv(index=False)
    refusal(server.send("/fit", text, formula="y ~ x", missing="impute"), 422, None, "'x'")
    send(server, "/fit", ROWS, 201, formula="y ~ x", name=name)
    reply = server.send(f"/models/{name}/append", ROWS.to_csv(), missing="impute")
    refusal(reply, 422, "conflicting_option", "missing=impute")


def test_ames_is_read_in_one_call_and_keeps_every_row(server, reference_data):
    path = reference_data / "published" / "AmesHousing.tsv"
    frame = pd.read_csv(path, sep="\t", keep_default_na=False, na_values=["NA", ""])
    tsv = "text/tab-separated-values"
    options = {"target": "SalePrice", "log_target": True, "missing": "impute"}

    model = expect(server.send("/fit", path.read_bytes(), tsv, **options), 201)

    features = frame[model["features"]]
    numbers = features.select_dtypes("number")
    levels = features.drop(columns=numbers.columns)
    X = np.column_stack([numbers.fillna(0), numbers.isna(), pd.get_dummies(levels, dummy_na=True)])
    X = X.astype(float) / np.abs(X).max(axis=0).clip(1).astype(float)
    theta, y = solve(X, np.log(frame.SalePrice)), np.log(frame.SalePrice)
    assert (model["rows"], len(model["features"])) == (880, 79)
    assert model["metrics"]["train"]["mse"] == pytest.approx(
        np.mean((y - theta[0] - X @ theta[1:]) ** 2), rel=1e-9
    )


def test_powers_in_products_append_exactly(server, name):
    parts, formula = (
        [draw(12, 200, 0.2), draw(13, 200, 0.2, 2)],
        "y ~ poly(w, 3) * z + poly(x, 2):a",
    )
    fit(server, parts[0], name=name, formula=formula, ridge=3)

    model = send(server, f"/models/{name}/append", parts[1], 201)

    whole = fit(server, pd.concat(parts), formula=formula, ridge=3)
    np.testing.assert_allclose(theta_of(model), theta_of(whole), rtol=1e-6, atol=1e-9)


def test_other_losses_take_formulas_and_gaps(server):
    frame = ROWS.assign(y=(ROWS.y > ROWS.y.median()).astype(int))
    terms = ["log(x)", "w", "w^2", "x[missing]", "w[missing]"]
    expected = Logit(frame.y, by_hand(frame, frame)[terms].assign(one=1)).fit(disp=0, tol=1e-12)

    model = fit(server, frame, formula="y ~ log(x) + poly(w, 2)", loss="logistic")

    assert model["terms"] == terms
    np.testing.assert_allclose(theta_of(model), np.roll(expected.params, 1), rtol=1e-7)
    assert_near(predict(server, model, frame)["predictions"], expected.predict(), 1e-8)
