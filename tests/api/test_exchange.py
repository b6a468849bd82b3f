"""Export, import and ONNX."""

import base64
import copy

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from service.model.stored import FORMAT
from tests.servers import expect, refusal

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "t": 1.7e9 + RNG.uniform(0, 86_400, 80),
        "x": RNG.normal(size=80),
        "g": RNG.choice(["a", "é", "c d"], 80),
        "h": RNG.choice(["p", "q"], 80),
        "y": RNG.lognormal(size=80),
    }
)
RECORDS = FRAME.to_dict("records")
MODELS = [
    {"features": ["x"]},
    {"features": ["t", "x"], "degree": 3, "fit_intercept": False},
    {"degree": 2, "interactions": ["x:g", "g:h"], "log_target": True, "keep_sample": True},
    {"features": ["x", "h"], "half_life": 30, "robust_errors": True, "cv": 3, "history": True},
    {"features": ["g", "x"], "fit_intercept": False, "test_size": 5},
]


def without_identity(reply):
    return {
        key: value
        for key, value in reply.items()
        if key not in ("model", "name", "timing", "created_at")
    }


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_json_round_trips_bit_for_bit(server, launch, name, options):
    server.fit(records=RECORDS, target="y", name=name, **options)
    export = server.http.get(f"/models/{name}/export").content
    other = launch()

    expect(other.send("/import", export, "application/json"), 201)

    assert other.http.get(f"/models/{name}/export").content == export
    for method, path, body in [
        ("POST", "/predict", {"model": name, "records": RECORDS, "interval": "prediction"}),
        ("GET", f"/models/{name}/summary", None),
        ("POST", f"/models/{name}/append", {"records": RECORDS[:3]}),
    ]:
        here, there = (each.http.request(method, path, json=body) for each in (server, other))
        assert here.is_success
        assert without_identity(here.json()) == without_identity(there.json())


@pytest.fixture(scope="module")
def export(server):
    model = server.fit(records=RECORDS, target="y", **MODELS[2])
    return server.http.get(f"/models/{model['model']}/export").json()


def packed(*values):
    return base64.b64encode(np.array(values, "<f8").tobytes()).decode()


def doubled(text):
    return packed(*2 * np.frombuffer(base64.b64decode(text)))


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("format", FORMAT + 1, "Upgrade Fitline"),
        ("format", "1", "format number"),
        ("statistics", None, "statistics"),
        ("description.coefficients", [1.0], "differ in number"),
        ("description.intercept", 123.0, "differ from its parameters"),
        ("description.rows", 5, "wrong size"),
        ("description.name", "../x", "name"),
        ("description.options.ridge", "lots", "options"),
        ("description.options.half_life", 5.0, "options"),
        ("parameters.theta", "!", "theta"),
        ("parameters.means", packed(np.nan), "finite"),
        ("parameters.spec.formula.levels.g", ["a", "a"], "levels"),
        ("parameters.spec.formula.terms", [{"kind": "numbers", "first": 10**12}], "interaction"),
        ("parameters.spec.ridge", 3.0, "options"),
        ("statistics.summary.factor", packed(1), "wrong size"),
        ("statistics.summary.factor", doubled, "not that of its coefficients"),
        ("statistics.sample.levels.2", [], "unknown levels"),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)[:30]),
)
def test_a_damaged_export_is_refused(server, export, path, value, words):
    document = holder = copy.deepcopy(export)
    *parents, key = path.split(".")
    for parent in parents:
        holder = holder[parent]
    holder[key] = value(holder[key]) if callable(value) else value

    refusal(server.http.post("/import", json=document), 422, None, words)

    assert server.http.get(f"/models/{export['description']['name']}").json()["version"] == 1


def test_an_import_can_take_another_name(server, export, name):
    first, second = (server.http.post("/import", json=export, params={"name": name}) for _ in "12")

    assert [expect(each, 201)["model"] for each in (first, second)] == [f"{name}@1", f"{name}@2"]
    refusal(server.send("/import", "{", "application/json"), 400, "malformed_json")


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_onnxruntime_gives_the_same_predictions(server, name, options):
    model = server.fit(records=RECORDS, target="y", name=name, **options)
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(
        server.http.get(f"/models/{name}/export?format=onnx").content
    )
    columns = {feature: FRAME[feature].to_numpy() for feature in model["features"]}
    is_matrix = [each.name for each in session.get_inputs()] == ["X"]

    [found] = session.run(
        ["predictions"], {"X": np.c_[*columns.values()]} if is_matrix else columns
    )

    assert found.dtype == np.float64
    np.testing.assert_allclose(
        found, server.predict(model=name, records=RECORDS)["predictions"], rtol=1e-12
    )
    if "g" in columns:
        assert np.isnan(session.run(None, columns | {"g": np.full(80, "new", object)})[0]).all()
