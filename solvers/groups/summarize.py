"""Reducing rows to a summary for each group: by Cholesky where that is safe, and QR elsewhere."""

from dataclasses import replace
from functools import partial

import numpy as np

from solvers.groups import stacks
from solvers.groups.batches import WAITING_CELLS, Batch, map_batches, reduce_groups
from solvers.groups.summaries import GroupSummaries, table_of
from solvers.linalg.arrays import Floats, Mask
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import thread_count
from solvers.rows.fading import Fading
from solvers.rows.source import Block, Rows
from solvers.summary.moments import Centre
from solvers.summary.summarize import SMALLEST_SQUARE, check_range

# A Gram matrix loses epsilon times the ratio of a column's squares to the part that is its own.
_TERM_INFLATION, _TARGET_INFLATION = 1e4, 1e5


def summarize_groups(rows: Rows, fading: Fading | None = None) -> GroupSummaries:
    """The groups are those of each block's first key. `fading` counts each group's own rows."""
    summaries = reduce_groups(rows, partial(_summarize_block, fading), GroupSummaries.merge)
    _check_range(rows, summaries)
    return summaries


def peak_bytes(groups: int, terms: int, rows: int, faded: bool = False) -> int:
    """For summarising so many rows, and then solving, with or without shrinking."""
    columns = terms + 4
    tables = groups * columns**2 * (1 + faded)
    waiting = min(rows * columns, max(2 * WAITING_CELLS, 2 * groups * columns**2))
    threads = 12 * thread_count() * min(max(stacks.STACK_CELLS, columns**2), rows * columns**2)
    return 8 * (4 * tables + 4 * waiting + threads)


def _summarize_block(fading: Fading | None, block: Block) -> GroupSummaries:
    terms = block.X.shape[1]
    if fading is None:
        codes, table = map_batches(partial(_summarize_batch, None), block)
        return GroupSummaries(codes, terms, table)
    both = fading, fading.squared
    codes, table = map_batches(lambda b: np.hstack([_summarize_batch(by, b) for by in both]), block)
    own, twin = (
        GroupSummaries(codes, terms, *each) for each in zip(np.hsplit(table, 2), both, strict=True)
    )
    return replace(own, squared=twin)


@np.errstate(all="ignore")
def _summarize_batch(fading: Fading | None, batch: Batch) -> Floats:
    count, height, terms = batch.X.shape
    given, plain = batch.given_weights, fading is None and batch.given_weights is None
    weights = None if plain else batch.weights(fading)
    # Starting from a real row makes constant columns exactly zero, and unweighted padding too.
    lead = np.arange(count), 0 if weights is None else weights.argmax(axis=1)
    start = np.column_stack([batch.X[lead], batch.y[lead]])
    columns = np.empty((count, terms + 1, height))
    np.subtract(batch.X.mT, start[:, :-1, None], out=columns[:, :-1])
    np.subtract(batch.y, start[:, -1:], out=columns[:, -1])
    if weights is None:
        weight, sums = batch.sizes.astype(float), np.einsum("gij->gi", columns)
    else:
        weight, sums = weights.sum(axis=1), stacks.applied(columns, weights)
    offset = sums / weight[:, None]
    if height > terms + 1:
        scaled = columns if weights is None else columns * np.sqrt(weights)[:, None]
        factor, unsafe = _by_gram(scaled, sums, offset)
    else:
        factor, unsafe = stacks.zeros(count, terms + 1, terms + 1), batch.sizes > 1
    missed = np.zeros_like(offset)
    if unsafe.any():
        weights = batch.weights(None) if weights is None else weights
        centred = columns[unsafe] - offset[unsafe, :, None]
        factor[unsafe], missed[unsafe] = _by_qr(centred, weights[unsafe])
    logs = (
        0.0
        if given is None
        else np.log(given, out=np.zeros_like(given), where=batch.real).sum(axis=1)
    )
    faded = batch.sizes if fading is None else batch.shares(fading).sum(axis=1)
    return table_of([batch.sizes, logs, faded, weight], Pair.sum(start, offset) + missed, factor)


def _by_gram(columns: Floats, sums: Floats, offset: Floats) -> tuple[Floats, Mask]:
    """The factors, and which of them have lost too many digits."""
    grams = stacks.copied(columns @ columns.mT)
    lengths = np.sqrt(stacks.diagonals(grams))
    grams -= np.asfortranarray(sums)[:, :, None] * np.asfortranarray(offset)[:, None]
    factor = stacks.cholesky(grams)
    inflation = stacks.squares(stacks.inverses(factor) * lengths[:, :, None])
    limits = np.append(np.full(len(lengths.T) - 1, _TERM_INFLATION), _TARGET_INFLATION)
    safe = (stacks.diagonals(factor) > SMALLEST_SQUARE**0.5) & (inflation < limits)
    return factor, ~(safe | (lengths == 0)).all(axis=1)


def _by_qr(columns: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The factors of nearly centred columns, and what was left of their means."""
    missed = stacks.applied(columns, weights) / weights.sum(axis=1, keepdims=True)
    columns -= missed[:, :, None]
    columns *= np.sqrt(weights)[:, None]
    rows = columns.mT
    return stacks.triangles(stacks.copied(rows) if rows.shape[1] < 32 else rows), missed


@np.errstate(all="ignore")
def _check_range(rows: Rows, summaries: GroupSummaries) -> None:
    """As for one fit of all the rows. Squares about zero bound those about the mean."""
    factor, mean, weight = summaries.factor, summaries.mean.high, summaries.weight
    squares = np.einsum("gij,gij->j", factor, factor) + weight @ np.square(mean)
    centre = Centre(rows.count, float(weight.sum()), 0.0, Pair.of(np.zeros_like(squares)))
    check_range(rows, centre, squares)
