"""A prediction's outputs as JSON, without holding a long one in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from service.features.predict.outputs.tables import cannot_keep
from service.http.reply import SENT_BYTES, dumps
from service.model.prediction import PREDICTIONS, Output, Prediction
from service.runtime.workspace import Workspace
from solvers.linalg.arrays import Indices

# orjson holds the GIL, so more than this are written a column at a time.
_CELLS_AT_ONCE = 100_000


class PredictionJson:
    """Each column's text lies in stretches of one spool, and is spliced in as the reply is sent."""

    def __init__(
        self, prediction: Prediction, outputs: Iterator[Output], workspace: Workspace
    ) -> None:
        self._prediction, self._workspace, self._spool = prediction, workspace, workspace.spool()
        # For each output, where its columns begin and end in the spool.
        self._bounds: list[Indices] = []
        self._columns = _listed(next(outputs))
        if len(self._columns) * len(self._columns[PREDICTIONS]) > _CELLS_AT_ONCE:
            self._start_spilling()
        for output in outputs:
            if not self._bounds:
                self._start_spilling()
            self._spill(_listed(output))

    def _start_spilling(self) -> None:
        self._spill(self._columns)
        for index, key in enumerate(self._columns):
            # A mark for the splice. JSON escapes every other NUL.
            self._columns[key] = orjson.Fragment(b"[\0%d\0]" % index)

    def _spill(self, columns: Output) -> None:
        comma = b"," if self._bounds else b""
        texts = [comma + dumps(column)[1:-1] for column in columns.values()]
        self._bounds.append(np.cumsum([self._spool.size, *map(len, texts)]))
        self._workspace.reserve(self._bounds[-1].nbytes, "The reply")
        self._spool.write(b"".join(texts))

    def finish(self, timing: dict[str, float]) -> tuple[Iterator[bytes], int]:
        """The document's pieces, and their size."""
        prediction = self._prediction
        document: dict[str, Any] = {"model": prediction.predictor.reference}
        for (group, name), column in self._columns.items():
            (document.setdefault(group, {}) if group else document)[name] = column
        if (baseline := prediction.baseline) is not None:
            document |= {"contributions": document.get("contributions", {}), "baseline": baseline}
        text = dumps(document | {"warnings": prediction.notices(), "timing": timing})
        if not self._bounds:
            return iter([text]), len(text)
        parts = text.split(b"\0")
        return self._spliced(parts), self._spool.size + sum(map(len, parts[::2]))

    def _spliced(self, parts: list[bytes]) -> Iterator[bytes]:
        waiting = bytearray(parts[0])
        for column, following in zip(map(int, parts[1::2]), parts[2::2], strict=True):
            for bounds in self._bounds:
                start, end = bounds[column : column + 2].tolist()
                waiting += self._spool.read(start, end - start)
                if len(waiting) >= SENT_BYTES:
                    yield bytes(waiting)
                    waiting.clear()
            waiting += following
        yield bytes(waiting)


def _listed(output: Output) -> Output:
    """Arrow columns as lists, which JSON can take."""
    if len(output) == 1:
        return output
    return {key: _to_list(key[1], c) if key[0] == "kept" else c for key, c in output.items()}


def _to_list(name: str, column: Any) -> list[Any]:
    import pyarrow as pa
    import pyarrow.compute as pc

    from service.tables.cells.columns import innermost

    try:
        for part in innermost(column):
            kind = part.type
            infinite = pa.types.is_floating(kind) and pc.is_inf(part.cast(pa.float64())).true_count
            if infinite or pa.types.is_interval(kind):
                raise cannot_keep([name])
            if pa.types.is_time64(kind):  # The cast refuses nanoseconds, which Python would cut.
                part.cast(pa.time64("us"))
        cells = column.to_pylist()
        # A type's name includes those of all the types within it.
        return list(_bytes_as_text(cells) if "binary" in str(column.type) else cells)
    except (ValueError, OverflowError, KeyError):
        raise cannot_keep([name]) from None


def _bytes_as_text(value: Any) -> Any:
    """JSON has no bytes, and Python would write b'..'."""
    if isinstance(value, list | tuple):
        return list(map(_bytes_as_text, value))
    if isinstance(value, dict):
        return {key: _bytes_as_text(each) for key, each in value.items()}
    return value.decode() if isinstance(value, bytes) else value
