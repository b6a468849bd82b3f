"""Reading rows with their targets and weights, and setting aside those that cannot count."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fitline.options import LabelledOptions
from service.design.columns.arithmetic import outside_domains
from service.design.columns.matching import Binding, bind
from service.design.columns.schema import Schema
from service.design.rows.chunks import Chunk, all_finite, cells_where, infinite, regroup
from service.design.rows.count_rows import check_counts
from service.design.rows.features import FeatureReader, style_for
from service.design.rows.gaps import name_gaps
from service.design.rows.totals import TotalsCheck
from service.runtime.errors import RowError, UnusableError, listing
from service.runtime.notices import Notice, counted, notice
from service.runtime.settings import Settings
from service.tables.limits import check_size
from service.tables.table import Table
from solvers.linalg.arrays import Indices, Mask

_LEAST_CELLS = 1 << 17


@dataclass
class Dropped:
    rows: int = 0
    by_column: Counter[str] = field(default_factory=Counter)
    # Those of the rows that lack a target or a weight.
    unlabelled: int = 0
    # The gaps that cost no row, since they are to be filled.
    filled: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Dropped") -> None:
        self.rows += other.rows
        self.unlabelled += other.unlabelled
        self.by_column += other.by_column
        self.filled += other.filled

    def describe(self) -> str:
        columns = listing([name for name, _ in self.by_column.most_common()], 10)
        return f"Dropped {counted(self.rows, 'row')} with a gap in {columns}."

    def notices(self) -> list[Notice]:
        return [notice("rows_dropped", self.describe())] if self.rows else []

    def nothing_left(self) -> UnusableError:
        cause = self.describe() if self.rows else "There are none, or all have weight zero."
        return UnusableError("no_rows", f"No usable rows. {cause} Send at least one complete row.")


def usable_rows(
    table: Table,
    schema: Schema,
    options: LabelledOptions,
    lists: dict[str, list[Any]],
    settings: Settings,
    training: bool,
    dropped: Dropped,
) -> Iterator[Chunk]:
    """In chunks that are worth a task each."""

    def chunks() -> Iterator[Chunk]:
        reader = LabelledReader(table, schema, options, lists, settings, training=training)
        rows = 0
        for before, chunk in table.scan(reader.read, reader.numbers, reader.others):
            rows, kept = before + len(chunk), reader.usable(before, chunk, dropped)
            yield chunk if kept is None else chunk.take(kept)
        reader.finish(rows)

    least = 1 if table.sparse else max(1, _LEAST_CELLS // max(table.width, 1))
    return regroup(chunks(), least, 1 << 40)


class LabelledReader:
    """Give each batch to `read` and its chunk to `usable`, on any thread. Then call `finish`.

    `lists` holds any `y` and `weights`. `training` is for a new fit, whose schema was made from
    these rows.
    """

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
        self._table, self._schema, self._settings = table, schema, settings
        binding, imputes = _bind_labels(table, schema, options, lists), schema.imputes
        if options.missing == "impute" and (table.sparse or not imputes):
            why = "cannot be used with X_sparse" if table.sparse else "needs a model fitted with it"
            raise UnusableError("conflicting_option", f"missing=impute {why}. Leave it out.")
        self._missing = options.missing or ("impute" if imputes and not table.sparse else "drop")
        self.weighted = binding.weight is not None or "weights" in lists
        self._names_rows = getattr(options, "loss", None) == "huber"
        style = style_for(schema, options, table, training=training)
        reader = FeatureReader(schema, table, binding, style)
        self.read, self.numbers, self.others = reader.start(), reader.numbers, reader.others
        self._listed = {
            name: reader.read_list(schema.target if name == "y" else name, pieces)
            for name, pieces in lists.items()
        }
        table.check_totals()
        self._totals = TotalsCheck() if table.spreadsheet else None

    def usable(self, before: int, chunk: Chunk, dropped: Dropped) -> Mask | None:
        """Label a chunk that follows so many rows, and mark those that count. None if all do."""
        table, schema, listed, rows = self._table, self._schema, self._listed, before + len(chunk)
        check_size(rows, 1 if table.sparse else table.width, self._settings)
        if any(len(values) < rows for values in listed.values()):
            return np.zeros(len(chunk), bool)
        if "y" in listed:
            chunk.target = listed["y"][before:rows]
        if "weights" in listed:
            chunk.weights = listed["weights"][before:rows]
        if self._names_rows:
            chunk.numbers = np.arange(before, rows) + 1
        if self._totals is not None:
            self._totals.see(before, chunk)
        try:
            kept = _usable(chunk, schema, dropped, self._missing)
            outside_domains(schema, chunk.values, kept, remedy="Correct it, or remove the row.")
            if schema.counts:
                check_counts(chunk, schema, kept)
        except RowError as error:
            raise error.at(before) from None
        return kept

    def finish(self, rows: int) -> None:
        if self._totals is not None:
            self._totals.check()
        for name, values in self._listed.items():
            if len(values) != rows:
                raise UnusableError(
                    "length_mismatch",
                    f"There are {counted(rows, 'row')} but {name} has "
                    f"{counted(len(values), 'value')}. Give one for each row.",
                )


def _bind_labels(
    table: Table, schema: Schema, options: LabelledOptions, lists: Collection[str]
) -> Binding:
    given = ("weights" in lists) + (table.trailing_weights is not None)
    if given + (options.weight_column is not None) > 1:
        raise UnusableError(
            "conflicting_option", "Give only one of weights, weight_column and weights_last."
        )
    target = None if "y" in lists else options.target or schema.target
    if target and table.names is None and not (table.target_is_last or table.spreadsheet):
        raise UnusableError("no_target", "Send y, one number for each row.")
    weight = None if given else options.weight_column or schema.weight_column
    binding = bind(schema, table, target, weight)
    if table.trailing_weights is None:
        return binding
    return replace(binding, weight=table.trailing_weights)


def _usable(chunk: Chunk, schema: Schema, dropped: Dropped, missing: str) -> Mask | None:
    """None if every row is."""
    target, weights = chunk.y, chunk.weights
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
    parts = [(chunk.values, schema.columns), (target[:, None], [schema.target])]
    for values, names in parts + ([] if weights is None else [(weights[:, None], [weight_name])]):
        rows, columns = _counting(counts, *cells_where(np.isinf, values))
        if len(rows):
            raise infinite(int(rows[0]), names[columns[0]])
        rows, columns = _counting(counts, *cells_where(np.isnan, values))
        if values is chunk.values and missing == "impute":
            filled = columns < len(schema.features)
            _count(dropped.filled, names, columns[filled])
            rows, columns = rows[~filled], columns[~filled]
        if len(rows) and missing == "error":
            detail = "the value is missing. Fill it in, or use missing=drop."
            raise RowError("missing_value", int(rows[0]), detail, names[columns[0]])
        gaps[rows] = True
        _count(dropped.by_column, names, columns)
    dropped.rows += int(gaps.sum())
    dropped.unlabelled += int((gaps & (np.isnan(target) | (weights != weights))).sum())
    if missing == "impute":
        name_gaps(chunk, schema)
    kept: Mask = counts & ~gaps
    if schema.log_target and (bad := kept & (target <= 0)).any():
        detail = "log_target needs a target above zero. Remove the row, or drop the option."
        raise RowError("not_positive", int(bad.argmax()), detail, schema.target)
    return kept


def _count(counts: Counter[str], names: list[str], columns: Indices) -> None:
    for column, count in zip(*np.unique(columns, return_counts=True), strict=True):
        counts[names[column]] += int(count)


def _counting(counts: Mask, rows: Indices, columns: Indices) -> tuple[Indices, Indices]:
    return rows[counts[rows]], columns[counts[rows]]
