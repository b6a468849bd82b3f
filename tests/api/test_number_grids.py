"""Text of plain numbers takes a quicker parser, which must agree with the general one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.reading.number_grids import delimited_grid, json_grid
from tests.oracles import assert_near, lstsq, theta_of
from tests.servers import expect, refusal

ODD_CELLS = ["", " 2 ", "1,5", "[3", "4]", "[5]", "9e22", "007", "+1", "true", '"6"', "7\r", "\r8"]
CELLS = st.floats(allow_nan=False, allow_infinity=False).map(repr) | st.integers(
    -(2**62), 2**62
).map(str)


@settings(max_examples=200)
@given(
    st.integers(1, 3).flatmap(
        lambda width: st.lists(st.lists(CELLS, min_size=width, max_size=width), min_size=1)
    ),
    st.none() | st.lists(CELLS | st.sampled_from(ODD_CELLS), max_size=3),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
)
def test_lines_are_read_as_python_reads_them_or_left_alone(rows, odd, separator, newline):
    width = len(rows[0])
    text = newline.join(map(separator.join, [rows[0], *[odd] * (odd is not None), *rows[1:]]))

    grid = delimited_grid(text.encode(), separator, width)

    if grid is not None or odd is None:
        expected = [list(map(float, line.split(separator))) for line in text.splitlines()]
        assert grid.tolist() == expected


@pytest.mark.parametrize(
    "text",
    [b"1,2,3\n4\n", b"1\n2,3,4\n", b"1,2,9e22,3,4\n", b"1\n9e22,3,4\n", b"1,\r2\n", b"[1,2]"],
)
def test_uneven_lines_are_not_taken_for_a_grid(text):
    assert delimited_grid(text, ",", 2) is None


def test_plain_lines_are_taken():
    assert delimited_grid(b"1;-2.5e3\r\n3; 4", ";", 2).tolist() == [[1, -2500], [3, 4]]


@pytest.mark.parametrize("threads", [1, 4])
def test_a_long_file_of_numbers_with_one_odd_row_far_down(launch, threads):
    table = np.random.default_rng(0).normal(size=(60_000, 3))
    lines = ["a,b,y", *(",".join(map(repr, row)) for row in table.tolist())]
    server = launch(threads=threads)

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
