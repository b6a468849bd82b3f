"""The numbers behind a report's plots of effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from patsy import build_design_matrices

from service.features.pages.effects import Effects
from service.features.pages.typical import Typical
from service.model.exchange import read_export
from service.model.predictor import Predictor
from service.model.spread import feature_spread
from service.runtime.settings import Settings


def effects_of(server, name):
    model = read_export(server.http.get(f"/models/{name}/export").json(), Settings())
    sample = model.statistics.sample and model.statistics.sample.chunk()
    predictor = Predictor(name, 1, model.parameters)
    return Effects(
        predictor, Typical.of(predictor, feature_spread(model)), sample
    ), model.inference()


@pytest.mark.parametrize("log_target", [False, True])
def test_an_effect_is_the_average_prediction_with_one_feature_set(server, name, log_target):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.uniform(20, 30, 80), "b": rng.normal(size=80), "g": rng.choice([*"pqr"], 80)}
    ).assign(on=rng.random(80) < 0.4, y=rng.uniform(1, 9, 80))
    options = {"degree": 2, "interactions": ["a:b", "a:g", "g:on"], "log_target": log_target}
    server.fit(records=frame.to_dict("records"), target="y", name=name, **options)
    formula = "y ~ a + I(a**2) + b + I(b**2) + g + on + a:b + a:g + g:on"
    oracle = smf.ols(formula, frame.assign(y=np.log(frame.y)) if log_target else frame).fit()

    effects, inference = effects_of(server, name)

    for position, feature in enumerate(["a", "b", "g", "on"]):
        effect = effects.of(position, inference)
        values = {"g": effect.labels, "on": [False, True]}.get(feature, effect.x)
        assert (values[0], values[-1]) == (frame[feature].min(), frame[feature].max())
        for index in (0, len(values) // 3, -1):
            rows = frame.assign(**{feature: values[index]})
            [design] = build_design_matrices([oracle.model.data.model_spec], rows)
            test = oracle.t_test(np.mean(design, axis=0))
            expected = np.append(test.effect, test.conf_int())
            expected = np.exp(expected) if log_target else expected
            np.testing.assert_allclose(effect.curves[:, index], expected, rtol=1e-8)


def test_points_are_the_rows_less_the_effects_of_the_other_features(server, name):
    X, noise = np.array([[1.0, 0], [2, 4], [3, 4], [4, 0]]), np.array([1, -3, 3, -1]) / 10
    server.fit(X=X.tolist(), y=(X @ [1, 10] + noise).tolist(), name=name, keep_sample=True)

    effects, _ = effects_of(server, name)

    assert list(effects.sizes()) == [1, 0]
    x, y = effects.of(0).points
    np.testing.assert_allclose(y[np.argsort(x)], X[:, 0] + 10 * X[:, 1].mean() + noise)
