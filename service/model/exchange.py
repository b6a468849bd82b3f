"""A whole model as one JSON document, and the checks that a stranger's document must pass."""

from typing import Any

import numpy as np
import orjson
from pydantic import ValidationError

from fitline import replies
from fitline.options import FitOptions
from service.design.columns.schema import Stored
from service.design.matrix import Terms
from service.design.rows.sample import SAMPLE_ROWS
from service.model.model import Model
from service.model.stored import FORMAT, Parameters, Sample, Statistics, StoredSummary
from service.model.upgrading import upgraded, with_current_terms
from service.runtime.errors import ServiceError, UnusableError, quote
from service.runtime.settings import Settings
from service.tables.options import read_options
from solvers.linalg.arrays import column_norms
from solvers.linalg.compensated import Pair
from solvers.summary.summarize import LARGEST_SQUARE


class Export(Stored):
    """One version of a model, whole."""

    format: int
    description: replies.Model
    parameters: Parameters
    statistics: Statistics


def export_document(description: bytes, parameters: bytes, statistics: bytes) -> bytes:
    """The stored JSON goes out untouched, so an export is exact."""
    form = b'{"format":%d,"description":%b,"parameters":%b,"statistics":%b}'
    return form % (FORMAT, description, parameters, statistics)


def _refusal(reason: str) -> UnusableError:
    return UnusableError(
        "invalid_model", f"This is not a usable export: {reason}. Export the model again."
    )


def check_format(document: Any) -> None:
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise _refusal("it has no format number")
    if document["format"] > FORMAT:
        raise UnusableError(
            "newer_format",
            f"The export has format {document['format']}, and this server reads up to {FORMAT}. "
            "Upgrade Fitline.",
        )


def read_export(document: Any, settings: Settings) -> Model:
    check_format(document)
    try:
        export = Export.model_validate(document)
        replies.Model.model_validate_json(orjson.dumps(document["description"]), strict=True)
    except orjson.JSONEncodeError:
        raise _refusal("it is nested too deeply") from None
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        raise _refusal(f"{quote('.'.join(map(str, fault['loc'])))}: {fault['msg']}") from None
    model = Model(document["description"], export.parameters, export.statistics)
    model = with_current_terms(model, export.format)
    with np.errstate(all="ignore"):
        _check(export.model_copy(update={"parameters": model.parameters}), settings)
    return upgraded(model, export.format)


def _require(holds: object, reason: str) -> None:
    if not holds:
        raise _refusal(reason)


def _check(export: Export, settings: Settings) -> None:
    description, parameters, statistics = export.description, export.parameters, export.statistics
    encoding, schema = parameters.encoding, parameters.encoding.reading
    features = set(schema.features)
    _require(export.format >= 1, "its format number is unknown")
    _require(0 < len(features) == len(schema.features), "its features repeat or are absent")
    _require(features >= {*schema.kinds, *encoding.centres}, "it describes unknown features")
    _require(
        set(encoding.levels) == set(filter(schema.is_categorical, schema.kinds))
        and all(0 < len(labels) == len(set(labels)) for labels in encoding.levels.values()),
        "its levels do not match its categories",
    )
    _require(
        all(a != b and features >= {a, b} for a, b in encoding.interactions),
        "an interaction names an unknown feature",
    )
    terms = Terms(encoding)
    terms.check_count(settings)
    _require(
        (description.terms, description.features) == (terms.names, schema.features)
        and len(description.coefficients) == len(parameters.means) == terms.count
        and len(parameters.theta) == terms.count + 1
        and len(parameters.low) == len(parameters.high) == len(features),
        "its terms, coefficients and features differ in number or name",
    )
    powers = {first + k for _, first in terms.powered for k in range(1, encoding.degree)}
    theta, relations, spanned = parameters.theta, parameters.relations, parameters.spanned
    _require(
        (relations is None or len(relations.null) == terms.count)
        and spanned == sorted(powers.intersection(spanned))
        and not theta[1:][spanned].any(),
        "its relations do not match its terms",
    )
    stated = theta if terms.basis is None else terms.basis.to_caller(Pair.of(theta))
    slack = (
        0.0 if terms.basis is None else 1e-14 * abs(terms.basis.matrix(terms.count)) @ abs(theta)
    )
    _require(
        (abs(stated - [description.intercept, *description.coefficients]) <= slack).all(),
        "its coefficients differ from its parameters",
    )
    try:
        options = read_options(FitOptions, description.options)
    except ServiceError as error:
        raise _refusal(f"its options are wrong ({error.detail})") from None
    _require(
        options.model_dump(include=set(description.options) | {"ridge"}) == description.options
        and None not in description.options.values()
        and options.fit_intercept == encoding.fit_intercept
        and (options.half_life is None) == (statistics.squared is None),
        "its options do not match its contents",
    )
    history = description.history
    _require(history is None or len(history.loss) == len(history.iterations), "its history is cut")
    for summary in (statistics.summary, statistics.squared, statistics.robust):
        if summary is not None:
            _check_summary(summary, terms.count, description.rows)
    if statistics.summary is not None:
        squares = statistics.summary.summary().squared_error(theta[0], theta[1:])
        _require(
            _explains(statistics, squares, theta), "its summary is not that of its coefficients"
        )
    if statistics.sample is not None:
        _check_sample(statistics.sample, terms)


def _explains(statistics: Statistics, error: float, theta: Any) -> bool:
    assert statistics.summary is not None
    factor = statistics.summary.summary().factor_with_ones()
    size = column_norms(factor) @ np.append(abs(theta), 1.0)
    return bool(abs(error**0.5 - statistics.squared_error**0.5) <= 1e-6 * size)


def _check_summary(summary: StoredSummary, terms: int, rows: int) -> None:
    height, width = summary.factor_rows, terms + 1
    _require(
        summary.rows == rows
        and len(summary.mean_high) == len(summary.mean_low) == width
        and height <= width
        and len(summary.factor) == height * width - height * (height - 1) // 2,
        "its summary has the wrong size",
    )
    mean = abs(summary.mean_high) + abs(summary.mean_low)
    size = summary.factor @ summary.factor + summary.weight * (mean @ mean)
    _require(size < LARGEST_SQUARE * width, "its summary overflows")


def _check_sample(sample: Sample, terms: Terms) -> None:
    rows, width = len(sample.target), len(terms.encoding.reading.features)
    _require(
        0 < rows <= SAMPLE_ROWS
        and len(sample.values) == rows * width
        and sample.levels.keys() == terms.levels.keys(),
        "its sample has the wrong size",
    )
    for position, labels in sample.levels.items():
        codes = sample.chunk().values[:, position]
        _require(np.isin(codes, np.arange(len(labels))).all(), "its sample has unknown levels")
