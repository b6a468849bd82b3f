"""Excel workbooks."""

import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from fitline.options import ReadOptions
from service.runtime.errors import (
    MalformedError,
    ServiceError,
    UnusableError,
    listing,
    quote,
)
from service.runtime.workspace import Workspace
from service.tables.formats.header import HEAD_ROWS, check_ends, find_header, used_width
from service.tables.formats.python_rows import PythonBatch
from service.tables.formats.xlsx_extent import MAX_UNZIPPED_BYTES, check_extent, too_large
from service.tables.limits import check_size, claim_reading
from service.tables.table import Batch, Load, MatrixBatch, Source, Table

_BATCH_CELLS = 50_000
# So many become Python values at once, without holding the GIL for long.
_HELD_CELLS, _CELL_BYTES = 500_000, 50


class XlsxTable(Table):
    spreadsheet = True

    def __init__(
        self, source: Source, options: ReadOptions, expected: Sequence[str], workspace: Workspace
    ) -> None:
        sheets = _load_sheets(source, options.sheet, workspace)
        heads = {name: _texts(islice(s.iter_rows(), HEAD_ROWS)) for name, s in sheets.items()}
        headers = {n: h for n, rows in heads.items() if (h := find_header(rows, expected, options))}
        if not headers:
            raise UnusableError("no_rows", "The sheet is empty. Send a header and some rows.")
        most = max(header.merit[0] for header in headers.values())
        likely = [name for name, header in headers.items() if header.merit[0] == most]
        if len(likely) > 1:
            raise UnusableError(
                "ambiguous_sheet", f"Choose a sheet with the sheet option: {listing(likely)}."
            )
        header, self._sheet = headers[likely[0]], sheets[likely[0]]
        self.names, self.width = header.names, header.width
        self._skip, self._columns = header.data_row, header.width
        check_size(0, self.width, workspace.settings)
        claim_reading(workspace, source.size // 4, self.width)
        cells = self._sheet.total_height * (self._sheet.total_width + 2)
        held = cells <= _HELD_CELLS and workspace.try_hold(_CELL_BYTES * cells)
        self._held = list(self._sheet.iter_rows()) if held else None
        self._stop: int | None = None
        if options.last_row is not None:
            used = (i for i, row in enumerate(self._rows(), self._skip) if _is_used(row, ""))
            self._stop = next(islice(used, options.last_row, None), None)

    def _rows(self) -> Iterator[list[Any]]:
        return islice(self._held or self._sheet.iter_rows(), self._skip, self._stop)

    def plain_columns(self) -> Collection[int]:
        first = next(self._rows(), ())
        return {index for index, cell in enumerate(first) if type(cell) is float}

    def check_totals(self) -> None:
        check_ends([row for row in self._rows() if _is_used(row, "")])

    def loads(self, numbers: Collection[int], others: Collection[int]) -> Iterator[Load]:
        rows = self._rows()
        while piece := list(islice(rows, max(1, _BATCH_CELLS // self._columns))):
            yield partial(self._batch, piece)

    def _batch(self, rows: list[list[Any]]) -> Batch:
        if len(rows[0]) == self._columns and {*map(type, chain.from_iterable(rows))} == {float}:
            matrix = np.array(rows)
            if (np.abs(matrix) < 2**53).all():
                return MatrixBatch(matrix, integers=range(self._columns))
        columns = islice(zip(*rows, strict=True), self._columns)
        cells = zip(*map(_values, columns), strict=True)
        batch = PythonBatch(
            [row for row in cells if self.keeps_blank_rows or _is_used(row, None)],
            range(self._columns),
        )
        batch.blank_rows = len(rows) - batch.rows
        return batch


def _is_used(row: Sequence[Any], blank: str | None) -> bool:
    return any(row) or row.count(blank) < len(row)


def _values(column: Sequence[Any]) -> Iterable[Any]:
    fractional = set(map(type, column)) == {float} and not all(map(float.is_integer, column))
    return column if fractional else map(_value, column)


def _value(cell: Any) -> Any:
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    return None if type(cell) is str and not cell.strip() else cell


def _texts(rows: Iterator[list[Any]]) -> list[list[str]]:
    texts = [["" if cell is None else str(cell) for cell in map(_value, row)] for row in rows]
    return texts if any(map(used_width, texts)) else []


def _load_sheets(source: Source, sheet: str | None, workspace: Workspace) -> dict[str, Any]:
    if source.size > MAX_UNZIPPED_BYTES:
        raise too_large()
    workspace.reserve(2 * source.size, "The workbook")
    data = source.read(0, source.size)
    try:
        check_extent(data, workspace)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if sheet is not None and sheet not in workbook.sheet_names:
            raise UnusableError(
                "unknown_sheet",
                f"There is no sheet {quote(sheet)}, only {listing(workbook.sheet_names)}.",
            )
        visible = (
            s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible
        )
        names = visible if sheet is None else [sheet]
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        return {name: loaded for name, loaded in sheets.items() if loaded.height}
    except ServiceError:
        raise
    except BaseException:  # A Rust panic is not an Exception.
        workspace.check()
        raise MalformedError(
            "malformed_xlsx", "The body is not an xlsx workbook, or is truncated or encrypted."
        ) from None
