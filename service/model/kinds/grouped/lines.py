"""The coefficients of one layer in memory, which every cached version with that layer shares."""

import sys
import threading
from itertools import count
from weakref import WeakValueDictionary

import numpy as np

from service.design.rows.keys import codes_in
from service.model.kinds.grouped.table import keys_in, line_width, records_in
from service.model.layers import Layer
from solvers.groups import GroupRelations
from solvers.linalg.arrays import Indices
from solvers.linalg.threads import reserve, spans

_PAGES_AT_ONCE = 256
# A key's entry in a dict, and its number.
_ENTRY_BYTES = 70

# By digest, which stands for the contents.
_loaded: WeakValueDictionary[str, "Lines"] = WeakValueDictionary()
_loading: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_lock = threading.Lock()


class Lines:
    def __init__(self, layer: Layer, terms: int) -> None:
        reserve.get()(
            layer.groups * (8 * line_width(terms) + 2 * _ENTRY_BYTES), "Loading this model"
        )
        self.rows: dict[str, int] = {}
        self.theta = np.empty((layer.groups, terms + 1))
        # Each group's index among the relations. Most have the first, which no row breaks.
        self.tie = np.zeros(layer.groups, np.intp)
        ties, pages, self.nbytes = [np.zeros((1, 2 * terms + 1))], layer.positions("keys"), 0
        for span in spans(len(pages), _PAGES_AT_ONCE):
            keys, start = keys_in(layer.pages.read("keys", pages[span])), len(self.rows)
            lines = records_in(layer.pages.read("lines", pages[span]), line_width(terms))
            self.rows.update(zip(keys, count(start)))
            self.theta[start : len(self.rows)] = lines[:, : terms + 1]
            tied = np.flatnonzero(lines[:, terms + 1 :].any(axis=1))
            self.tie[start + tied] = sum(map(len, ties)) + np.arange(len(tied))
            ties.append(lines[tied, terms + 1 :])
            self.nbytes += sum(map(sys.getsizeof, keys)) + _ENTRY_BYTES * len(keys)
        records = np.concatenate(ties)
        self.relations = GroupRelations.from_records(records) if len(records) > 1 else None
        self.nbytes += self.theta.nbytes + self.tie.nbytes + records.nbytes

    @staticmethod
    def of(layer: Layer, terms: int) -> "Lines":
        """Of requests that want the same layer at once, one loads it."""
        with _lock:
            turn = _loading.setdefault(layer.digest, threading.Lock())
        with turn:
            if (lines := _loaded.get(layer.digest)) is None:
                lines = _loaded[layer.digest] = Lines(layer, terms)
        return lines

    def find(self, keys: list[str]) -> Indices:
        """Each key's row, or -1."""
        return codes_in(self.rows, keys, -1)
