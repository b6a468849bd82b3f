"""Reducing rows to a summary for each group: by Cholesky where that is safe, and QR elsewhere."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from solvers.groups import stacks
from solvers.groups.batches import Batch, SortedBlock
from solvers.groups.passes import OTHER_CELLS, WAITING_CELLS, reduce_groups
from solvers.groups.summaries import GroupSummaries, table_of
from solvers.linalg.arrays import Floats, Indices, Mask
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import thread_count
from solvers.rows.fading import Fading
from solvers.rows.source import Block, Rows
from solvers.summary.moments import Centre
from solvers.summary.summarize import SMALLEST_SQUARE, check_range

# A Gram matrix loses epsilon times the ratio of a column's squares to the part that is its own.
_TERM_INFLATION, _TARGET_INFLATION = 1e4, 1e5
_FEW_ROWS = 32


def summarize_groups(rows: Rows, fading: Fading | None = None) -> GroupSummaries:
    """The groups are those of each block's first key. `fading` counts each group's own rows."""
    summaries = reduce_groups(rows, partial(_summarize_block, fading), GroupSummaries.merge)
    _check_range(rows, summaries)
    return summaries


def peak_bytes(groups: int, terms: int, rows: int, faded: bool = False) -> int:
    """For summarising so many rows, and then solving, with or without shrinking."""
    columns = terms + OTHER_CELLS
    tables = groups * columns**2 * (1 + faded)
    waiting = min(rows * columns, max(WAITING_CELLS, 2 * groups * columns**2))
    threads = 12 * thread_count() * min(max(stacks.STACK_CELLS, columns**2), rows * columns**2)
    return 8 * (4 * tables + 3 * waiting + threads)


def _summarize_block(fading: Fading | None, block: Block) -> GroupSummaries:
    rows, terms = SortedBlock(block), block.X.shape[1]

    def under(by: Fading | None) -> GroupSummaries:
        return GroupSummaries(rows.codes, terms, rows.map(partial(_summarize, rows, by)), by)

    return under(None) if fading is None else replace(under(fading), squared=under(fading.squared))


@np.errstate(all="ignore")
def _summarize(rows: SortedBlock, fading: Fading | None, members: Indices) -> Floats:
    def each(
        task: Callable[[Fading | None, Batch], tuple[Floats, ...]], chosen: Indices
    ) -> list[Floats]:
        parts = (task(fading, batch) for batch in rows.batches(chosen))
        return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]

    totals, start, offset, grams = each(_moments, members)
    factor, unsafe = _cholesky(stacks.copied(grams), np.asfortranarray(offset), totals[:, -1])
    mean = Pair.sum(start, offset)
    if unsafe.any():
        mean.high[unsafe], mean.low[unsafe], factor[unsafe] = each(_by_qr, members[unsafe])
    return table_of(list(totals.T), mean, factor)


def _shifted(batch: Batch, weights: Floats | None) -> tuple[Floats, Floats]:
    """Each group's heaviest row, and the columns of [X y] less that row.

    Starting from a real row makes constant columns exactly zero, and unweighted padding too.
    """
    count, height, terms = batch.X.shape
    lead = np.arange(count), 0 if weights is None else weights.argmax(axis=1)
    start = np.column_stack([batch.X[lead], batch.y[lead]])
    columns = np.empty((count, terms + 1, height))
    np.subtract(batch.X.mT, start[:, :-1, None], out=columns[:, :-1])
    np.subtract(batch.y, start[:, -1:], out=columns[:, -1])
    return start, columns


def _moments(fading: Fading | None, batch: Batch) -> tuple[Floats, ...]:
    """The totals, a starting row, the mean from there, and the Gram matrix about that row."""
    totals, given = batch.sizes[:, None] * np.array([1.0, 0, 1, 1]), batch.given_weights
    weights = None if fading is None and given is None else batch.weights(fading)
    start, columns = _shifted(batch, weights)
    if weights is None:
        sums = np.einsum("gij->gi", columns)
    else:
        totals[:, 1] = 0.0 if given is None else (np.log(given) * batch.real).sum(axis=1)
        totals[:, 2], totals[:, 3] = batch.shares(fading).sum(axis=1), weights.sum(axis=1)
        sums = stacks.applied(columns, weights)
        columns *= np.sqrt(weights)[:, None]
    return totals, start, sums / totals[:, -1:], columns @ columns.mT


def _cholesky(grams: Floats, offset: Floats, weight: Floats) -> tuple[Floats, Mask]:
    """The factors about the means, and which of them have lost too many digits."""
    lengths = np.sqrt(stacks.diagonals(grams))
    grams -= (offset * weight[:, None])[:, :, None] * offset[:, None]
    factor = stacks.cholesky(grams)
    inflation = stacks.squares(stacks.inverses(factor) * lengths[:, :, None])
    limits = np.append(np.full(len(lengths.T) - 1, _TERM_INFLATION), _TARGET_INFLATION)
    safe = (stacks.diagonals(factor) > SMALLEST_SQUARE**0.5) & (inflation < limits)
    return factor, ~(safe | (lengths == 0)).all(axis=1) | ~np.isfinite(lengths).all(axis=1)


def _by_qr(fading: Fading | None, batch: Batch) -> tuple[Floats, ...]:
    """The two parts of the mean, and the factor."""
    weights = batch.weights(fading)
    start, columns = _shifted(batch, weights)
    rows = stacks.copied(columns.mT) if columns.shape[2] < _FEW_ROWS else columns.mT
    mean, shares = Pair.of(start), weights / weights.sum(axis=1, keepdims=True)
    for _ in range(2):  # The second finds what rounding left of the mean.
        offset = stacks.applied(rows.mT, shares)
        rows -= offset[:, None]
        mean += offset
    rows *= np.sqrt(weights)[:, :, None]
    return mean.high, mean.low, stacks.triangles(rows)


@np.errstate(all="ignore")
def _check_range(rows: Rows, summaries: GroupSummaries) -> None:
    """As for one fit of all the rows. Squares about zero bound those about the mean."""
    factor, mean, weight = summaries.factor, summaries.mean.high, summaries.weight
    squares = np.einsum("gij,gij->j", factor, factor) + weight @ np.square(mean)
    centre = Centre(rows.count, float(weight.sum()), 0.0, Pair.of(np.zeros_like(squares)))
    check_range(rows, centre, squares)
