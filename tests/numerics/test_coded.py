"""Categories that are never expanded, against the dense matrix that pandas makes of them."""

import numpy as np
import pandas as pd
import pytest

from solvers.linalg.coded import CodedMatrix, Indicated
from solvers.rows.source import Block
from solvers.summary.moments import block_moments


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("share_of_one_level", [0.0, 0.998])
def test_moments_are_those_of_the_expanded_matrix(weighted, share_of_one_level):
    rng, rows = np.random.default_rng(0), 3000
    a, b = rng.integers(5, size=rows), rng.integers(4, size=rows)
    b[rng.random(rows) < share_of_one_level] = 1
    x, far, y = rng.normal(size=rows), 1e9 + rng.normal(size=rows), rng.normal(size=rows)
    weights = rng.uniform(0.1, 3, rows) if weighted else None
    of_a, of_b = (pd.get_dummies(pd.Categorical(v, range(5))).to_numpy(float) for v in (a, b))
    X = np.column_stack([of_a[:, :4], x, of_b[:, :3], of_a[:, :4] * x[:, None], far])
    strips = [Indicated(slice(0, 4), a), Indicated(slice(5, 8), b), Indicated(slice(8, 12), a, x)]
    coded = CodedMatrix(X.shape, np.array([x, far]), np.array([4, 12]), strips)

    moments = block_moments(Block(coded, y, weights))

    np.testing.assert_array_equal(coded.tocsr().toarray(), X)
    columns = np.column_stack([X[:, :-1], far - 1e9, y])
    expected = np.cov(columns.T, aweights=weights, ddof=0) * moments.centre.weight
    np.testing.assert_allclose(np.triu(moments.scatter), np.triu(expected), atol=1e-10)


def test_a_level_that_nearly_every_row_has_is_counted_exactly():
    rows, others = 100_003, 1000
    codes = (np.arange(rows) % 100 == 1).astype(np.intp)
    codes[-3:] = 0
    strips = [Indicated(slice(0, 1), codes)]
    coded = CodedMatrix((rows, 1), np.empty((0, rows)), np.empty(0, np.intp), strips)

    moments = block_moments(Block(coded, np.zeros(rows)))

    assert moments.scatter[0, 0] == pytest.approx(others * (rows - others) / rows, rel=1e-15, abs=0)
