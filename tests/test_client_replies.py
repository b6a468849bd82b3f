"""The client's conveniences: replies as references, as tables and as frames; scikit-learn."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import cross_decomposition, ensemble, linear_model, pipeline, preprocessing, svm

from fitline import Client, InvalidRequestError, NotFoundError, _operations, media
from fitline.keywords import FitKeywords

ROOT = Path(__file__).parents[1]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(5, [1, 30, 0.1], size=(300, 3)), columns=["a", "b", "c"])
Y = 20 + X @ [2, 0.05, -3] + RNG.normal(size=300)


@pytest.fixture
def client(server):
    with Client(server.url) as opened:
        yield opened


def test_a_fitted_model_stands_for_its_version(client, name):
    first, _ = client.fit(X, Y, name=name), client.fit(X, -Y, name=name)

    assert client.predict(first, X).model == client.summary(first).model == f"{name}@1"
    assert client.evaluate(first, X, Y).model == client.test(first, "a = 0").model == f"{name}@1"
    assert client.predict_batch([{"model": first, "X": [[1, 2, 3]]}])[0].model == f"{name}@1"
    [brief] = client.models(name)
    assert [r.model for r in client.evaluate_models([brief, first], X, Y).results] == [
        f"{name}@1",
        f"{name}@2",
    ]
    assert client.append(first, X, Y).rows == 600
    client.set_alias(first, "live")
    assert client.versions(first).aliases == {"live": 1}
    client.delete(brief)
    assert [each.version for each in client.versions(name).versions] == [1, 3]
    with pytest.raises(NotFoundError):
        client.model(brief)


def test_replies_print_and_convert_to_frames(client, name):
    model = client.fit(X, Y, name=name)
    prediction = client.predict(model, X, interval="prediction", keep="a", explain=True)

    assert model.to_frame()["coefficient"].tolist() == [model.intercept, *model.coefficients]
    assert repr(model).splitlines()[2].split() == ["term", "coefficient"]
    frame = prediction.to_frame()
    assert " ".join(frame) == "a prediction lower upper baseline contribution[a] b c"
    np.testing.assert_array_equal(frame["upper"], prediction.upper)
    again = client.predict(model, frame.assign(b=1, c=1), keep=list(frame), explain=True)
    assert again.to_frame().columns.is_unique
    assert str(prediction).splitlines()[-1] == "... 240 more"
    summary = client.summary(model)
    assert summary.to_frame()["std_error"].tolist() == [e.std_error for e in summary.estimates]
    assert client.models(name).to_frame()["rows"].tolist() == [300]
    assert client.models(f"{name}.none").to_frame().empty


def test_names_stay_text_in_a_notebook(client):
    html = client.fit(X.rename(columns={"a": "<script>"}), Y.rename("<b>"))._repr_html_()

    assert "<td>&lt;script&gt;</td>" in html
    assert "&lt;b&gt; from 300 rows" in html


def test_coefficients_come_whole(client, monkeypatch):
    monkeypatch.setattr(_operations, "_PAGE", 7)
    model = client.fit(X.assign(key=np.arange(300) % 5), Y, group_by="key")

    frame = client.coefficients(model).to_frame()
    assert len(frame.drop_duplicates(["key", "term"])) == len(frame) == 20
    assert set(client.coefficients(model, group=3).to_frame()["key"]) == {"3"}
    assert client.coefficients_as(media.CSV, model).count(b"\n") == 21


@pytest.mark.parametrize("hold", [lambda X: X, np.asarray])
@pytest.mark.parametrize("words", [lambda y: y, list, np.asarray])
def test_a_target_of_words(client, hold, words):
    high = Y > Y.median()  # noqa: SIM300
    expected = client.fit(X, high.astype(float), loss="logistic").coefficients

    model = client.fit(hold(X), words(high.map({True: "Yes", False: "No"})), loss="logistic")
    np.testing.assert_allclose(model.coefficients, expected, rtol=1e-12)


@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LinearRegression(fit_intercept=False),
        linear_model.ElasticNet(0.5),
        linear_model.TweedieRegressor(power=0),
        svm.SVR(kernel="linear", C=0.01),
        cross_decomposition.PLSRegression(2),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_scikit_learn_regressor_predicts_the_same_once_imported(client, estimator):
    model = client.import_model(estimator.fit(X, Y), target="price")

    assert (model.features, model.target) == (["a", "b", "c"], "price")
    np.testing.assert_allclose(client.predict(model, X[["c", "b", "a"]]), estimator.predict(X))


@pytest.mark.parametrize(
    ("estimator", "target", "reason"),
    [
        (linear_model.PoissonRegressor(), Y, "straight line"),
        (linear_model.GammaRegressor(alpha=1e9), Y, "straight line"),
        (linear_model.RidgeClassifier(), Y > 15, "not a regressor"),
        (linear_model.Ridge(), np.c_[Y, -Y], "several outputs"),
        (linear_model.Ridge(), None, "not fitted"),
        (ensemble.RandomForestRegressor(2), Y, "no coefficients"),
        (pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge()), Y, "own"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_any_other_estimator_is_refused(client, estimator, target, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        client.import_model(estimator if target is None else estimator.fit(X, target))


def test_the_keywords_and_the_reference_tables_are_current():
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/generate", "--check"], capture_output=True
    )

    assert done.returncode == 0, done.stderr


def test_a_printed_model_says_what_kind_it_is(client):
    keyed = X.assign(key=np.arange(300) % 5)
    lasso = client.fit(X, Y, tune_lasso=True)
    imported = client.import_model(linear_model.Ridge().fit(X, Y))

    assert f"lasso={lasso.options['lasso']:.6g}" in repr(lasso)
    assert "300 rows, no standard errors" in repr(client.summary(lasso))
    assert client.summary(lasso).to_frame()["std_error"].dtype == float
    assert "loss=huber" in repr(client.fit(X, Y, loss="huber"))
    assert "an intercept for each key (5)" in repr(client.fit(keyed, Y, absorb="key"))
    assert "imported" in repr(imported)
    assert "rows" not in repr(imported)


def test_figures_of_the_overall_fit_are_told_from_those_of_the_groups(client):
    keyed = X.assign(key=np.arange(300) % 5)
    model = client.fit(keyed, Y, group_by="key", shrink=True)
    summary = client.summary(model)

    assert "term (overall fit)" in repr(model)
    assert "rows (each group by its own fit)" in repr(model)
    assert "statistic (overall fit)" in repr(client.summary(client.fit(keyed, Y, group_by="key")))
    assert summary.r2 == pytest.approx(model.metrics.train.r2)
    assert "statistic (each group by its own fit)" in repr(summary)
    assert f" {summary.spread[-1].true_std:.6g}\n" in repr(summary)
    assert "overall" not in repr(client.summary(model, group=3))


def test_one_row_of_a_frame_is_a_record(client):
    table = X.assign(town=["Ayr", "Oban"] * 150, when=pd.date_range("2020-01-01", periods=300))
    model = client.fit(table, Y, features=list(table))

    expected = client.predict(model, table).predictions[7:8]
    np.testing.assert_allclose(client.predict(model, table.iloc[7]), expected)


def test_a_name_in_place_of_y_is_pointed_to_target(client):
    with pytest.raises(InvalidRequestError, match="target='a'"):
        client.fit(X, "a")


def test_positive_is_typed_to_take_a_number_or_a_boolean_too():
    assert isinstance(1.0, FitKeywords.__annotations__["positive"])
