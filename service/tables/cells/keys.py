"""Reading a key column, which may have a million values."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.tables.cells.columns import is_number, is_text
from service.tables.cells.key_names import key_name
from service.tables.cells.level_names import plain_number
from service.tables.cells.levels import LevelReader
from service.tables.cells.style import TEXT_GAPS, Style
from service.tables.table import Column
from solvers.linalg.arrays import Floats

# Every text that `key_name` would change matches this, and few others do.
_TO_RESPELL = r"[^ -~]|^ | $|[.,]0+$|\de[-+]\d+$|^-?\d*,\d+$|(?i)^(true|false)$"
_MOST_SHARED = 1 << 21


class KeyReader(LevelReader):
    """Labels may repeat. Python looks only at the few that are not keys as they stand."""

    def __init__(self, name: str, style: Style, *, coded: bool) -> None:
        # Among words, NA is Namibia.
        super().__init__(name, style, () if coded else TEXT_GAPS, coded=coded)
        # One string for each key, however many batches hold it.
        self._shared: dict[str, str] = {}
        # The latest run of whole numbers, and their labels.
        self._run: tuple[range, list[str]] = range(0), []

    def _read_one_type(self, column: Column) -> tuple[Floats, list[str]]:
        """Ids that lie close together need no search, and their batches share one list."""
        if not pa.types.is_integer(column.type) or column.null_count or self._style.missing:
            return super()._read_one_type(column)
        numbers, (run, labels) = column.to_numpy(), self._run
        low, high = int(numbers.min()), int(numbers.max())
        if high - low >= len(column) or max(-low, high) >= 2**53:
            return super()._read_one_type(column)
        if low not in run or high not in run:
            texts = list(map(str, run := range(low, high + 1)))
            self._run = run, (labels := self._interned(texts))
        return np.subtract(numbers, run.start, dtype=np.float64), labels

    def _labels(self, texts: Column, values: Column) -> tuple[Floats, list[str]]:
        labels, codes = texts.to_pylist(), np.arange(float(len(texts)))
        for index in self._unusual(texts, values):
            labels[index] = self._respelled(labels[index] or "", values)
            if self._is_gap(labels[index], is_number(values)):
                codes[index] = np.nan
        return codes, self._interned(labels)

    def _interned(self, labels: list[str]) -> list[str]:
        if len(self._shared) > _MOST_SHARED:
            self._shared = {}
        return list(map(self._shared.setdefault, labels, labels))

    def _unusual(self, texts: Column, values: Column) -> Any:
        if self._style.missing or texts.null_count or pa.types.is_decimal(values.type):
            return range(len(texts))
        if pa.types.is_integer(values.type):
            return ()
        gaps = pc.is_in(texts, pa.array([*self._gaps, "nan", "-0"]))
        unusual = pc.or_(gaps, pc.match_substring_regex(texts, _TO_RESPELL))
        return pc.indices_nonzero(unusual).to_pylist()

    def _respelled(self, text: str, values: Column) -> str:
        if is_number(values):
            return plain_number(text) or text
        commas = is_text(values) and (self._style.decimal or self._style.usual_decimal) != "."
        if self._coded and commas and plain_number(dotted := text.strip().replace(",", ".")):
            text = dotted
        return key_name(text, coded=self._coded)

    def _is_gap(self, label: str, typed: bool) -> bool:
        if label in self._gaps or (typed and label == "nan"):
            return True
        number = plain_number(label) if self._missing_numbers and (typed or self._coded) else None
        return number is not None and float(number) in self._missing_numbers
