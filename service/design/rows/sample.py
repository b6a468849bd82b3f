"""The few training rows that a model keeps for its plots, if it is asked to."""

import numpy as np

from service.design.rows.chunks import Chunk, concatenate
from solvers.linalg.arrays import densify

SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 12_000
_FEWEST_SAMPLE_ROWS = 30
_MAX_SAMPLE_FEATURES = 2000
_SMALLEST_APPENDED = 100
# NumPy's limit for drawing without replacement.
_MAX_EXACT_DRAW = 10**9


def sample_size(features: int) -> int:
    if features > _MAX_SAMPLE_FEATURES:
        return 0
    return min(SAMPLE_ROWS, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // (features + 1)))


def merge_samples(parts: list[tuple[Chunk, int]], size: int) -> Chunk:
    """An even sample from two, each given with the number of rows that it stands for."""
    (first, first_rows), (second, second_rows) = parts
    total = first_rows + second_rows
    if len(first) + len(second) <= size:
        return _joined(first, second)
    rng = np.random.default_rng(total)
    if total < _MAX_EXACT_DRAW:
        drawn = rng.hypergeometric(second_rows, first_rows, size)
    else:
        drawn = rng.binomial(size, second_rows / total)
    count = min(max(drawn, size - len(first)), len(second))
    if count == 0 and len(first) == size:
        return first
    both = _joined(first, second.take(rng.choice(len(second), count, replace=False)))
    # Rows that stay keep their places, so that the store need only write those that changed.
    order = np.arange(len(both))
    leaving = rng.choice(len(first), len(both) - size, replace=False)
    order[leaving[leaving < size]] = np.setdiff1d(order[size:], leaving)
    return both.take(order[:size])


def _joined(*chunks: Chunk) -> Chunk:
    return concatenate([Chunk(densify(c.values), c.levels, c.target) for c in chunks])


def appended_sample(kept: Chunk, kept_rows: int, new: Chunk, new_rows: int) -> Chunk:
    """No larger than its parts, so that a version's size does not grow with its age."""
    wanted = max(len(kept), len(new), _SMALLEST_APPENDED)
    limit = sample_size(kept.values.shape[1])
    return merge_samples([(kept, kept_rows), (new, new_rows)], min(wanted, limit))
