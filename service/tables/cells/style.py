"""How one request writes its numbers, dates and gaps."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fitline.options import ReadOptions
from service.runtime.errors import UnusableError, quote
from service.tables.cells.spelling import OTHER_MARK, CodeMarks, spelled
from service.tables.names import clean_name
from service.tables.table import Table
from solvers.linalg.arrays import Matrix, is_sparse

TEXT_GAPS = ("", "NA", "N/A", "NaN", "null", "n/a", "nan", "NULL", "#N/A")
NUMBER_GAPS = (
    *TEXT_GAPS,
    *("?", "na", "NAN", "Null", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
    *("#SPILL!", "#CALC!"),
)


def given_decimal(options: ReadOptions) -> str | None:
    if options.decimal is not None and options.decimal == options.thousands:
        raise UnusableError("conflicting_option", "decimal and thousands must differ.")
    return options.decimal or OTHER_MARK.get(options.thousands or "")


def code_marks_for(decimal: str | None) -> CodeMarks:
    """Where a dot is in doubt, as among semicolons, a comma is a decimal one."""
    return "as_written" if decimal == "." else "decimal_comma"


class Style(NamedTuple):
    # None unless an option, the model or the file has settled it.
    decimal: str | None = None
    # What is assumed when nothing does.
    usual_decimal: str | None = "."
    thousands: str | None = None
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    date_format: str | None = None
    spreadsheet: bool = False
    # A new fit must learn every mark, so a cell that its first rows did not foretell is refused.
    training: bool = False
    # For categories and keys, where the model does not say.
    code_marks: CodeMarks = "as_written"

    @staticmethod
    def of(options: ReadOptions, table: Table) -> "Style":
        missing, not_missing, suffixes = (
            tuple(map(clean_name, values)) if values else ()
            for values in (options.missing_values, options.not_missing, options.ignore_suffixes)
        )
        for value in set(missing).intersection(not_missing):
            raise UnusableError(
                "conflicting_option", f"{quote(value)} is in missing_values and in not_missing."
            )
        return Style(
            decimal := given_decimal(options) or table.decimal,
            table.usual_decimal,
            options.thousands,
            missing,
            not_missing,
            suffixes,
            options.date_format,
            table.spreadsheet,
            code_marks=code_marks_for(decimal or table.usual_decimal),
        )

    @property
    def missing_numbers(self) -> list[float]:
        numbers = []
        for text in self.missing:
            spelling = spelled(text)
            if spelling and len(spelling.readings) == 2:  # As 9.999: the rows' marks decide.
                text = text.replace(OTHER_MARK[self.decimal or "."], "")
            with suppress(ValueError):
                numbers.append(float(text.replace(",", ".")))
        with np.errstate(over="ignore"):  # A float32 column holds -999.9 only roughly.
            rounded = np.array(numbers, np.float32).tolist()
        return numbers + [r for r, n in zip(rounded, numbers, strict=True) if n % 1]

    def without_missing(self, values: Matrix) -> Matrix:
        """A copy with NaN for each number that stands for a gap, if there are such numbers."""
        if not self.missing or not (numbers := self.missing_numbers):
            return values
        values = values.copy()
        data = values.data if is_sparse(values) else values
        data[np.isin(data, numbers)] = np.nan
        return values
