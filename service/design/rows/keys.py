"""Key columns: groups, absorbed levels and clusters, which may have a million values."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse, repeat
from typing import Any

import numpy as np

from service.design.rows.chunks import Chunk
from service.runtime.errors import TooLargeError
from service.runtime.settings import MIB
from service.tables.cells.labels import STRING_BYTES, ArrowLabels, labels_at, texts_of
from service.tables.cells.level_names import LevelIndex
from service.tables.table import Column
from solvers.linalg.arrays import Indices, Mask

MAX_GROUPS = 1_000_000

# Several columns make one key, with the first of these between their values.
_BETWEEN, _ESCAPE = "\0", "\1"
_LONGEST_WHOLE_NUMBER = 20
_FEW_KEYS = 1000
_LEAST_WAITING_BYTES = 4 * MIB
# A key's entry in a dict, and its number.
_ENTRY_BYTES = 70
# Arrow tries so many known keys in the time that Python takes to look up one label.
_PROBES_PER_LOOKUP = 16
# Threads that meet one list together look it up once. That holds the GIL, so none waits longer.
_LOOKING_UP = threading.Lock()


def check_group_count(count: int) -> None:
    if count > MAX_GROUPS:
        raise TooLargeError(
            "too_many_groups",
            f"A model may have {MAX_GROUPS:,} groups, and this one would have more. Use fewer "
            "group_by columns, or share the keys among several models.",
        )


def joined_key(parts: Sequence[str]) -> str:
    return parts[0] if len(parts) == 1 else _BETWEEN.join(map(_escaped, parts))


def key_parts(key: str, columns: int) -> list[str]:
    if columns == 1:
        return [key]
    parts = key.split(_BETWEEN)
    return list(map(_unescaped, parts)) if _ESCAPE in key else parts


def _escaped(part: str) -> str:
    return part.replace(_ESCAPE, _ESCAPE + "e").replace(_BETWEEN, _ESCAPE + "b")


def _all_escaped(parts: list[str]) -> list[str]:
    letters = "".join(parts)
    return list(map(_escaped, parts)) if _ESCAPE in letters or _BETWEEN in letters else parts


def _unescaped(part: str) -> str:
    return part.replace(_ESCAPE + "b", _BETWEEN).replace(_ESCAPE + "e", _ESCAPE)


def key_order(key: str) -> str:
    """Text that sorts whole numbers first, and by size. Stored groups are in this order."""
    if _BETWEEN in key:
        return _BETWEEN.join([*map(key_order, key.split(_BETWEEN)), key])
    return key.rjust(_LONGEST_WHOLE_NUMBER) if key.isdigit() else key


def in_key_order(keys: Iterable[str]) -> list[str]:
    labels = keys if isinstance(keys, ArrowLabels) else list(keys)
    if len(labels) <= _FEW_KEYS:
        return sorted(labels, key=key_order)
    import pyarrow.compute as pc

    # Python's sort would hold the GIL for a second.
    texts = texts_of(labels)
    if pc.all(pc.ascii_is_printable(texts)).as_py():
        padded = pc.ascii_lpad(texts, _LONGEST_WHOLE_NUMBER)
        order = pc.if_else(pc.ascii_is_decimal(texts), padded, texts)
    else:
        order = texts_of(list(map(key_order, labels)))
    return list(labels_at(labels, pc.sort_indices(order).to_numpy()))


def codes_in(numbering: dict[str, int], keys: Sequence[str], absent: int) -> Indices:
    return np.fromiter(map(numbering.get, keys, repeat(absent)), np.intp, len(keys))


def keys_of(chunk: Chunk, positions: Sequence[int]) -> tuple[Sequence[str], Indices]:
    """The keys that those columns make together, and each row's index among them."""
    columns = [chunk.values[:, j].astype(np.intp) for j in positions]
    if len(positions) == 1:
        if len(keys := chunk.levels[positions[0]]) <= len(chunk):
            return keys, columns[0]
        found, codes = np.unique(columns[0], return_inverse=True)
        return list(labels_at(keys, found)), codes
    codes = columns[0]
    for column in columns[1:]:  # Numbered afresh each time, so that they never overflow.
        found, codes = np.unique(codes * (column.max(initial=0) + 1) + column, return_inverse=True)
    examples = np.empty(len(found), np.intp)
    examples[codes] = np.arange(len(codes))
    # A prediction reads a gap as the first label, of which there may be none.
    labels = (chunk.levels[j] or [""] for j in positions)
    parts = [
        _all_escaped(list(labels_at(each, column[examples])))
        for each, column in zip(labels, columns, strict=True)
    ]
    return list(map(_BETWEEN.join, zip(*parts, strict=True))), codes


