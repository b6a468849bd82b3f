"""A whole model as one JSON document, and the checks that a stranger's document must pass."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import orjson
from pydantic import Base64Bytes, Field, ValidationError

from fitline import replies
from fitline.options import FitOptions
from service.design.checking import fault_in
from service.design.columns.extras import named_extras
from service.design.columns.schema import KEY_USES, Stored, Use
from service.design.formula import Formula
from service.design.matrix import Design
from service.design.rows.sample import SAMPLE_ROWS
from service.model.bad_export import bad_export, require
from service.model.kinds import kind_named
from service.model.layers import Layer, Part, give_pages
from service.model.model import Model
from service.model.residual_quantiles import check_quantiles
from service.model.spec import Spec
from service.model.stored import (
    FORMAT,
    OLDEST_UNCONVERTED,
    Parameters,
    Sample,
    Statistics,
    StoredSummary,
)
from service.model.upgrading import converted, with_relations
from service.runtime.errors import ServiceError, UnusableError, quote
from service.runtime.settings import Settings
from service.tables.options import read_options
from solvers.linalg.arrays import column_norms
from solvers.linalg.compensated import Pair
from solvers.summary.summarize import LARGEST_SQUARE


class _Export(Stored):
    format: int
    description: replies.Model
    parameters: dict[str, Any]
    statistics: Statistics
    # For each layer of groups, by its digest: the pages of each part.
    layers: dict[str, dict[Part, list[Base64Bytes]]] = Field(default_factory=dict)


def export_document(
    description: bytes, parameters: bytes, statistics: bytes, layers: bytes = b""
) -> bytes:
    """The stored JSON goes out untouched, so an export is exact."""
    form = b'{"format":%d,"description":%b,"parameters":%b,"statistics":%b%b}'
    return form % (FORMAT, description, parameters, statistics, layers and b',"layers":' + layers)


def check_format(document: Any) -> None:
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise bad_export("it has no format number")
    if document["format"] > FORMAT:
        raise UnusableError(
            "newer_format",
            f"The export has format {document['format']}, and this server reads up to {FORMAT}. "
            "Upgrade Fitline.",
        )


def read_export(
    document: Any, settings: Settings, earlier: Mapping[str, Layer] | None = None
) -> Model:
    """A backup leaves out the layers that `earlier` versions had."""
    check_format(document)
    try:
        export, description = _Export.model_validate(document), document["description"]
        replies.Model.model_validate_json(orjson.dumps(description), strict=True)
        require(export.format >= 1, "its format number is unknown")
        options = _checked_options(export.description.options)
        if export.format < OLDEST_UNCONVERTED:
            model = converted(description, export.parameters, export.statistics)
        else:
            model = Model(
                description, Parameters.model_validate(export.parameters), export.statistics
            )
    except orjson.JSONEncodeError:
        raise bad_export("it is nested too deeply") from None
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        raise bad_export(f"{quote('.'.join(map(str, fault['loc'])))}: {fault['msg']}") from None
    with np.errstate(all="ignore"):
        design = _checked_design(model.spec.formula, settings)
        may_be_bare = model.spec.kind in ("least_squares", "absorbed", "losses")
        require(may_be_bare or design.width > 0, "it has no terms")
        _check_parameters(model.parameters, export.description, design)
        _check_spec(model, export.description, options)
        _check_statistics(model, export.description, design)
        grouped = bool(model.parameters.groups or model.statistics.groups)
        require(grouped == (model.spec.kind == "grouped"), "its options do not match its contents")
        give_pages(model.parameters.layers, export.layers, earlier or {})
        kind_named(model.spec.kind).check_import(model)
    return with_relations(model) if export.format < OLDEST_UNCONVERTED else model


def _checked_options(echoed: dict[str, Any]) -> FitOptions:
    try:
        options = read_options(FitOptions, echoed)
    except ServiceError as error:
        raise bad_export(f"its options are wrong ({error.detail})") from None
    same = options.model_dump(include={*echoed, "ridge"}) == echoed
    require(same and None not in echoed.values(), "its options do not match its contents")
    return options


def _checked_design(formula: Formula, settings: Settings) -> Design:
    schema = formula.reading
    features, count = set(schema.features), len(schema.features)
    require(len(features) == count, "its features repeat")
    uses = [get_args(Use).index(each.use) for each in schema.extras]
    require(
        sorted(schema.inputs) == sorted({*schema.columns})
        and bool(schema.order) == bool(uses)
        and uses == sorted(uses)
        and all((e.use in KEY_USES) == (e.kind in ("category", "code")) for e in schema.extras),
        "its key columns do not agree",
    )
    require(features >= schema.kinds.keys(), "it describes unknown features")
    require(
        set(formula.levels) == set(filter(schema.is_categorical, schema.kinds))
        and all(0 < len(labels) == len(set(labels)) for labels in formula.levels.values()),
        "its levels do not match its categories",
    )
    if fault := fault_in(formula):
        raise bad_export(fault)
    design = Design(formula)
    design.check_width(settings)
    require(
        design.plain or len({*map(frozenset, design.keys())}) == design.width, "its terms repeat"
    )
    return design


def _check_parameters(parameters: Parameters, description: replies.Model, design: Design) -> None:
    features, basis = design.schema.features, design.basis
    theta, relations, spanned = parameters.theta, parameters.relations, parameters.spanned
    require(
        (description.terms, description.features) == (design.names, features)
        and len(description.coefficients) == len(parameters.means) == design.width
        and len(theta) == design.width + 1
        and len(parameters.low)
        == len(parameters.high)
        == len(design.schema.for_prediction().columns),
        "its terms, coefficients and features differ in number or name",
    )
    higher = {column for run in basis.runs for column in run[1:]} if basis else set()
    require(
        (relations is None or len(relations.null) == design.width)
        and spanned == sorted(higher.intersection(spanned))
        and not theta[1:][spanned].any(),
        "its relations do not match its terms",
    )
    stated = theta if basis is None else basis.to_caller(Pair.of(theta))
    slack = 0.0 if basis is None else 1e-14 * abs(basis.matrix(design.width)) @ abs(theta)
    require(
        (abs(stated - [description.intercept, *description.coefficients]) <= slack).all(),
        "its coefficients differ from its parameters",
    )


def _check_spec(model: Model, description: replies.Model, options: FitOptions) -> None:
    spec, statistics, history = model.spec, model.statistics, description.history
    asked = Spec.of(spec.formula, options)
    require(
        (options.fit_intercept, options.ridge) == (spec.formula.intercept, spec.ridge)
        and (options.half_life, options.hac_lags) == (spec.half_life, spec.hac_lags)
        and (options.missing == "impute") == spec.formula.reading.imputes
        and (options.loss, options.shrink) == (spec.loss, spec.shrink)
        and spec.covariance.removesuffix("_estimates") == asked.covariance
        and (asked.lasso, asked.standardize) == (spec.lasso, spec.standardize)
        and (asked.non_negative, asked.bounds) == (spec.non_negative, spec.bounds)
        and spec.kind in (asked.kind, "imported")
        and Counter(e.use for e in spec.formula.reading.extras)
        == Counter(use for use, _ in named_extras(options))
        and (spec.half_life is None) == (statistics.squared is None)
        and (statistics.robust is None or spec.covariance != "ordinary")
        and (statistics.clusters is not None)
        == (spec.covariance == "cluster" and statistics.robust is not None)
        and (spec.kind == "absorbed") == (model.parameters.effects is not None)
        and (spec.converged, spec.has_statistics)
        == (description.solver.converged, statistics.summary is not None),
        "its options do not match its contents",
    )
    schema, plain = spec.formula.reading, spec.loss == "squared"
    require(
        (spec.kind != "losses") == plain == (model.parameters.loss is None)
        and plain == (statistics.loss is None)
        and len(schema.outcomes) == 2 * (spec.loss == "logistic")
        and schema.counts == (spec.loss == "poisson")
        and (schema.counts or not schema.positions("exposure_column")),
        "its loss does not match its contents",
    )
    require(history is None or len(history.loss) == len(history.iterations), "its history is cut")


def _check_statistics(model: Model, description: replies.Model, design: Design) -> None:
    statistics, theta = model.statistics, model.parameters.theta
    for summary in (statistics.summary, statistics.squared, statistics.robust):
        if summary is not None:
            _check_summary(summary, design.width, description.rows)
    if statistics.summary is not None:
        whole = statistics.summary.summary()
        size = column_norms(whole.factor_with_ones()) @ np.append(abs(theta), 1.0)
        gap = whole.squared_error(theta[0], theta[1:]) ** 0.5 - statistics.squared_error**0.5
        require(abs(gap) <= 1e-6 * size, "its summary is not that of its coefficients")
    if (spread := statistics.spread) is not None:
        sizes = {len(spread.weights), len(spread.means), len(spread.squares)}
        require(sizes == {len(design.schema.features)}, "its features' spread has the wrong size")
    if statistics.residual_quantiles is not None:
        check_quantiles(statistics.residual_quantiles, expected=model.spec.biased)
    if statistics.sample is not None:
        _check_sample(statistics.sample, design)


def _check_summary(summary: StoredSummary, terms: int, rows: int) -> None:
    height, width = summary.factor_rows, terms + 1
    require(
        summary.rows == rows
        and len(summary.mean_high) == len(summary.mean_low) == width
        and height <= width
        and len(summary.factor) == height * width - height * (height - 1) // 2,
        "its summary has the wrong size",
    )
    mean = abs(summary.mean_high) + abs(summary.mean_low)
    size = summary.factor @ summary.factor + summary.weight * (mean @ mean)
    require(size < LARGEST_SQUARE * width, "its summary overflows")


def _check_sample(sample: Sample, design: Design) -> None:
    schema = design.schema.for_prediction()
    rows, width = len(sample.target), len(schema.columns)
    require(
        0 < rows <= SAMPLE_ROWS
        and len(sample.values) == rows * width
        and sample.levels.keys() == {*design.known, *schema.positions(*KEY_USES)},
        "its sample has the wrong size",
    )
    for position, labels in sample.levels.items():
        codes = sample.chunk().values[:, position]
        require(np.isin(codes, np.arange(len(labels))).all(), "its sample has unknown levels")
