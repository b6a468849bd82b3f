"""A yes/no target: finding its two values, and reading them as 0 and 1."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from service.design.columns.matching import Names
from service.runtime.errors import RowError, UnusableError, listing, quote, setting
from service.tables.cells.level_names import plain_number
from service.tables.cells.style import Style
from service.tables.names import clean_name
from service.tables.table import Column, Table
from solvers.linalg.arrays import Floats

_SYNONYMS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def meaning(label: str) -> str:
    """Letter case does not matter, and true, yes, 1 and 1.0 are one value."""
    label = clean_name(label).casefold()
    return _SYNONYMS.get(label) or plain_number(label) or label


def _label_reader(
    name: str, style: Style, known: Iterable[str] = ()
) -> Callable[[Column], tuple[Floats, Sequence[str]]]:
    from service.tables.cells.levels import LevelReader

    return LevelReader(name, style, [*known], coded=True).read


class OutcomeReader:
    """`outcomes` are the values that are read as 0 and as 1. NaN marks a gap."""

    def __init__(self, name: str, outcomes: list[str], style: Style) -> None:
        self._name, self._outcomes, self._style = name, outcomes, style
        self._codes = {meaning(label): float(code) for code, label in enumerate(outcomes)}
        self._numbers = [float(plain_number(each) or "nan") for each in self._codes]
        self.is_text = not all(map(plain_number, outcomes))

    def from_numbers(self, values: Floats) -> Floats:
        no, yes = (values == number for number in self._numbers)
        read: Floats = yes.astype(float)
        if (others := ~(no | yes)).any():
            if (wrong := others & (values == values)).any():
                raise self._error(int(wrong.argmax()), f"{values[wrong.argmax()]:.15g}")
            read[others] = np.nan
        return read

    def read(self, column: Column) -> Floats:
        from service.tables.cells.columns import NUMBER_TYPES, floats_of

        if column.type.id in NUMBER_TYPES:
            return self.from_numbers(self._style.without_missing(floats_of(column)))
        codes, labels = _label_reader(self._name, self._style, self._outcomes)(column)
        lookup = [*(self._codes.get(meaning(label), -1.0) for label in labels), math.nan]
        read: Floats = np.array(lookup)[np.nan_to_num(codes, nan=len(labels)).astype(np.intp)]
        if (wrong := read < 0).any():
            raise self._error(int(wrong.argmax()), labels[int(codes[wrong.argmax()])])
        return read

    def _error(self, row: int, cell: str) -> RowError:
        no, yes = map(quote, self._outcomes)
        detail = (
            f"{quote(cell)} is neither {yes} nor {no}, and loss=logistic takes two values. "
            f"Correct it or, if it marks a gap, give {setting('missing_values', cell)}."
        )
        return RowError("not_yes_or_no", row, detail, self._name)


def find_outcomes(
    name: str, tables: Iterable[Table], listed: list[Any] | None, style: Style, positive: str | None
) -> list[str]:
    """The negative value and the positive one, as first spelled. `listed` is `y`, if it was sent.

    It reads only until it has met both. `OutcomeReader` refuses any other, with its row.
    """
    found: dict[str, str] = {}
    read = _label_reader(name, style)
    for before, column in _columns(name, tables) if listed is None else _pieces(listed):
        try:
            codes, labels = read(column)
        except RowError as error:
            raise error.at(before) from None
        counts = np.bincount(codes[codes == codes].astype(np.intp), minlength=len(labels))
        # The commonest come first, so that a stray value is the one to be blamed.
        for code in np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), 100)]:
            found.setdefault(meaning(labels[code]), labels[code])
        if len(found) > 1:
            break
    return _ordered(name, found, positive)


def _columns(name: str, tables: Iterable[Table]) -> Iterator[tuple[int, Column]]:
    for table in tables:
        index = Names(table.names or ()).require(name, "the target")
        for before, batch in table.scan(lambda batch: batch, (), [index], lookahead=False):
            yield before, batch.column(index)


def _pieces(listed: list[Any]) -> Iterator[tuple[int, Column]]:
    import pyarrow as pa

    before = 0
    for piece in listed:
        for first in range(0, len(piece), 1 << 16):
            yield before + first, pa.array(piece[first : first + (1 << 16)])
        before += len(piece)


def _ordered(name: str, found: dict[str, str], positive: str | None) -> list[str]:
    labels, wanted = list(found.values()), meaning("1" if positive is None else positive)
    pair = dict(list(found.items())[:2])
    usual = {"0", "1"} <= found.keys()
    if usual and wanted in ("0", "1") and len(found) < 10:
        pair = {each: found[each] for each in "01"}
    if len(found) < 2 or (len(found) > 2 and not (usual and len(found) < 10)):
        held = f"has only {quote(labels[0])}" if len(found) == 1 else f"has {listing(labels, 5)}"
        raise UnusableError(
            "not_yes_or_no",
            f"loss=logistic needs a target with two values, and {quote(name)} "
            f"{held if found else 'is empty'}. Send rows of both kinds, and give missing_values "
            "for any value that marks a gap.",
        )
    if wanted not in pair or (positive is None and not usual):
        given = "" if positive is None else f", and not {quote(positive)}"
        choices = " or ".join(setting("positive", label) for label in pair.values())
        raise UnusableError(
            "unknown_positive",
            f"The target {quote(name)} has the values {listing([*pair.values()])}{given}. "
            f"Say whose probability to predict: {choices}.",
        )
    yes = pair.pop(wanted)
    return [*pair.values(), yes]
