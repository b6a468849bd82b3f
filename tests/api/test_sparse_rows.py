"""Rows sent as X_sparse."""

import numpy as np
import pytest

from tests.oracles import assert_near, exact_fit, theta_of
from tests.servers import refusal

CSR = {
    "shape": [4, 3],
    "indptr": [0, 2, 2, 5, 6],
    "indices": [2, 0, 1, 1, 2, 0],
    "data": [1, 2, 3, 4, 5, 6],
}


DENSE = [[2, 0, 1], [0, 0, 0], [0, 7, 5], [6, 0, 0]]


def test_sparse_rows_give_the_dense_answer(server, name):
    theta = exact_fit(DENSE, [1, 2, 4, 8], [1, 2, 1, 3], ridge=2)[0]

    model = server.fit(X_sparse=CSR, y=[1, 2, 4, 8], weights=[1, 2, 1, 3], ridge=2, name=name)
    reply = server.predict(model=name, X_sparse=CSR, explain=True, check_range=True)

    assert_near(theta_of(model), theta, 1e-13)
    assert_near(reply["predictions"], theta[0] + np.array(DENSE) @ theta[1:], 1e-13)


def test_sparse_rows_are_checked_against_ranges_that_leave_out_zero(server, name):
    server.fit(X=[[1, 0], [3, 1], [2, 0]], y=[1, 2, 4], name=name)
    rows = {"shape": [3, 2], "indptr": [0, 1, 2, 4], "indices": [0, 1, 0, 1], "data": [2, 1, 2, 5]}

    assert server.predict(model=name, X_sparse=rows, check_range=True)["extrapolated"] == [
        False,
        True,
        True,
    ]
    request = {"X_sparse": rows, "y": [1, 2, 3], "categorical": ["x0"]}
    refusal(server.http.post("/fit", json=request), 422, "not_numbers")


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [4]},
        {"shape": [4, 2]},
        {"shape": [5, 3]},
        {"indptr": [0, 3, 2, 5, 6]},
        {"indptr": [1, 2, 2, 5, 6]},
        {"indptr": [0, 2, 2, 5, 9]},
        {"indices": [2, 0, 1, 1, 2, -1]},
        {"indices": [2, 0, 1, 1, 2, 0.5]},
        {"indices": [2, 0, 1, 1, 2, None]},
        {"data": [1, 2]},
        {"data": "x"},
        {"format": "csr"},
    ],
    ids=str,
)
def test_malformed_csr(server, change):
    response = server.http.post("/fit", json={"X_sparse": CSR | change, "y": [1, 2, 4, 8]})
    refusal(response, 422, "malformed_sparse")