@dataclass
class SeenKeys:
    """The values of one key column. They are all among the `texts` once it has been settled."""

    texts: Column = ()
    # Each batch's, until there are enough to be worth going through the earlier ones again.
    _waiting: list[Column] = field(default_factory=list)
    _waiting_bytes: int = 0
    # The latest chunk's labels, and which of them are known. Batches often share one list.
    _latest: tuple[Sequence[str], Mask] | None = None

    @property
    def size(self) -> int:
        """The bytes that they take here, and then as a `KeyIndex`."""
        count = len(self.texts)
        return count and int(count * (STRING_BYTES + _ENTRY_BYTES) + 3 * self.texts.nbytes)

    def see(self, chunk: Chunk, position: int) -> None:
        labels = chunk.levels[position]
        if self._latest is None or self._latest[0] is not labels:
            self._latest = labels, np.zeros(len(labels), bool)
        known, present = self._latest[1], np.zeros(len(labels), bool)
        present[chunk.values[:, position].astype(np.intp)] = True
        self._include(texts_of(labels_at(labels, np.flatnonzero(present & ~known))))
        known |= present

    def add(self, other: "SeenKeys") -> None:
        for texts in filter(len, [other.texts, *other._waiting]):
            self._include(texts)

    def _include(self, texts: Column) -> None:
        self._waiting.append(texts)
        self._waiting_bytes += texts.nbytes
        if self._waiting_bytes > max(_LEAST_WAITING_BYTES, len(self.texts) and self.texts.nbytes):
            self.settle()

    def settle(self) -> None:
        import pyarrow as pa

        parts = [*filter(len, [self.texts, *self._waiting])]
        self.texts = pa.chunked_array(parts, pa.large_string()).unique()
        self._waiting, self._waiting_bytes = [], 0


class _KeysByValue(dict[Any, int]):
    """Fills as it is used, since a million keys would take seconds to read as numbers."""

    def __init__(self, by_text: dict[str, int], *, coded: bool) -> None:
        self._by_text, self._coded = by_text, coded

    def __missing__(self, cell: Any) -> int:
        whole = self._coded and type(cell) in (int, float) and abs(cell) < 1e15 and not cell % 1
        code = self[cell] = self._by_text[str(int(cell)) if whole else cell]
        return code


class KeyIndex(LevelIndex):
    """Numbers the values of the key column at `position`. They match by their text alone."""

    def __init__(self, position: int, labels: list[str], *, coded: bool) -> None:
        super().__init__(labels, coded=coded)
        self.position, self.by_value = position, _KeysByValue(self.by_text, coded=coded)
        self._latest: tuple[Sequence[str], Indices] | None = None

    def extended(self, seen: SeenKeys) -> "KeyIndex":
        """With the values that it lacks at the end, so that the others keep their codes."""
        found = ArrowLabels(seen.texts)
        new = filterfalse(self.by_text.__contains__, found) if self.labels else found
        return KeyIndex(self.position, self.labels + in_key_order(new), coded=self._coded)

    def codes(self, labels: Sequence[str]) -> list[int]:
        return list(map(self.by_text.get, labels, repeat(len(self.labels))))

    def __call__(self, chunk: Chunk) -> Indices:
        """Each row's code. A value that it lacks gets the code after the last."""
        labels = chunk.levels[self.position]
        with nullcontext() if isinstance(labels, ArrowLabels) else _LOOKING_UP:
            latest = self._latest
            if latest is None or latest[0] is not labels:  # A chunk's slices share its labels.
                latest = self._latest = labels, self._looked_up(labels)
        codes: Indices = latest[1].take(chunk.values[:, self.position].astype(np.intp))
        return codes

    def _looked_up(self, labels: Sequence[str]) -> Indices:
        absent = len(self.labels)
        if not isinstance(labels, ArrowLabels) or absent > _PROBES_PER_LOOKUP * len(labels):
            return codes_in(self.by_text, labels, absent)
        import pyarrow.compute as pc

        # This way round, Arrow's hash table is the small one.
        places = pc.index_in(self._texts, labels.texts).fill_null(len(labels)).to_numpy()
        codes = np.full(len(labels) + 1, absent)
        codes[places] = np.arange(absent)
        left = np.flatnonzero(codes[:-1] == absent)  # Among them are the labels that repeat.
        codes[left] = codes_in(self.by_text, labels_at(labels, left), absent)
        return codes

    @cached_property
    def _texts(self) -> Column:
        return texts_of(self.labels)
