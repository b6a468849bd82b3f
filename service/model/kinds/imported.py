"""A linear model that was fitted elsewhere, of which only the coefficients are known."""

from typing import Any

import numpy as np

from fitline.options import PlainModel, PredictOptions
from service.design.columns.schema import Schema
from service.design.formula import Formula
from service.design.matrix import Design
from service.design.terms import Numbers
from service.model.bad_export import require
from service.model.kinds.least_squares import Kind, cannot_append
from service.model.model import Model
from service.model.predictor import Predictor
from service.model.spec import Spec
from service.model.stored import Parameters, Statistics
from service.runtime.errors import ConflictError, UnusableError, quote
from service.runtime.notices import counted
from service.runtime.settings import Settings
from service.tables.names import clean_name

_SOLVER = {
    **dict.fromkeys(("requested", "used", "method"), "none"),
    "reason": "Fitted elsewhere, and imported.",
    "iterations": 0,
    "converged": True,
    "device": "cpu",
}


def plain_model(given: PlainModel, settings: Settings) -> Model:
    features, target = list(map(clean_name, given.features)), clean_name(given.target)
    _check_names(features, target, len(given.coefficients))
    schema = Schema(features=features, target=target, log_target=given.log_target)
    formula = Formula(reading=schema, terms=[Numbers(first=0, count=len(features))], intercept=True)
    Design(formula).check_width(settings)
    # With no training rows, `explain` measures from the row of zeros.
    zeros = np.zeros(len(features))
    parameters = Parameters(
        spec=Spec(formula=formula, kind="imported", has_statistics=False),
        theta=np.array([given.intercept, *given.coefficients]),
        means=zeros,
        low=zeros,
        high=zeros,
    )
    options = {"fit_intercept": True, "ridge": 0.0} | given.model_dump(
        include={"log_target"}, exclude_defaults=True
    )
    description: dict[str, Any] = {
        "target": target,
        "features": features,
        "terms": features,
        "intercept": given.intercept,
        "coefficients": given.coefficients,
        "rows": 0,
        "rows_dropped": 0,
        "rank": None,
        "options": options,
        "solver": _SOLVER,
        "metrics": {"train": dict.fromkeys(("mse", "rmse", "r2"))},
        "warnings": [],
    }
    return Model(description, parameters, Statistics(squared_error=0.0))


def _check_names(features: list[str], target: str, coefficients: int) -> None:
    if len(features) != coefficients:
        raise UnusableError(
            "length_mismatch",
            f"There are {counted(len(features), 'feature')} but "
            f"{counted(coefficients, 'coefficient')}. Give one for each, and the intercept apart.",
        )
    seen = set()
    for name in [*features, target]:
        if not name or name in seen:
            fault = f"{quote(name)} is there twice" if name else "one is empty"
            detail = f"Each of features and target ({quote(target)}) needs its own name: {fault}."
            raise UnusableError("invalid_option", detail)
        seen.add(name)


class _Predictor(Predictor):
    def check(self, options: PredictOptions) -> None:
        if options.check_range:
            raise ConflictError(
                "no_range",
                "check_range needs the training rows' range, and this model was imported as plain "
                "coefficients. Leave check_range out, or fit the model here.",
            )


class Imported(Kind):
    def check_append(self, spec: Spec) -> None:
        raise cannot_append("This model was imported as plain coefficients.")

    def predictor(self, name: str, version: int, parameters: Parameters) -> Predictor:
        return _Predictor(name, version, parameters)

    def check_import(self, model: Model) -> None:
        spec = model.spec
        bare = Spec(formula=spec.formula, kind="imported", has_statistics=False)
        require(
            Design(spec.formula).plain
            and spec == bare
            and not model.statistics.model_dump(exclude_defaults=True, exclude={"squared_error"}),
            "it holds more than an imported model can",
        )


KIND = Imported()
