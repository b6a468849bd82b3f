"""Absorbed effects beside rows so heavy that the others vanish from every weighted sum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from solvers.absorbing.in_memory import fit_panel
from solvers.errors import NotConvergedError


def errors_of_fitted_values(rng, factors, weights):
    """Each row has a twin with the opposite noise, so the effects take none of it."""
    noise = rng.normal(size=(len(weights), 2))
    noise, weights = np.vstack([noise, -noise]), np.tile(weights, 2)
    factors = [np.tile(each, 2) for each in factors]
    rows = noise + sum(rng.normal(size=(each.max() + 1, 2))[each] for each in factors)
    x, y = noise.T
    residuals = y - x * ((weights * x) @ y) / ((weights * x) @ x)
    fit = fit_panel(rows[:, :1], rows[:, 1], absorb=factors, weights=weights)
    pairs = zip(fit.effects, fit.levels, factors, strict=True)
    effects = sum(table[np.searchsorted(known, codes)] for table, known, codes in pairs)
    return rows[:, 1] - fit.intercept - rows[:, 0] * fit.coefficients[0] - effects - residuals


def random_factors(rng, sizes):
    return [rng.integers(size, size=1000) for size in sizes]


@pytest.mark.parametrize("seed", range(3))
def test_one_heavy_row_does_not_hide_the_effects_of_the_others(seed):
    rng = np.random.default_rng(seed)
    weights = np.append(1e34, np.ones(999))
    errors = errors_of_fitted_values(rng, random_factors(rng, (100, 20)), weights)
    assert_allclose(errors, 0, atol=1e-6)


@pytest.mark.parametrize("sizes", [(100, 20), (100, 20, 8)])
def test_several_heavy_rows_give_right_effects_or_a_refusal(sizes):
    refused = set()
    for power in range(6, 42, 2):
        rng = np.random.default_rng(power)
        weights = np.append(np.full(4, 10.0**power), np.ones(996))
        try:
            errors = errors_of_fitted_values(rng, random_factors(rng, sizes), weights)
        except NotConvergedError:
            refused.add(power)
        else:
            assert_allclose(errors, 0, atol=1e-6, err_msg=f"1e{power}")
    assert not refused & {6, 8, 10}


def test_kernel_weights_on_a_well_linked_panel_are_fitted():
    rng = np.random.default_rng(0)
    units, periods = np.divmod(np.arange(1000), 25)
    errors = errors_of_fitted_values(rng, [units, periods], np.exp(-((periods - 12.0) ** 2)))
    assert_allclose(errors, 0, atol=1e-6)
