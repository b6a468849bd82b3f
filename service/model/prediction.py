"""Predictions for a table, batch by batch, with whatever else the options ask for."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fitline.options import PredictOptions
from service.design.columns.arithmetic import outside_domains
from service.design.columns.matching import Names
from service.design.rows.chunks import Chunk, all_finite, cells_where, infinite
from service.design.rows.count_rows import negative_exposures
from service.design.rows.gaps import name_gaps
from service.design.terms.term import Codes
from service.model.intervals import Intervals
from service.model.predictor import (
    Predictor,
    averaged_notices,
    imputed_notices,
    inestimable_notices,
)
from service.runtime.errors import RowError, UnusableError, quote
from service.runtime.notices import Notice, counted, notice
from service.runtime.settings import Settings
from service.runtime.timing import Stopwatch
from service.runtime.workspace import Workspace
from service.tables.limits import check_size
from service.tables.table import BATCH_CELLS, Batch, Column, Table
from solvers.linalg.arrays import Mask, densify, is_sparse
from solvers.linalg.threads import ordered_map

# Columns by (group, name): NumPy arrays with NaN for null or, in the group `kept`, Arrow arrays.
Output: TypeAlias = dict[tuple[str, str], Any]
# The count of rows before a chunk, the chunk, and its kept columns.
_Piece: TypeAlias = tuple[int, Chunk, Output]

PREDICTIONS = ("", "predictions")
_NO_INTERVAL = (
    "the training rows cannot give an interval here, because the row breaks a pattern that all of "
    "them follow (see the model's rank_deficient warning). Use invalid_rows=return_null, or fit "
    "without the constant or collinear terms."
)
_SMALL_GROUP = (
    "its group has too few training rows for an interval. Use invalid_rows=return_null, or fit "
    "with shrink."
)


class Prediction:
    def __init__(
        self,
        predictor: Predictor,
        table: Table,
        options: PredictOptions,
        intervals: Intervals | None,
        notices: list[Notice],
    ) -> None:
        """`notices` go out with whatever the rows give rise to."""
        self.predictor, self._table, self._options = predictor, table, options
        self._notices = notices
        self._intervals = intervals
        predictor.check(options)
        if intervals is not None:
            intervals.check(options)
            self._notices = [*notices, *intervals.notices]
        # A caller who expects nulls lines predictions up with rows, so no row may vanish.
        table.keeps_blank_rows = options.invalid_rows == "return_null"
        # Whether the rows are only multiplied, with no terms built from them.
        self._as_given = predictor.design.plain and not (options.interval or options.explain)
        self._reader = predictor.reader(table, options)
        self.kept: dict[str, int] = {}
        # Of rows, by the warning that they will be counted in.
        self._counts = Counter[str]()
        if options.keep:
            names = Names(table.names or predictor.schema.inputs)
            indices = [names.require(name, "in keep") for name in options.keep]
            self.kept = {names.names[index]: index for index in indices}

    @property
    def baseline(self) -> float | None:
        if not self._options.explain:
            return None
        return float(self.predictor.in_target_units(np.array(self.predictor.baseline)))

    def outputs(self, workspace: Workspace, watch: Stopwatch) -> Iterator[Output]:
        """Batches are read and computed only a little before they are asked for."""
        self._intervals = self._intervals and self._intervals.for_request(workspace)
        threaded = self._table.parallel and not self._as_given
        pieces = self._pieces(workspace.settings, watch)
        for output, counts in (ordered_map if threaded else map)(self._output, pieces):
            self._counts.update(counts)
            watch.lap("compute_ms")
            yield output

    def _pieces(self, settings: Settings, watch: Stopwatch) -> Iterator[_Piece]:
        """The batches, cut where their terms would be too large to build at once."""
        table, reader, design, rows = self._table, self._reader, self.predictor.design, 0
        others = {*reader.others, *self.kept.values()} if self.kept else reader.others
        width = self._intervals.row_cells(design) if self._intervals else design.entries
        for before, (chunk, kept, blank) in table.scan(
            partial(self._read, reader.start()), reader.numbers, others
        ):
            rows = before + len(chunk)
            self._counts["blank"] += blank
            check_size(rows, 1 if table.sparse and self._as_given else table.width, settings)
            step = len(chunk) if self._as_given else max(1, BATCH_CELLS // max(width, 1))
            for at in range(0, len(chunk), step):
                piece = chunk if step >= len(chunk) else chunk.take(slice(at, at + step))
                columns = {("kept", name): each.slice(at, step) for name, each in kept.items()}
                watch.lap("parse_ms")
                yield before + at, piece, columns
        if not rows:
            raise UnusableError("no_rows", "The table has no rows. Send at least one.")

    def _read(
        self, read: Callable[[Batch], Chunk], batch: Batch
    ) -> tuple[Chunk, dict[str, Any], int]:
        kept = {
            name: _kept_column(self._table, batch, index, name) for name, index in self.kept.items()
        }
        return read(batch), kept, batch.blank_rows

    @np.errstate(all="ignore")
    def _output(self, piece: _Piece) -> tuple[Output, Counter[str]]:
        (before, chunk, kept), counts = piece, Counter[str]()
        try:
            return self._compute(chunk, counts) | kept, counts
        except RowError as error:
            raise error.at(before) from None

    def _compute(self, chunk: Chunk, counts: Counter[str]) -> Output:
        predictor, options = self.predictor, self._options
        invalid = None if all_finite(chunk.values) else self._blank_out_gaps(chunk, counts)
        if predictor.schema.derived or predictor.schema.counts:
            invalid = self._outside_domains(chunk, invalid)
        codes = predictor.codes(chunk)
        unseen = self._unseen(chunk, codes, invalid) if codes else None
        if unseen is not None and options.unseen_levels == "error":
            invalid = unseen if invalid is None else invalid | unseen
        elif unseen is not None:
            counts["averaged"] += int(unseen.sum())
        fitted = predictor.fitted(chunk.values, codes)
        output: Output = {PREDICTIONS: predictor.in_target_units(fitted)}
        unsure = predictor.inestimable(chunk.values, codes)
        if self._intervals is not None:
            widths = self._intervals.half_widths(predictor, chunk.values, codes, options)
            output["", "lower"] = predictor.in_target_units(fitted - widths)
            output["", "upper"] = predictor.in_target_units(fitted + widths)
        counts["nulls"] += 0 if invalid is None else int(invalid.sum())
        if unsure is not None:
            unsure = unsure if invalid is None else unsure & ~invalid
            counts["inestimable"] += int(unsure.sum())
            if self._intervals is not None:
                if options.invalid_rows == "error":
                    _refuse(unsure, None, "not_estimable", _NO_INTERVAL)
                invalid = unsure if invalid is None else invalid | unsure
        if self._intervals is not None and self._intervals.by_group:
            lacking = np.isnan(widths) & np.isfinite(fitted)
            if options.invalid_rows == "error":
                _refuse(lacking, invalid, "no_degrees_of_freedom", _SMALL_GROUP)
            counts["too_few"] += int((lacking if invalid is None else lacking & ~invalid).sum())
            invalid = lacking if invalid is None else lacking | invalid
        if options.explain:
            parts = predictor.contributions(densify(chunk.values), codes)
            parts = predictor.in_target_shares(parts, fitted).T.copy()
            for name, part in zip(predictor.explained, parts, strict=True):
                output["contributions", name] = part
        for column in output.values():
            if not all_finite(column):
                detail = "the result overflows float64. Check the row's values."
                _refuse(~np.isfinite(column), invalid, "overflow", detail)
            if invalid is not None:
                column[invalid] = np.nan
        if options.check_range:
            output["", "extrapolated"] = self._extrapolated(chunk, unseen, unsure)
        return output

    def _blank_out_gaps(self, chunk: Chunk, counts: Counter[str]) -> Mask:
        """Find the rows with a gap that is not imputed, and give those cells a harmless value."""
        schema = self.predictor.schema
        features = schema.columns
        rows, columns = cells_where(np.isinf, chunk.values)
        if len(rows):
            raise infinite(int(rows[0]), features[columns[0]])
        rows, columns = cells_where(np.isnan, chunk.values)
        if schema.imputes:
            name_gaps(chunk, schema)
            counts["imputed"] += int(self.predictor.design.unforeseen_gaps(chunk).sum())
            unfilled = columns >= len(schema.features)
            rows, columns = rows[unfilled], columns[unfilled]
        if len(rows) and self._options.invalid_rows == "error":
            detail = "the value is missing. Fill it in, or use invalid_rows=return_null."
            raise RowError("missing_value", int(rows[0]), detail, features[columns[0]])
        chunk.values = chunk.values.copy()
        if not is_sparse(chunk.values):
            filler = self.predictor.parameters.low.copy()
            filler[list(chunk.levels)] = 0
            chunk.values[rows, columns] = filler[columns]
        return np.bincount(rows, minlength=len(chunk)) > 0

    def _outside_domains(self, chunk: Chunk, invalid: Mask | None) -> Mask | None:
        strict = self._options.invalid_rows == "error"
        remedy = "Correct it, or use invalid_rows=return_null." if strict else None
        schema = self.predictor.schema
        for found in (
            outside_domains(schema, chunk.values, remedy=remedy),
            negative_exposures(chunk, schema, remedy=remedy),
        ):
            if found is not None:
                invalid = found if invalid is None else found | invalid
        return invalid

    def _unseen(self, chunk: Chunk, codes: Codes, invalid: Mask | None) -> Mask | None:
        found, options = None, self._options
        for position, rows in self.predictor.unseen(chunk, codes):
            if options.unseen_levels == options.invalid_rows == "error":
                raise self.predictor.unseen_error(chunk, position, rows)
            rows = rows if invalid is None else rows & ~invalid
            found = rows if found is None else found | rows
        return found

    def _extrapolated(self, chunk: Chunk, *others: Mask | None) -> Mask:
        low, high = self.predictor.parameters.low.copy(), self.predictor.parameters.high.copy()
        free = [*chunk.levels, *self.predictor.design.unbounded]
        low[free], high[free] = -np.inf, np.inf
        values = chunk.values
        if is_sparse(values):
            # An entry that is not stored is zero, which some columns' ranges leave out.
            needed, where = (low > 0) | (high < 0), values.indices
            far = (values.data < low[where]) | (values.data > high[where])
            rows = np.repeat(np.arange(len(chunk)), np.diff(values.indptr))
            outside = np.bincount(rows[far], minlength=len(chunk)) > 0
            outside |= np.bincount(rows[needed[where]], minlength=len(chunk)) < needed.sum()
        else:
            outside = ((values < low) | (values > high)).any(axis=1)
        return np.asarray(np.any([outside, *(rows for rows in others if rows is not None)], axis=0))

    def notices(self) -> list[Notice]:
        counts = self._counts
        notices = averaged_notices(counts["averaged"]) + inestimable_notices(counts["inestimable"])
        notices += imputed_notices(counts["imputed"])
        if counts["nulls"]:
            cause = ", a value outside a function's domain" * bool(self.predictor.schema.derived)
            cause += ", a negative exposure" * self.predictor.schema.counts
            rows = counted(counts["nulls"], "row")
            message = f"{rows} had a gap{cause} or an unseen level, and got null."
            notices.append(notice("invalid_rows", message))
        if counts["too_few"]:
            rows = counted(counts["too_few"], "row")
            message = (
                f"{rows} had a group with too few training rows for an interval, and got null."
            )
            notices.append(notice("no_degrees_of_freedom", message))
        if counts["blank"]:
            message = f"Skipped {counted(counts['blank'], 'row')} with nothing but separators."
            notices.append(notice("blank_rows", message))
        return notices + self._notices


def _kept_column(table: Table, batch: Batch, index: int, name: str) -> Column:
    from service.tables.cells.columns import check_exact, check_flat, decoded

    if index in table.period_columns:
        detail = f"{quote(name)} holds pandas periods, which would come back as bare counts."
        raise UnusableError("unusable_value", f"{detail} To keep it, send it as text.")
    column = decoded(batch.column(index))
    check_flat(column, name)
    if batch.matrix is not None:
        check_exact(column, name)
    elif table.rounds_long_integers:
        check_exact(column, name, 63)
    return column


def _refuse(bad: Mask, excused: Mask | None, code: str, detail: str) -> None:
    bad = bad if excused is None else bad & ~excused
    if bad.any():
        raise RowError(code, int(bad.argmax()), detail)
