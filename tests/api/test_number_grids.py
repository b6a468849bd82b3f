"""Text of plain numbers takes a quicker parser, which must agree with the general one."""

import numpy as np

from service.tables.formats.json_scan import json_grid
from tests.oracles import assert_near, lstsq, theta_of
from tests.servers import expect, refusal


def test_a_long_file_of_numbers_with_one_odd_row_far_down(server):
    table = np.random.default_rng(0).normal(size=(60_000, 3))
    lines = ["a,b,y", *(",".join(map(repr, row)) for row in table.tolist())]

    def fit(odd_row):
        return server.send(
            "/fit", "\n".join([*lines[:40_000], odd_row, *lines[40_000:]]), target="y"
        )

    model = expect(fit("1,NA,2"), 201)
    assert (model["rows"], model["rows_dropped"]) == (60_000, 1)
    assert_near(theta_of(model), lstsq(table[:, :2], table[:, 2]), 1e-11)
    refusal(fit("1,2\n3,4,5,6"), 422, "ragged_rows", "Row 40000")
    refusal(fit("1,x,2"), 422, "not_a_number", "Row 40000", "'b'")


def test_json_nulls_are_gaps_and_nothing_else_is():
    np.testing.assert_array_equal(json_grid(b"[[1,null],[null, 4]]"), [[1, np.nan], [np.nan, 4]])
    assert json_grid(b"[9e22]").tolist() == [9e22]
    for text in (b"[9e22,null]", b"[1null]", b"[null1]", b"[-null]", b'["null"]', b"[[1],null]"):
        assert json_grid(text) is None


def test_codes_too_large_for_a_float_are_never_merged(server):
    rows = [[2**53 + index % 2, index, index % 7] for index in range(400)]
    body = {"columns": ["code", "x", "y"], "target": "y", "categorical": ["code"]}

    refusal(server.http.post("/fit", json=body | {"X": rows}), 422, "inexact_value")
    rows[5][1] = None
    assert server.fit(X=rows, **body)["terms"] == [f"code[{2**53 + 1}]", "x"]
