"""Putting rows in time order, however many there are."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from service.design.rows.chunks import Chunk, concatenate, regroup
from service.design.rows.dataset import Dataset, Part
from service.design.rows.kept import KeptChunks
from service.runtime.workspace import Workspace
from solvers.linalg.arrays import Floats, Indices
from solvers.linalg.threads import spans

# So many cells are sorted at once, in about four copies.
_RUN_CELLS = 1 << 22
_CHUNK_CELLS = 1 << 19
# The times, twice while they are joined; their order; and each row's run.
_BYTES_PER_ROW = 32


def times_of(dataset: Dataset) -> Floats:
    (position,) = dataset.schema.positions("time_column")
    dataset.workspace.reserve_at_least(_BYTES_PER_ROW * dataset.count, "time_column")
    return dataset.gathered(lambda chunk: chunk.values[:, position].copy())


def in_time_order(dataset: Dataset) -> Dataset:
    """Oldest first. Rows with the same time keep their order."""
    positions = dataset.schema.positions("time_column")
    if not positions or ((times := times_of(dataset))[1:] >= times[:-1]).all():
        return dataset
    width = len(dataset.schema.columns) + 2
    run_rows, ordered = max(1, _RUN_CELLS // width), KeptChunks(dataset.workspace)
    with closing(dataset.workspace.apart()) as scratch:
        scratch.reserve(32 * width * min(run_rows, len(times)), "Sorting by time_column")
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
    run_of = np.empty(len(times), np.intp)
    run_of[times.argsort(kind="stable")] = np.arange(len(times)) // run_rows
    pieces, start = KeptChunks(workspace), 0
    places: list[list[int]] = [[] for _ in spans(len(times), run_rows)]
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
    taken = chunk.take(rows)
    taken.levels = {}
    for position, labels in chunk.levels.items():
        column = taken.values[:, position]
        present = ~np.isnan(column)
        used, column[present] = np.unique(column[present], return_inverse=True)
        taken.levels[position] = [labels[code] for code in used.astype(np.intp).tolist()]
    return taken
