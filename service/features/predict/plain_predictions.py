"""The commonest request: clean rows for a cached model, with no options.

Tables, batches and option checks would take longer than the rest of it. Anything else, every
error included, is left to the general path, which reads and multiplies with the same code.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from fitline import media
from fitline.npy import npy_header
from service.design.rows.chunks import all_finite
from service.design.rows.features import clean_values
from service.design.terms.term import Codes
from service.features.predict.answering import INLINE_BYTES
from service.features.predict.outputs.formats import OFFERS, prediction_headers
from service.http.call import Call
from service.http.downloads import as_download
from service.http.negotiation import negotiate
from service.http.reply import Reply, dumps
from service.model.predictor import Predictor, Texts, inestimable_notices
from service.runtime.errors import ServiceError
from service.runtime.notices import Notice
from service.runtime.settings import Settings
from service.runtime.timing import Stopwatch
from service.storage.cache import ModelCache
from service.tables.cells.style import Style
from service.tables.formats import json_scan
from service.tables.formats.json_rows import FEW_ROWS
from service.tables.formats.npy import small_matrix
from service.tables.payload import parse_content_type
from solvers.linalg.arrays import Floats

# Predictions, and the notices that go with them.
Found: TypeAlias = tuple[Floats, list[Notice]]

# Of terms, in all the rows. More are left to the general path, which can use a thread.
_MOST_CELLS = 1 << 18
_BEFORE_MATRIX = re.compile(rb'{"model": ?"([\w.@-]+)", ?"X": ?(?=\[\[)')
_MODEL_QUERY = re.compile(rb"model=((?:[\w.@-]|%40)+)")


@lru_cache(maxsize=64)
def _formats(content_type: bytes, accept: bytes) -> tuple[str, str | None]:
    return parse_content_type(content_type.decode("latin-1"))[0], negotiate(accept, OFFERS)


def answer_plainly(call: Call, data: bytes) -> Reply | None:
    """None leaves the request, and any error in it, to the general path."""
    header, query = call.headers.get, call.scope["query_string"]
    sent, accepted = _formats(header(b"content-type", b""), header(b"accept", b""))
    if accepted not in (media.JSON, media.NPY):
        return None
    match = _MODEL_QUERY.fullmatch(query) if sent == media.NPY else None
    if not (match or (sent == media.JSON and not query)):
        return None
    if not 0 < (length := len(data)) <= INLINE_BYTES[sent]:
        return None
    watch, reply = Stopwatch(), None
    if match:
        model = match[1].replace(b"%40", b"@")
        reply = _predict_matrix(call, model, partial(small_matrix, data), watch)
    elif length <= json_scan.SMALL_BYTES:
        try:
            reply = predict_document(json_scan.loads(data), call.services.cache, watch)
        except ServiceError:
            return None
    if not (reply or match) and (start := _BEFORE_MATRIX.match(data)) and data.endswith(b"]]}"):
        grid = partial(json_scan.json_grid, data[start.end() : -1])
        reply = _predict_matrix(call, start[1], grid, watch)
    if reply is None:
        return None
    headers = prediction_headers(reply["model"], reply["warnings"], reply["timing"])
    if accepted == media.JSON:
        return Reply(dumps(reply), accepted, 200, headers)
    body = npy_header(reply["predictions"].shape) + reply["predictions"].tobytes()
    return Reply(body, accepted, 200, headers + as_download("predictions", accepted))


def predict_document(document: Any, cache: ModelCache, watch: Stopwatch) -> dict[str, Any] | None:
    """The reply, or None if the request is not of that kind."""
    if type(document) is not dict or len(document) != 2 or type(document.get("model")) is not str:
        return None
    predictor, named = cache.fresh(document["model"]), "records" in document
    rows = document.get("records" if named else "X")
    if predictor is None or type(rows) is not list or not 0 < len(rows) <= FEW_ROWS:
        return None
    schema = predictor.schema
    width, keys = len(schema.inputs), schema.columns if named else predictor.places
    for row in rows:
        if not (type(row) is dict if named else type(row) is list and len(row) == width):
            return None
    read = predictor.read_clean(rows, keys)
    return None if read is None else _reply(predictor, _predict(predictor, *read, watch), watch)


def predict_together(documents: list[Any], cache: ModelCache) -> list[dict[str, Any] | None]:
    """The replies to those that ask for one row on a plain `line`, in one product for each width.

    They share one timing. Apart, each would spend longer calling NumPy than on all the rest.
    """
    watch, by_width = Stopwatch(), defaultdict(list)
    replies: list[dict[str, Any] | None] = [None] * len(documents)
    for index, document in enumerate(documents):
        if type(document) is dict and len(document) == 2:
            model, rows = document.get("model"), document.get("X")
            predictor = cache.fresh(model) if type(model) is str else None
            if predictor is None or (line := predictor.line) is None or type(rows) is not list:
                continue
            if len(rows) == 1 and type(row := rows[0]) is list and len(row) + 1 == len(line):
                by_width[len(row)].append((index, predictor.reference, line, row))
    timing: dict[str, float] = {}
    for group in by_width.values():
        indices, models, lines, rows = zip(*group, strict=True)
        if (values := clean_values(rows, None, {}, Style())) is None:
            continue
        watch.lap("parse_ms")
        thetas = np.array(lines)
        fitted = (np.vecdot(values, thetas[:, 1:]) + thetas[:, 0]).tolist()
        watch.lap("compute_ms")
        for index, model, value in zip(indices, models, fitted, strict=True):
            if math.isfinite(value):
                replies[index] = {
                    "model": model,
                    "predictions": [value],
                    "warnings": (),
                    "timing": timing,
                }
    timing |= watch.report()
    return replies


def _predict_matrix(
    call: Call, model: bytes, read: Callable[[], Floats | None], watch: Stopwatch
) -> dict[str, Any] | None:
    predictor = call.services.cache.fresh(model.decode())
    if predictor is None or not takes_numbers(predictor) or (values := read()) is None:
        return None
    found = predict_inputs(predictor, values, {}, call.services.settings, watch)
    return _reply(predictor, found, watch)


def takes_numbers(predictor: Predictor) -> bool:
    """Whether an array can hold its rows as they stand. Ask before parsing, not to parse twice."""
    schema = predictor.schema
    return not (predictor.dates or (schema.signs and (schema.kinds or schema.extras)))


def predict_inputs(
    predictor: Predictor, values: Floats, texts: Texts, settings: Settings, watch: Stopwatch
) -> Found | None:
    """`values` has a column for each of the model's inputs, with zeros for those in `texts`."""
    (rows, width), design, places = values.shape, predictor.design, predictor.places
    if width != len(predictor.schema.inputs):
        return None
    terms = design.width if predictor.builds_terms else design.entries
    if rows * terms > _MOST_CELLS or rows * width > settings.max_cells:
        return None
    if not _finite(values := predictor.style.without_missing(values)):
        return None
    if places and places != [*range(width)]:
        values = values[:, places]
    codes = predictor.clean_codes(values, texts)
    return None if codes is None else _predict(predictor, values, codes, watch)


