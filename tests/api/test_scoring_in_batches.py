"""Files of several batches are scored on the threads, and must add up as one batch would."""

import io
from threading import get_ident

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet
from sklearn import metrics

from fitline import media
from solvers.linalg import threads

ROWS = 140_000


def send(server, path, columns, media_type, **query):
    write = csv.write_csv if media_type == media.CSV else parquet.write_table
    write(pa.table(columns), body := io.BytesIO())
    headers = {"Content-Type": media_type}
    return server.http.post(path, content=body.getvalue(), params=query, headers=headers).json()


@pytest.fixture(scope="module")
def columns(server):
    for name, slopes in {"on-a": {"a": 2.0}, "on-both": {"a": 2.0, "b": -1.0}}.items():
        model = {"features": list(slopes), "coefficients": list(slopes.values()), "intercept": 1.0}
        server.http.post("/import", params={"name": name}, json=model).raise_for_status()
    a, b, noise = np.random.default_rng(0).normal(size=(3, ROWS))
    return {"a": a, "b": b, "y": 1 + 2 * a - b + noise}


@pytest.mark.parametrize("media_type", [media.CSV, media.PARQUET])
def test_models_are_ranked_on_the_rows_that_all_can_predict(server, columns, media_type):
    gaps = np.arange(ROWS) % 1000 == 999
    sent = columns | {"b": pa.array(columns["b"], mask=gaps)}

    reply = send(server, "/evaluate/models", sent, media_type, models=["on-a", "on-both"])

    a, b, y = (column[~gaps] for column in columns.values())
    assert reply["rows"] == len(y)
    assert [each["rows_unpredictable"] for each in reply["results"]] == [gaps.sum(), 0]
    for result, predicted in zip(reply["results"], [1 + 2 * a - b, 1 + 2 * a], strict=True):
        found = [result["metrics"][name] for name in ("r2", "median_absolute_error")]
        expected = [metrics.r2_score(y, predicted), metrics.median_absolute_error(y, predicted)]
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_a_fault_in_a_late_batch_names_its_row(server, columns):
    sent = columns | {"b": np.append(columns["b"][:-1], np.inf)}

    reply = send(server, "/evaluate/models", sent, media.PARQUET, models=["on-a", "on-both"])

    assert f"Row {ROWS}, column 'b'" in reply["detail"]


def test_totals_are_noticed_across_batches(server, columns):
    sent = {name: np.append(column, column.sum()) for name, column in columns.items()}

    reply = send(server, "/evaluate", sent, media.CSV, model="on-both")

    assert "sums of the other rows" in reply["detail"]


def test_a_task_on_the_threads_does_its_own_tasks_itself(monkeypatch):
    monkeypatch.setattr(threads, "_thread_count", 3)

    def helpers(_):
        return set(threads.ordered_map(lambda _: get_ident(), range(4))) - {get_ident()}

    assert list(threads.ordered_map(helpers, range(2))) == [set(), set()]


def test_predictions_on_the_threads_keep_their_order_and_their_counts(server, columns):
    server.fit(X=[[-1], [0], [1], [2]], y=[1, 0, 1, 4], columns=["a"], degree=2, name="square")
    gaps = np.arange(ROWS) % 1000 == 999
    sent = {"a": pa.array(columns["a"], mask=gaps), "id": np.arange(ROWS)}
    options = {"model": "square", "keep": "id", "invalid_rows": "return_null"}

    reply = send(server, "/predict", sent, media.PARQUET, **options)

    expected = np.where(gaps, np.nan, columns["a"] ** 2)
    np.testing.assert_allclose(np.array(reply["predictions"], float), expected, atol=1e-12)
    assert reply["kept"]["id"] == list(range(ROWS))
    assert reply["warnings"][0]["message"].startswith(f"{gaps.sum()} rows")
