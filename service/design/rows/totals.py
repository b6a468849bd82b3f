"""Noticing a row of totals by its numbers, whatever its label."""

from threading import Lock
from typing import Any

import numpy as np

from service.design.rows.chunks import Chunk, all_finite
from service.tables.formats.header import totals_row
from solvers.linalg.arrays import Floats

_FEWEST_ROWS = 5
# With no numeric feature the target is the only evidence, so chance must be less likely.
_FEWEST_ROWS_BY_TARGET = 20
_ROUNDING = 1e-4


class TotalsCheck:
    """Sees rows before any is dropped, since a spreadsheet's sums include those with gaps."""

    def __init__(self) -> None:
        self._rows = 0
        # These hold the features and then the target. Categories are not among the numbers.
        self._sums: Any = 0.0
        self._numbers: list[int] = []
        # The first and last rows that have a target, by the count of rows before their chunks.
        self._ends: dict[int, tuple[Floats, Floats]] = {}
        self._lock = Lock()

    @np.errstate(all="ignore")
    def see(self, before: int, chunk: Chunk) -> None:
        """In any order, and from any thread."""
        values, target = chunk.values, chunk.y
        labelled = np.flatnonzero(target == target)
        sums = np.ones(len(chunk)) @ values
        sums = sums if all_finite(sums) else np.nansum(values, axis=0)
        self._numbers = [j for j in range(values.shape[1] + 1) if j not in chunk.levels]
        with self._lock:
            self._sums = self._sums + np.append(sums, target[labelled].sum())
            self._rows += len(labelled)
            if len(labelled):
                first, last = (np.append(values[i], target[i]) for i in (labelled[0], labelled[-1]))
                ends = self._ends | {before: (first, last)}
                self._ends = {place: ends[place] for place in (min(ends), max(ends))}

    def check(self) -> None:
        """Refuse an end row whose target, and most of whose numbers, add up the other rows."""
        if not self._ends:
            return
        first, last = self._ends[min(self._ends)][0], self._ends[max(self._ends)][1]
        for end, row in (("first", first), ("last", last)):
            with np.errstate(all="ignore"):
                adds_up = np.abs(self._sums - 2 * row) < _ROUNDING * np.abs(row)
            *features, target = adds_up[self._numbers].tolist()
            enough = self._rows >= (_FEWEST_ROWS if features else _FEWEST_ROWS_BY_TARGET)
            if enough and target and 2 * sum(features) >= len(features):
                raise totals_row(end, "its numbers are the sums of the other rows")
