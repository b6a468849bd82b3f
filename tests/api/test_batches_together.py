"""A batch multiplies its single rows together, and must answer each as /predict would."""

import numpy as np
import pytest

ROWS = [[2, 3], [0.5, True], [1, None], [1, "2"], [-9, 1], [1e308, -1e308], [1], [[1], 2], 7]


@pytest.fixture(scope="module")
def models(server):
    X = np.random.default_rng(0).uniform(1, 9, (30, 2))
    rows = {"X": X.tolist(), "y": (40 + X @ [3, -4]).tolist(), "columns": ["a", "b"]}
    options = {
        "plain": {},
        "origin": {"fit_intercept": False},
        "narrow": {"features": ["b"]},
        "reversed": {"formula": "y ~ b + a"},
        "logs": {"log_target": True},
        "squares": {"degree": 2},
        "counts": {"loss": "poisson"},
        "marked": {"missing_values": ["-9"]},
        "filled": {"missing": "impute"},
        "collinear": {"X": X[:, [0, 0]].tolist()},
    }
    return [
        server.fit(**rows | more, name=f"together-{key}")["model"] for key, more in options.items()
    ]


def meaning(reply, loosely=list):
    if problem := reply.get("error", reply if "code" in reply else None):
        return problem["code"]
    return reply["model"], reply["warnings"], loosely(reply["predictions"])


@pytest.mark.parametrize("rows", [ROWS[:2], *([ROWS[0], row] for row in ROWS[2:])], ids=str)
def test_each_result_is_the_reply_to_its_own_request(server, models, rows):
    requests = [{"model": model, "X": [row]} for row in rows for model in models]
    alone = [server.http.post("/predict", json=each).json() for each in requests]

    results = server.http.post("/predict/batch", json={"requests": requests}).json()["results"]

    assert list(map(meaning, results)) == [meaning(each, pytest.approx) for each in alone]
    assert results[0]["predictions"] == pytest.approx([40 + 3 * 2 - 4 * 3])
    assert results[0]["timing"].keys() == alone[0]["timing"].keys()
