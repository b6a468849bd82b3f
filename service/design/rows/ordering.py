"""Putting rows in time order, however many there are."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from service.design.rows.chunks import Chunk, concatenate, regroup
from service.design.rows.dataset import Dataset, Part
from service.design.rows.kept import KeptChunks
from service.runtime.errors import UnusableError
from service.runtime.workspace import Workspace
from service.tables.cells.labels import labels_at
from solvers.linalg.arrays import Floats, Indices, is_sparse
from solvers.linalg.threads import spans

# So many cells are sorted at once, in about four copies, which take up to an eighth of the budget.
_RUN_CELLS, _BUDGET_PER_CELL = 1 << 22, 256
_CHUNK_CELLS = 1 << 19
# The times, their order, room to sort them, and each row's run.
_BYTES_PER_ROW = 24
_SORTING = "Sorting by time_column"


def times_of(dataset: Dataset) -> Floats:
    """Claim their memory first."""
    (position,) = dataset.schema.positions("time_column")
    return dataset.gathered(partial(_column, position))


def _column(position: int, chunk: Chunk) -> Floats:
    if is_sparse(chunk.values):
        detail = "X_sparse and time_column cannot be used together. Send the rows in time order."
        raise UnusableError("conflicting_option", detail)
    return np.array(chunk.values[:, position])


def in_time_order(dataset: Dataset) -> Dataset:
    """Oldest first. Rows with the same time keep their order."""
    if not (positions := dataset.schema.positions("time_column")):
        return dataset
    with closing(dataset.workspace.apart()) as scratch:
        scratch.reserve(_BYTES_PER_ROW * dataset.count, _SORTING)
        times = times_of(dataset)
        if (times[1:] >= times[:-1]).all():
            return dataset
        width, ordered = len(dataset.schema.columns) + 2, KeptChunks(dataset.workspace)
        run_cells = min(_RUN_CELLS, scratch.settings.memory_budget // _BUDGET_PER_CELL)
        run_rows = max(2, run_cells // width)
        scratch.reserve(32 * width * min(run_rows, len(times)), _SORTING)
        for run in _runs(dataset.chunks(), times, run_rows, scratch):
            order = run.values[:, positions[0]].argsort(kind="stable")
            for span in spans(len(run), max(1, _CHUNK_CELLS // width)):
                ordered.add(_taken(run, order[span]))
    return dataset.read_from(Part(lambda _: iter(ordered)))


def _runs(
    chunks: Iterable[Chunk], times: Floats, run_rows: int, workspace: Workspace
) -> Iterator[Chunk]:
    """The oldest `run_rows` rows in the order that they came, then the next oldest, and so on."""
    if len(times) <= run_rows:
        yield concatenate(list(chunks))
        return
    run_of, order = np.empty(len(times), np.int32), times.argsort(kind="stable")
    places: list[list[int]] = []
    for span in spans(len(times), run_rows):
        run_of[order[span]] = len(places)
        places.append([])
    pieces, start = KeptChunks(workspace), 0
    for chunk in regroup(chunks, run_rows // 2, run_rows):
        runs, start = run_of[start : start + len(chunk)], start + len(chunk)
        order = runs.argsort(kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(runs[order])) + 1):
            places[runs[members[0]]].append(len(pieces))
            pieces.add(_taken(chunk, members))
    for each in places:
        yield concatenate([pieces[index] for index in each])


def _taken(chunk: Chunk, rows: Indices) -> Chunk:
    """With only the levels that those rows have, or every piece would carry a million keys."""
    taken, levels = chunk.take(rows), {}
    for position, labels in chunk.levels.items():
        column = taken.values[:, position]
        present = ~np.isnan(column)
        used, column[present] = np.unique(column[present], return_inverse=True)
        levels[position] = labels_at(labels, used.astype(np.intp))
    return replace(taken, levels=levels)
