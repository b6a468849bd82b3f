"""How one request writes its numbers and gaps."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitline.options import ReadOptions
from service.reading.names import clean_name
from service.runtime.errors import UnusableError
from solvers.arrays import Matrix, is_sparse

TEXT_GAPS = ("", "NA", "N/A", "NaN", "null", "n/a", "nan", "NULL", "#N/A")


@dataclass(frozen=True)
class Style:
    # None when the file leaves it in doubt.
    decimal: str | None = "."
    thousands: str | None = None
    missing: tuple[str, ...] = ()

    @staticmethod
    def of(options: ReadOptions, decimal: str | None, remembered: Sequence[str] = ()) -> "Style":
        """`decimal` is the table's own mark, and `remembered` the model's missing values."""
        implied = {".": ",", ",": "."}.get(options.thousands or "")
        if options.decimal is not None and options.decimal == options.thousands:
            raise UnusableError("conflicting_option", "decimal and thousands must differ.")
        missing = (*remembered, *map(clean_name, options.missing_values or ()))
        return Style(options.decimal or implied or decimal, options.thousands, missing)

    @cached_property
    def missing_numbers(self) -> list[float]:
        numbers = []
        for text in self.missing:
            with suppress(ValueError):
                numbers.append(float(text if self.decimal == "." else text.replace(",", ".")))
        with np.errstate(over="ignore"):  # A float32 column holds -999.9 only roughly.
            rounded = np.array(numbers, np.float32).tolist()
        return numbers + [r for r, n in zip(rounded, numbers, strict=True) if n % 1]

    def without_missing(self, values: Matrix) -> Matrix:
        """A copy with NaN for each number that stands for a gap, if there are such numbers."""
        if not self.missing or not self.missing_numbers:
            return values
        values = values.copy()
        data = values.data if is_sparse(values) else values
        data[np.isin(data, self.missing_numbers)] = np.nan
        return values
