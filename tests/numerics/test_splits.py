"""Folds and hold-outs, against scikit-learn's splitters."""

import numpy as np
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

from solvers.rows.splits import Folds, Holdout, TooFewUnitsError, Units


@pytest.mark.parametrize(("rows", "count"), [(4, 3), (23, 5), (100, 4), (1001, 100)])
@pytest.mark.parametrize("forward", [False, True])
def test_folds_in_order_are_scikit_learns(rows, count, forward):
    folds = Folds(rows, count, None, forward)
    expected = (TimeSeriesSplit if forward else KFold)(count).split(np.zeros(rows))
    for fold, (training, test) in zip(folds.scored, expected, strict=True):
        assert np.flatnonzero(folds.mask(folds.training(fold), 0, rows)).tolist() == list(training)
        assert np.flatnonzero(folds.mask([fold], 0, rows)).tolist() == list(test)


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_no_part_is_empty_and_no_unit_is_cut(seed):
    rng = np.random.default_rng(5)
    for _ in range(100):
        count = int(rng.integers(2, 7))
        sizes = rng.geometric(rng.choice([0.05, 0.5], count + rng.integers(5)))
        codes = rng.permutation(len(sizes)).repeat(sizes)
        codes = codes if seed is None else rng.permutation(codes)
        rows, units = len(codes), Units([codes])
        labels = Folds(rows, count, seed).keeping(units).labels(0, rows)
        held = Holdout(rows, int(rng.integers(1, rows)), seed).keeping(units)
        mask = held.mask(0, rows)
        assert set(labels) == set(range(count))
        assert 0 < mask.sum() == held.size < rows
        assert len(set(zip(codes, labels, mask, strict=True))) == len(sizes)


def test_two_keys_are_both_kept_whole():
    firms, days = np.arange(12) // 2, (np.arange(12) // 4) * 3 + np.tile([0, 1, 1, 2], 3)
    for seed in (None, 3):
        labels = Folds(12, 3, seed).keeping(Units([firms, days])).labels(0, 12)
        assert sorted(labels.reshape(3, 4).tolist()) == [[0] * 4, [1] * 4, [2] * 4]
        with pytest.raises(TooFewUnitsError):
            Folds(12, 4, seed).keeping(Units([firms, days]))


@pytest.mark.parametrize("count", [7, 16_384, 40_001])
@pytest.mark.parametrize("seed", [0, 5])
def test_a_seed_always_draws_the_same_rows(count, seed):
    """Callers record a seed to repeat a split, so this rule may not change."""
    size, labels, held = count // 3, [], []
    for segment, first in enumerate(range(0, count, 16_384)):
        rows = np.arange(first, min(first + 16_384, count))
        share = (rows[-1] + 1) * size // count - first * size // count
        for found, values in ((labels, rows % 5), (held, rows - first < share)):
            found.extend(np.random.default_rng([seed, segment]).permutation(values))

    assert Folds(count, 5, seed).labels(3, count).tolist() == labels[3:]
    assert Holdout(count, size, seed).mask(0, count).tolist() == held
