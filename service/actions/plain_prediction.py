"""The commonest request: a few clean rows for a cached model, with no options.

Tables, batches and option checks would take longer than the rest of it. Anything else, every
error included, is left to the general path, which reads and multiplies with the same code.
"""

import math
from typing import Any

import numpy as np

from service.encoding.chunks import Chunk
from service.encoding.features import clean_values
from service.reading.json_rows import FEW_ROWS
from service.runtime.timing import Stopwatch
from service.storage.cache import ModelCache


@np.errstate(all="ignore")
def predict_plainly(document: Any, cache: ModelCache, watch: Stopwatch) -> dict[str, Any] | None:
    """The reply, or None if the request is not of that kind."""
    if type(document) is not dict or len(document) != 2 or type(document.get("model")) is not str:
        return None
    predictor, named = cache.fresh(document["model"]), "records" in document
    rows = document.get("records" if named else "X")
    if predictor is None or type(rows) is not list or not 0 < len(rows) <= FEW_ROWS:
        return None
    features, terms = predictor.schema.features, predictor.terms
    if predictor.schema.has_dates:
        return None
    for row in rows:
        if not (type(row) is dict if named else type(row) is list and len(row) == len(features)):
            return None
    values = clean_values(rows, features if named else None, terms.known, predictor.style)
    if values is None:
        return None
    codes = terms.codes(Chunk(values, terms.levels)) if terms.levels else {}
    watch.lap("parse_ms")
    predictions = predictor.predict(values, codes).tolist()
    if not math.isfinite(sum(predictions)):
        return None
    watch.lap("compute_ms")
    return {
        "model": predictor.reference,
        "predictions": predictions,
        "warnings": [],
        "timing": watch.report(),
    }
