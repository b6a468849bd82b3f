"""Steers half of Schemathesis's requests past the first checks, which refuse nearly all of them."""

import random
import zlib

import schemathesis

ROWS = {"X": [[1], [2], [3], [5], [8], [9]], "y": [2, 3, 5, 6, 9, 12]}


@schemathesis.hook
def before_call(context, case, kwargs):
    chance = random.Random(zlib.crc32(repr((case.query, case.body, case.path_parameters)).encode()))
    if chance.random() < 0.5:
        return
    known = {"name": "demo", "ref": "demo", "version": "1"}
    case.path_parameters = {k: known.get(k, v) for k, v in (case.path_parameters or {}).items()}
    documented = case.operation.definition.raw.get("requestBody", {}).get("content", {})
    if "text/csv" not in documented:
        return
    # Usable rows, with one or two of the generated options.
    options = list(case.query.items()) if isinstance(case.query, dict) else []
    case.query = dict(chance.sample(options, min(len(options), chance.choice([1, 2]))))
    case.query.pop("model", None)
    case.media_type = "application/json"
    case.body = {"X": ROWS["X"]} if case.path == "/predict" else dict(ROWS)
    if case.path in ("/predict", "/evaluate"):
        case.body["model"] = "demo"
