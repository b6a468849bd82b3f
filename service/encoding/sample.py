"""The few training rows that a model keeps for its plots, if it is asked to."""

import numpy as np

from service.encoding.chunks import Chunk, concatenate
from solvers.arrays import densify

SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 12_000
_FEWEST_SAMPLE_ROWS = 30
_MAX_SAMPLE_FEATURES = 2000
_SMALLEST_APPENDED = 100


def sample_size(features: int) -> int:
    if features > _MAX_SAMPLE_FEATURES:
        return 0
    return min(SAMPLE_ROWS, max(_FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS // (features + 1)))


def merge_samples(parts: list[tuple[Chunk, int]], size: int) -> Chunk:
    """An even sample from two, each given with the number of rows that it stands for."""
    (first, first_rows), (second, second_rows) = parts
    total = first_rows + second_rows
    if len(first) + len(second) > size:
        rng = np.random.default_rng(total)
        count = min(max(rng.binomial(size, second_rows / total), size - len(first)), len(second))
        if count == 0 and len(first) == size:
            return first
        first = first.take(rng.choice(len(first), size - count, replace=False))
        second = second.take(rng.choice(len(second), count, replace=False))
    return concatenate([Chunk(densify(c.values), c.levels, c.target) for c in (first, second)])


def appended_sample(kept: Chunk, kept_rows: int, new: Chunk, new_rows: int) -> Chunk:
    """No larger than its parts, so that a version's size does not grow with its age."""
    wanted = max(len(kept), len(new), _SMALLEST_APPENDED)
    limit = sample_size(kept.values.shape[1])
    return merge_samples([(kept, kept_rows), (new, new_rows)], min(wanted, limit))
