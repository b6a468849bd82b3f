"""A prediction's outputs as JSON, without holding a long one in memory."""

from collections.abc import Iterator
from typing import Any

import orjson

from service.models.prediction import Output, Prediction
from service.runtime.scratch import Scratch
from service.web.outputs.tables import cannot_keep
from service.web.reply import dumps

_SENT_BYTES = 256 * 1024


class PredictionJson:
    """Each column's text lies in stretches of one spool, and is spliced in as the reply is sent."""

    def __init__(self, prediction: Prediction, outputs: Iterator[Output], scratch: Scratch) -> None:
        self._prediction, self._spool = prediction, scratch.spool()
        self._extents: dict[tuple[str, str], list[tuple[int, int]]] = {}
        self._columns = _listed(next(outputs))
        for output in outputs:
            if not self._extents:
                self._spill(self._columns)
            self._spill(_listed(output))
        for index, key in enumerate(self._extents):
            # A mark for the splice. JSON escapes every other NUL.
            self._columns[key] = orjson.Fragment(b"[\0%d\0]" % index)

    def _spill(self, columns: Output) -> None:
        for key, column in columns.items():
            extents = self._extents.setdefault(key, [])
            data = (b"," if extents else b"") + dumps(column)[1:-1]
            extents.append((self._spool.size, len(data)))
            self._spool.write(data)

    def finish(self, timing: dict[str, float]) -> tuple[Iterator[bytes], int]:
        """The document's pieces, and their size."""
        prediction = self._prediction
        document: dict[str, Any] = {"model": prediction.predictor.reference}
        for (group, name), column in self._columns.items():
            (document.setdefault(group, {}) if group else document)[name] = column
        if "contributions" in document:
            document["baseline"] = prediction.baseline
        text = dumps(document | {"warnings": prediction.notices(), "timing": timing})
        if not self._extents:
            return iter([text]), len(text)
        parts = text.split(b"\0")
        return self._spliced(parts), self._spool.size + sum(map(len, parts[::2]))

    def _spliced(self, parts: list[bytes]) -> Iterator[bytes]:
        waiting, columns = bytearray(parts[0]), list(self._extents.values())
        for mark, following in zip(parts[1::2], parts[2::2], strict=True):
            for extent in columns[int(mark)]:
                waiting += self._spool.read(*extent)
                if len(waiting) >= _SENT_BYTES:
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
    try:
        return list(column.to_pylist())
    except (ValueError, OverflowError, KeyError):
        raise cannot_keep([name]) from None
