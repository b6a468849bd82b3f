import operator

import numpy as np
import pytest

from solvers import Options, TooMuchWorkError
from solvers.plan import plan
from solvers.rows.source import ArrayRows, Shape


@pytest.mark.parametrize(
    ("shape", "options", "algorithm", "summarizes", "fallback"),
    [
        (Shape(100, 5), {}, "closed_form", True, None),
        (Shape(10**6, 10), {}, "summary_descent", True, "closed_form"),
        (Shape(10**6, 10), {"solver": "gradient_descent"}, "summary_descent", True, None),
        (Shape(10**6, 8000), {}, "summary_descent", True, "closed_form"),
        (Shape(10**6, 8001), {}, "row_descent", False, None),
        (Shape(1000, 50_000), {}, "row_descent", False, "closed_form"),
        (
            Shape(10**6, 3000, sparse=True),
            {"solver": "gradient_descent"},
            "row_descent",
            False,
            None,
        ),
        (Shape(100, 5), {"learning_rate": 0.1}, "textbook", True, None),
        (Shape(10**6, 3000), {"learning_rate": 0.1}, "textbook", False, None),
        (Shape(100, 5), {"solver": "gradient_descent_loop"}, "loop", True, None),
    ],
)
def test_the_plan_follows_from_the_shape_alone(shape, options, algorithm, summarizes, fallback):
    chosen = plan(shape, Options(**options))

    assert (chosen.algorithm, chosen.summarizes) == (algorithm, summarizes)
    assert (chosen.fallback and chosen.fallback.algorithm) == fallback
    factor_bytes = 8 * min(shape.count, shape.terms) * shape.terms
    assert (chosen.peak_bytes > factor_bytes) == summarizes


def test_a_summary_that_cannot_be_built_is_refused_by_the_plan():
    with pytest.raises(TooMuchWorkError, match="solver=gradient_descent"):
        plan(Shape(10**6, 8001), Options(solver="closed_form"))


@pytest.mark.parametrize("labels", [[4], [0, 1, 2], [-3, 0, 253, 70_000, 2**40]], ids=str)
def test_reducing_by_key_gives_each_key_its_rows_in_order(labels):
    keys = np.random.default_rng(0).choice(labels, 1000)
    rows = ArrayRows(keys[:, None] * 1.0, np.arange(1000.0), cells=100)

    found = rows.reduce_by(
        lambda block: block.X[:, 0].astype(int), lambda block: block.y.tolist(), operator.add
    )

    assert list(found) == labels
    assert found == {label: np.flatnonzero(keys == label).tolist() for label in labels}
