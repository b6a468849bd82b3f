"""The groups that one request has solved, kept because its later rows will mostly need them too."""

import threading
from collections.abc import Callable

import numpy as np

from solvers.groups import GroupFits
from solvers.linalg.arrays import Indices


class KeptFits:
    """Threads share it. It keeps no more groups once `try_hold` refuses their bytes."""

    def __init__(self, groups: int, try_hold: Callable[[int], bool]) -> None:
        self._groups, self._try_hold, self._lock = groups, try_hold, threading.Lock()
        # By the groups' codes, which start from 1: one more than the place in `_fits`, or 0.
        self._places = np.zeros(groups + 1, np.int32)
        # Only the first `_count` are in use, and those never change.
        self._fits: GroupFits | None = None
        self._count = 0

    def find(self, codes: Indices) -> tuple[GroupFits | None, Indices]:
        """Each group's place among the fits, or -1."""
        with self._lock:
            return self._fits, self._places[codes].astype(np.intp) - 1

    def add(self, codes: Indices, fits: GroupFits) -> None:
        with self._lock:
            new = np.flatnonzero(self._places[codes] == 0)
            end = self._count + len(new)
            if self._fits is None:
                self._fits = fits
            elif self._make_room(self._fits, end):
                for name, kept in vars(self._fits).items():
                    kept[self._count : end] = getattr(fits, name)[new]
            else:
                return
            self._places[codes[new]], self._count = np.arange(self._count, end) + 1, end

    def _make_room(self, fits: GroupFits, needed: int) -> bool:
        if needed <= len(fits):
            return True
        room, arrays = min(2 * needed, self._groups), vars(fits)
        if not self._try_hold((room - len(fits)) * sum(a[:1].nbytes for a in arrays.values())):
            return False
        larger = {name: np.empty((room, *a.shape[1:]), a.dtype) for name, a in arrays.items()}
        for name, array in arrays.items():
            larger[name][: self._count] = array[: self._count]
        self._fits = GroupFits(**larger)
        return True
