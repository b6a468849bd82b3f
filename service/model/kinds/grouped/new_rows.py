"""Which groups a table's rows belong to, and when each group's rows were made."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress, count

import numpy as np

from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset, KeyCoder
from service.design.rows.keys import check_group_count, codes_in, in_key_order, key_parts, keys_of
from service.runtime.errors import ConflictError, quote
from solvers.linalg.arrays import Floats, Indices


def numbered(dataset: Dataset, others: Iterable[str]) -> tuple[list[str], KeyCoder]:
    """The rows' keys and the others, in order; and what gives each row its key's index."""
    positions, known = dataset.schema.positions("group_by"), set(others)
    if len(positions) == 1 and not known:
        index = dataset.key_index(positions[0])
        return index.labels, index
    found = dataset.reduce_chunks(partial(_keys_in, positions), _united, (1, 1 << 17))
    keys = in_key_order(_united(found, known))
    return keys, partial(_codes, positions, dict(zip(keys, count())))


def _keys_in(positions: Sequence[int], _: int, chunk: Chunk) -> set[str]:
    keys, rows = keys_of(chunk, positions)
    return set(compress(keys, np.bincount(rows).tolist()))


def _united(keys: set[str], more: set[str]) -> set[str]:
    keys |= more
    check_group_count(len(keys))
    return keys


def _codes(positions: Sequence[int], numbering: dict[str, int], chunk: Chunk) -> Indices:
    keys, rows = keys_of(chunk, positions)
    return codes_in(numbering, keys, -1).take(rows)


def newest_times(
    rows: Dataset, keys: list[str], coder: KeyCoder, old_codes: Indices, old_times: Floats
) -> Floats:
    """For each key. Refuses a row that is older than its own group's newest so far."""
    (position,) = rows.schema.positions("time_column")
    task = partial(_time_limits, coder, position, len(keys))
    limits = rows.reduce_chunks(task, lambda a, b: np.maximum(a, b), (1 << 18, 1 << 19))
    newest, oldest = limits[0], -limits[1]
    if len(late := old_codes[oldest[old_codes] < old_times]):
        key = key_parts(keys[late[0]], len(rows.schema.positions("group_by")))
        raise ConflictError(
            "out_of_order",
            f"Some rows of the group {quote(', '.join(key))} have an earlier "
            f"{quote(rows.schema.columns[position])} than its newest row, and half_life cannot "
            "fade them in among the old ones. Leave them out, use from_version, or fit afresh on "
            "all the rows.",
        )
    newest[old_codes] = np.maximum(newest[old_codes], old_times)
    return np.asarray(newest)


def _time_limits(coder: KeyCoder, position: int, groups: int, _: int, chunk: Chunk) -> Floats:
    """Each group's greatest time, above its greatest negated time."""
    limits, codes = np.full((2, groups), -np.inf), coder(chunk)
    np.maximum.at(limits[0], codes, chunk.values[:, position])
    np.maximum.at(limits[1], codes, -chunk.values[:, position])
    return limits