def _finite(values: Floats) -> bool:
    """False may also mean only that their sum overflows."""
    if values.size > FEW_ROWS:
        return all_finite(values)
    return math.isfinite(sum((values if values.ndim == 1 else values.ravel()).tolist()))


def _predict(predictor: Predictor, values: Floats, codes: Codes, watch: Stopwatch) -> Found | None:
    """None if a row is at fault. The caller has told NumPy not to warn of that."""
    watch.lap("parse_ms")
    for position, unseen in predictor.unseen_derived:
        if (found := codes[position]).item(found.argmax()) == unseen:  # It is the highest code.
            return None
    fitted = predictor.fitted(values, codes)
    predictions = np.ascontiguousarray(predictor.in_target_units(fitted))
    # A value outside a function's domain can give a logarithm of -inf, and so a prediction of 0.
    if not (_finite(fitted) and (predictions is fitted or _finite(predictions))):
        return None
    unsure = predictor.inestimable(values, codes)
    watch.lap("compute_ms")
    return predictions, [] if unsure is None else inestimable_notices(int(unsure.sum()))


def _reply(predictor: Predictor, found: Found | None, watch: Stopwatch) -> dict[str, Any] | None:
    if found is None:
        return None
    return {
        "model": predictor.reference,
        "predictions": found[0],
        "warnings": found[1],
        "timing": watch.report(),
    }
