"""Reading a key column, which may have a million values."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from service.tables.cells.columns import among, as_string, is_number, is_text, try_cast
from service.tables.cells.key_names import key_name
from service.tables.cells.labels import ArrowLabels, texts_of
from service.tables.cells.level_names import plain_number
from service.tables.cells.levels import LevelReader, to_clean
from service.tables.cells.style import TEXT_GAPS, Style
from service.tables.table import Column
from solvers.linalg.arrays import Floats, Mask

# Every clean text that `key_name` would change matches this, and few others do.
_TO_RESPELL = r"[.,]0+$|\de[-+]\d+$|^-?\d*,\d+$|(?i)^(true|false)$"
# Labels for each row, beyond which a short batch does not share a long list.
_MOST_UNUSED = 16
_SHORT_RUN = 30_000
_ONE = pa.scalar("1")
_FEW_ROWS = _FEW_LABELS = 1000
# Or each thread would make a run of its own, and every later step would go through each.
_MAKING_RUN = threading.Lock()


class KeyReader(LevelReader):
    """Labels may repeat. Python looks only at the few that are not keys as they stand."""

    def __init__(self, name: str, style: Style, *, coded: bool) -> None:
        # Among words, NA is Namibia.
        super().__init__(name, style, () if coded else TEXT_GAPS, coded=coded)
        # The latest run of whole numbers, and their labels.
        self._run: tuple[range, Sequence[str]] = range(0), []
        # The rows read, less the labels made for runs, which thus never cost more than the rows.
        self._allowance = 0

    def _read_one_type(self, column: Column) -> tuple[Floats, Sequence[str]]:
        """Ids that lie close together need no search, and their batches share one list."""
        if not self._style.missing and (numbers := _whole_numbers(column)) is not None:
            low, high = int(numbers.min()), int(numbers.max())
            with _MAKING_RUN:
                run = self._run_over(low, high, len(column))
            if run is not None:
                return np.subtract(numbers, run[0].start, dtype=np.float64), run[1]
        return super()._read_one_type(column)

    def _run_over(self, low: int, high: int, rows: int) -> tuple[range, Sequence[str]] | None:
        run, longest = self._run[0], _MOST_UNUSED * rows
        self._allowance += rows
        if low not in run or high not in run or len(run) > longest:
            if high - low >= min(self._allowance, longest) or max(-low, high) >= 2**52:
                return None
            # With a margin, since the next batch's ids may reach a little further.
            margin = (high - low) // 64
            run = range(low - margin, high + margin + 1)
            texts = pa.array(np.arange(run.start, run.stop)).cast(pa.large_string())
            self._run = run, texts.to_pylist() if len(run) <= _SHORT_RUN else ArrowLabels(texts)
            self._allowance -= high - low + 1
        return self._run

    def _labels(self, texts: Column, values: Column) -> tuple[Floats, Sequence[str]]:
        codes, texts = np.arange(float(len(texts))), texts.cast(pa.large_string())
        if (unusual := self._unusual(texts, values)).any():
            found = [self._respelled(t or "", values) for t in texts.filter(unusual).to_pylist()]
            gaps = [self._is_gap(label, is_number(values)) for label in found]
            codes[np.flatnonzero(unusual)[gaps]] = np.nan
            texts = pc.replace_with_mask(texts, unusual, texts_of(found))
        return codes, texts.to_pylist() if len(texts) <= _FEW_LABELS else ArrowLabels(texts)

    def _unusual(self, texts: Column, values: Column) -> Mask:
        if self._style.missing or texts.null_count or pa.types.is_decimal(values.type):
            return np.ones(len(texts), bool)
        if pa.types.is_integer(values.type):
            return np.zeros(len(texts), bool)
        gaps = among(texts, (*self._gaps, "nan", "-0"))
        dots = r"|\." if self._style.code_marks == "grouping_dots" else ""
        changed = pc.match_substring_regex(texts, f"{to_clean(texts)}|{_TO_RESPELL}{dots}")
        return np.asarray(pc.or_(gaps, changed))

    def _respelled(self, text: str, values: Column) -> str:
        if is_number(values):
            return plain_number(text) or text
        return key_name(text, coded=self._coded, marks=self._style.code_marks)

    def _is_gap(self, label: str, typed: bool) -> bool:
        if label in self._gaps or (typed and label == "nan"):
            return True
        number = plain_number(label) if self._missing_numbers and (typed or self._coded) else None
        return number is not None and float(number) in self._missing_numbers


def _whole_numbers(column: Column) -> Any:
    """None unless every value is one, and is written as Python would write it."""
    if column.null_count or not len(column):
        return None
    if is_text(column) and len(column) >= _FEW_ROWS:
        if (numbers := try_cast(texts := as_string(column), pa.int64())) is None:
            return None
        # Only a sign or a zero can start another spelling, and those sort before 1.
        doubtful = texts.filter(pc.less(texts, _ONE))
        plain = doubtful.cast(pa.int64()).cast(texts.type).equals(doubtful)
        return numbers.to_numpy() if plain else None
    return column.to_numpy() if pa.types.is_integer(column.type) else None
