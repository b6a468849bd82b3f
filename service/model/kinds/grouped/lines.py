"""The coefficients of one layer in memory, which every cached version with that layer shares."""

import sys
import threading
from itertools import count
from weakref import WeakValueDictionary

import numpy as np

from service.model.kinds.grouped.table import keys_in, records_in, tie_width
from service.model.layers import Layer
from service.model.whole_codes import WholeCodes
from solvers.groups import GroupRelations
from solvers.linalg.threads import reserve

# A key's entry in a dict, and its number.
_ENTRY_BYTES = 70

# By digest, which stands for the contents.
_loaded: WeakValueDictionary[str, "Lines"] = WeakValueDictionary()
_loading: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_lock = threading.Lock()


class Lines:
    def __init__(self, layer: Layer, terms: int, centres: int) -> None:
        reserve.get()(layer.groups * (24 * terms + 2 * _ENTRY_BYTES), "Loading this model")
        self.rows: dict[str, int] = {}
        table = np.empty((layer.groups, terms + 1 + centres))
        # Each group's index among the relations. Most have the first, which no row breaks.
        self.tie = np.zeros(layer.groups, np.intp)
        ties, self.nbytes = [bytes(8 * tie_width(terms))], 0
        for pages in layer.stretches():
            keys, start = keys_in(layer.pages.read("keys", pages)), len(self.rows)
            self.rows.update(zip(keys, count(start)))
            lines = layer.pages.read("lines", pages)
            table[start : len(self.rows)] = records_in(lines, table.shape[1])
            ties += layer.pages.read("ties", pages)
            self.nbytes += sum(map(sys.getsizeof, keys)) + _ENTRY_BYTES * len(keys)
        self.theta, self.shifts = map(np.ascontiguousarray, np.hsplit(table, [terms + 1]))
        records = records_in(ties, tie_width(terms))
        self.tie[records[1:, 0].astype(np.intp)] = np.arange(1, len(records))
        self.relations = GroupRelations(records[:, 1:]) if len(records) > 1 else None
        self.wholes = WholeCodes(self.rows)
        self.nbytes += table.nbytes + self.tie.nbytes + records.nbytes + self.wholes.nbytes

    @staticmethod
    def of(layer: Layer, terms: int, centres: int) -> "Lines":
        """Of requests that want the same layer at once, one loads it."""
        with _lock:
            turn = _loading.setdefault(layer.digest, threading.Lock())
        with turn:
            if (lines := _loaded.get(layer.digest)) is None:
                lines = _loaded[layer.digest] = Lines(layer, terms, centres)
        return lines
