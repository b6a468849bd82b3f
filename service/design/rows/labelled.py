"""Reading rows with their targets and weights, and setting aside those that cannot count."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fitline.options import LabelledOptions
from service.design.columns.matching import bind
from service.design.columns.schema import Schema
from service.design.rows.chunks import Chunk
from service.design.rows.features import FeatureReader, style_for
from service.design.rows.gaps import all_finite, cells_where, infinite
from service.design.rows.totals import TotalsCheck
from service.runtime.errors import RowError, UnusableError, listing
from service.runtime.notices import Notice, counted, notice
from service.runtime.settings import Settings
from service.tables.limits import check_size
from service.tables.table import Table
from solvers.linalg.arrays import Indices, Mask


@dataclass
class Dropped:
    rows: int = 0
    by_column: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Dropped") -> None:
        self.rows += other.rows
        self.by_column += other.by_column

    def describe(self) -> str:
        columns = listing([name for name, _ in self.by_column.most_common()], 10)
        return f"Dropped {counted(self.rows, 'row')} with a gap in {columns}."

    def notices(self) -> list[Notice]:
        return [notice("rows_dropped", self.describe())] if self.rows else []

    def nothing_left(self) -> UnusableError:
        cause = self.describe() if self.rows else "There are none, or all have weight zero."
        return UnusableError("no_rows", f"No usable rows. {cause} Send at least one complete row.")


class LabelledRows:
    def __init__(
        self,
        table: Table,
        schema: Schema,
        options: LabelledOptions,
        lists: dict[str, list[Any]],
        settings: Settings,
        *,
        training: bool = False,
    ) -> None:
        """`training` is for a new fit, whose schema was made from these rows."""
        given = ("weights" in lists) + (table.trailing_weights is not None)
        if given + (options.weight_column is not None) > 1:
            raise UnusableError(
                "conflicting_option", "Give only one of weights, weight_column and weights_last."
            )
        target = None if "y" in lists else options.target or schema.target
        if target and table.names is None and not (table.target_is_last or table.spreadsheet):
            raise UnusableError("no_target", "Send y, one number for each row.")
        weight = None if given else options.weight_column or schema.weight_column
        style = style_for(schema, options, table, training=training)
        binding = bind(schema, table, target, weight)
        if table.trailing_weights is not None:
            binding = replace(binding, weight=table.trailing_weights)
        self._reader = FeatureReader(schema, table, binding, style)
        self.table, self.schema = table, schema
        self._lists = {
            name: self._reader.read_list(schema.target if name == "y" else name, pieces)
            for name, pieces in lists.items()
        }
        self._strict, self._settings = options.missing == "error", settings
        table.check_totals()

    def chunks(self, dropped: Dropped) -> Iterator[Chunk]:
        for _, _, chunk in self.numbered_chunks(dropped):
            yield chunk

    def numbered_chunks(self, dropped: Dropped) -> Iterator[tuple[int, Mask | None, Chunk]]:
        """(rows before, which of the batch's rows are kept, those rows)."""
        reader, rows, totals = self._reader, 0, TotalsCheck()
        for before, chunk in self.table.scan(reader.start(), reader.numbers, reader.others):
            rows = before + len(chunk)
            check_size(rows, 1 if self.table.sparse else self.table.width, self._settings)
            if any(len(values) < rows for values in self._lists.values()):
                continue
            if "y" in self._lists:
                chunk.target = self._lists["y"][before:rows]
            if "weights" in self._lists:
                chunk.weights = self._lists["weights"][before:rows]
            if self.table.spreadsheet:
                totals.see(chunk)
            try:
                kept = self._usable(chunk, dropped)
            except RowError as error:
                raise error.at(before) from None
            yield before, kept, chunk if kept is None else chunk.take(kept)
        totals.check()
        for name, values in self._lists.items():
            if len(values) != rows:
                raise UnusableError(
                    "length_mismatch",
                    f"There are {counted(rows, 'row')} but {name} has "
                    f"{counted(len(values), 'value')}. Give one for each row.",
                )

    def _usable(self, chunk: Chunk, dropped: Dropped) -> Mask | None:
        """None if every row is."""
        target, weights, schema = chunk.y, chunk.weights, self.schema
        fine = all_finite(chunk.values) and all_finite(target)
        fine = fine and (weights is None or (weights.min() > 0 and all_finite(weights)))
        if fine and not (schema.log_target and target.min() <= 0):
            return None
        weight_name = schema.weight_column or "weights"
        counts = np.ones(len(chunk), bool) if weights is None else weights != 0
        if weights is not None and (weights < 0).any():
            detail = "a weight cannot be negative. Use 0 to ignore a row."
            raise RowError("negative_weight", int((weights < 0).argmax()), detail, weight_name)
        gaps = np.zeros(len(chunk), bool)
        parts = [(chunk.values, schema.features), (target[:, None], [schema.target])]
        for values, names in parts + (
            [] if weights is None else [(weights[:, None], [weight_name])]
        ):
            rows, columns = _counting(counts, *cells_where(np.isinf, values))
            if len(rows):
                raise infinite(int(rows[0]), names[columns[0]])
            rows, columns = _counting(counts, *cells_where(np.isnan, values))
            if len(rows) and self._strict:
                detail = "the value is missing. Fill it in, or use missing=drop."
                raise RowError("missing_value", int(rows[0]), detail, names[columns[0]])
            gaps[rows] = True
            for column, count in zip(*np.unique(columns, return_counts=True), strict=True):
                dropped.by_column[names[column]] += int(count)
        dropped.rows += int(gaps.sum())
        kept: Mask = counts & ~gaps
        if schema.log_target and (bad := kept & (target <= 0)).any():
            detail = "log_target needs a target above zero. Remove the row, or drop the option."
            raise RowError("not_positive", int(bad.argmax()), detail, schema.target)
        return kept


def _counting(counts: Mask, rows: Indices, columns: Indices) -> tuple[Indices, Indices]:
    return rows[counts[rows]], columns[counts[rows]]
