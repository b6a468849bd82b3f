"""Generated clients send every option, and those that the caller left alone at their defaults."""

import json

import pytest

from fitline.options import AppendOptions, EvaluateOptions, FitOptions, PredictOptions
from tests.callers.test_openapi import defaults_of
from tests.mixes.drawing import KINDS, Mix, draw_rows
from tests.mixes.sending import Sender

CHOICES = [
    *({"bounds": ["a<=0.25"]} if "bounds" in kind else kind for kind in KINDS if kind),
    *({}, {"ridge": 1.0, "standardize": True}, {"robust_errors": True}, {"cluster": ["unit"]}),
    *({"hac_lags": 0}, {"half_life": 50.0}, {"formula": "log(days) ~ 0 + a"}),
    {"formula": "y ~ a | unit"},
]


@pytest.mark.parametrize("chosen", CHOICES, ids=str)
def test_defaults_change_nothing_for_any_kind_of_model(server, name, chosen):
    mix = Mix(0, chosen | {"missing": "error"})
    draw_rows(mix, count=200)
    table = Sender(mix, None).table(mix.first, ["a", "unit", "side", "days", "y"])
    rows = {"X": list(zip(*table.values(), strict=True)), "columns": list(table)}
    fitting = chosen if "formula" in chosen else chosen | {"target": "y", "features": ["a"]}

    def replies(model, defaults):
        for path, options, given in [
            ("/fit", FitOptions, fitting | {"name": model}),
            ("/predict", PredictOptions, {"model": model}),
            ("/evaluate", EvaluateOptions, {"model": model}),
            (f"/models/{model}/append", AppendOptions, {}),
        ]:
            response = server.http.post(path, json=defaults(options) | rows | given)
            assert response.is_success or response.json()["code"] == "cannot_append", response.text
            reply = json.loads(response.text.replace(model, ""))
            yield reply | {"created_at": None, "timing": None}

    assert list(replies(f"{name}-a", defaults_of)) == list(replies(f"{name}-b", lambda options: {}))
