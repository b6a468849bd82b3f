"""The codes of levels and keys that a request sends as an array of numbers."""

import re
from collections.abc import Collection
from functools import cached_property

import numpy as np

from solvers.linalg.arrays import Floats, Indices, Mask

# The spelling that the readers give a whole number, with few enough digits for a float.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")
# Numbers that lie this close together each have their place in the table, and need no search.
_PLACES_PER_LABEL, _FREE_PLACES = 4, 64


class WholeCodes:
    """Knows only the labels that are whole numbers as they stand: 7, but not 007 or 7.5."""

    def __init__(self, labels: Collection[str]) -> None:
        """A label's code is its place among them."""
        self._labels = labels
        # At most, once it has been used.
        self.nbytes = 16 * (_PLACES_PER_LABEL * len(labels) + _FREE_PLACES)

    @cached_property
    def table(self) -> tuple[Floats, Indices, Floats | None]:
        """Numbers, their codes, and the first number if the others' places follow from it."""
        # A loop in Python lets other threads run, where `map` would hold the GIL throughout.
        read = (float(label) if _WHOLE.fullmatch(label) else np.nan for label in self._labels)
        numbers = np.fromiter(read, np.float64, len(self._labels))
        if not len(codes := np.flatnonzero(~np.isnan(numbers))):
            return np.array([np.nan]), np.zeros(1, np.intp), None
        numbers = numbers[codes]
        low = np.array(numbers.min())
        places = (numbers - low).astype(np.intp)
        if (size := places.max() + 1) > _PLACES_PER_LABEL * len(numbers) + _FREE_PLACES:
            order = numbers.argsort()
            return numbers[order], codes[order], None
        spread, spread_codes = np.full(size, np.nan), np.zeros(size, np.intp)
        spread[places], spread_codes[places] = numbers, codes
        return spread, spread_codes, low

    def find(self, column: Floats) -> tuple[Indices, Mask]:
        """Each row's code, and whether it has one. The caller tells NumPy not to warn."""
        numbers, codes, low = self.table
        places = numbers.searchsorted(column) if low is None else (column - low).astype(np.intp)
        return codes.take(places, mode="clip"), numbers.take(places, mode="clip") == column
