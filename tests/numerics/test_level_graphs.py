"""The graph of an absorbed factor's levels, and conjugate gradients over it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from solvers.absorbing import levels
from solvers.absorbing.graph import band_order, connected_sets
from solvers.absorbing.in_memory import fit_panel


def table(rows, columns):
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)))


@pytest.mark.parametrize("seed", range(8))
def test_sets_that_one_link_joins_are_found(seed):
    rng = np.random.default_rng(seed)
    rows = np.arange(20_000) // 10
    columns = rows % 20 * 15 + rng.integers(15, size=len(rows))
    columns[rng.integers(len(rows), size=12)] = rng.integers(300, size=12)
    links = table(rows, columns)
    expected = connected_components(links.T @ links)[1]

    sets = connected_sets(links)

    assert_array_equal(sets[:, None] == sets, expected[:, None] == expected)
    assert_array_equal(np.unique(sets), np.unique(expected))


def test_a_shuffled_chain_is_a_band_and_a_random_graph_is_not():
    rng, rows = np.random.default_rng(0), np.arange(2997) // 3

    chain = table(rows, rng.permutation(1001)[rows + np.arange(2997) % 3])

    assert band_order(chain, 3)[2] == 3
    assert band_order(table(rows, rng.integers(300, size=2997)), 20) is None


@pytest.mark.parametrize("entries", [1, 10**6], ids=["together", "apart"])
def test_many_columns_of_any_size_settle_in_a_few_steps(monkeypatch, entries):
    limits = {
        "DENSE_LEVELS": 0,
        "_BAND_CELLS": 0,
        "_MOST_STEPS": 12,
        "_LEAST_PART_ENTRIES": entries,
    }
    for name, value in limits.items():
        monkeypatch.setattr(levels, name, value)
    rng = np.random.default_rng(0)
    # Two sets of levels that no row joins.
    factors = rng.integers(100, size=(2, 4000)) + np.arange(4000) % 2 * 100
    D = sparse.hstack([table(np.arange(4000), codes) for codes in factors]).toarray()
    X = rng.normal(size=(4000, 11)) + D @ rng.normal(size=(400, 11))
    y, units = X.sum(axis=1) + rng.normal(size=4000), 10.0 ** np.arange(-25, 30, 5)
    theta = np.linalg.lstsq(np.hstack([X, D]), y, rcond=1e-11)[0]

    fit = fit_panel(X * units, y, absorb=list(factors))

    assert_allclose(fit.coefficients * units, theta[:11], rtol=1e-12)
    effects = fit.intercept + sum(map(np.take, fit.effects, factors))
    assert_allclose(effects, D @ theta[11:], atol=1e-11)
