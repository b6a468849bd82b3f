"""Logistic, Poisson and Huber regression."""

import math
from typing import Any

from fitline.options import FitOptions, PredictOptions, SummaryOptions
from service.design.columns.outcomes import meaning
from service.design.rows.dataset import Dataset
from service.model.bad_export import require
from service.model.conflicts import conflict
from service.model.intervals import Intervals, LinearIntervals
from service.model.kinds.least_squares import Kind, cannot_append, refuse_group
from service.model.kinds.losses.onnx_link import linked_onnx
from service.model.kinds.losses.predictor import LossPredictor
from service.model.kinds.losses.training import scale_of, train_loss
from service.model.model import Model
from service.model.predictor import Predictor
from service.model.spec import Obstacle, Spec
from service.model.stored import Parameters
from service.model.summary import summarize_model
from service.model.training import Trained
from service.runtime.errors import UnusableError
from solvers.rows.splits import Folds
from solvers.solution import Options


class Losses(Kind):
    takes = frozenset(
        {"positive", "exposure_column", "ridge", "standardize", "cv", "log_target"}
        | {"robust_errors", "cluster", "hac_lags", "max_iterations", "device"}
    )

    def check_options(self, options: FitOptions) -> None:
        loss = f"loss={options.loss}"
        if options.log_target and options.loss != "huber":
            raise conflict(loss, "log_target", "the loss has a scale of its own")
        if options.device == "gpu":
            raise conflict(loss, "device=gpu")

    def train(
        self,
        spec: Spec,
        dataset: Dataset,
        solving: Options,
        *,
        folds: Folds | None = None,
        parent: Model | None = None,
    ) -> Trained:
        return train_loss(spec, dataset, solving)

    def check_append(self, spec: Spec) -> None:
        raise cannot_append(f"A model with loss={spec.loss} needs every row, and keeps none.")

    def predictor(self, name: str, version: int, parameters: Parameters) -> Predictor:
        return LossPredictor(name, version, parameters)

    def intervals(self, model: Model) -> Intervals | Obstacle:
        inference = model.inference()
        obstacle = model.why_no_inference(inference) or model.why_no_sandwich()
        return obstacle or _ConfidenceIntervals(inference)

    def summary(self, model: Model, options: SummaryOptions) -> dict[str, Any]:
        refuse_group(options.group)
        summary = summarize_model(model, options.level, options.covariance, figures=_figures(model))
        named = {"loss": model.spec.loss, "positive": model.options.get("positive")}
        named |= {name: model.description.get(name) for name in ("scale", "outliers")}
        return summary | {name: value for name, value in named.items() if value is not None}

    def onnx(self, predictor: Predictor) -> bytes:
        return linked_onnx(predictor)

    def check_import(self, model: Model) -> None:
        spec, schema, own = model.spec, model.spec.formula.reading, model.parameters.loss
        stored, outcomes = model.statistics.loss, [*map(meaning, schema.outcomes)]
        require(
            own is not None
            and stored is not None
            and spec.converged
            and spec.has_statistics
            and (own.scale is not None) == (spec.loss == "huber")
            and (spec.loss == "huber" or (stored.sigma == 1 and not schema.log_target))
            and len(set(outcomes)) == len(outcomes)
            and (not outcomes or schema.outcomes[-1] == model.options.get("positive"))
            and model.description.get("scale") == scale_of(spec),
            "its loss does not match its contents",
        )


class _ConfidenceIntervals(LinearIntervals):
    def check(self, options: PredictOptions) -> None:
        if options.interval == "prediction":
            raise UnusableError(
                "conflicting_option",
                "interval=prediction and this model's loss cannot be used together, since its "
                "noise is not normal. Use interval=confidence.",
            )


def _figures(model: Model) -> dict[str, Any]:
    stored, own, rows = model.statistics.loss, model.parameters.loss, model.description["rows"]
    assert stored is not None
    assert own is not None
    train = model.description["metrics"]["train"]
    figures = {
        key: train[key] for key in ("deviance", "null_deviance", "pseudo_r2") if key in train
    }
    if model.spec.loss == "poisson":
        figures["dispersion"] = stored.dispersion
    if model.spec.ridge:
        return figures
    parameters = model.system.rank + model.system.fit_intercept
    figures |= {"sigma": own.scale, "df_residual": rows - parameters}
    if (likelihood := stored.log_likelihood) is not None:
        figures |= {
            "log_likelihood": likelihood,
            "aic": 2 * parameters - 2 * likelihood,
            "bic": math.log(rows) * parameters - 2 * likelihood,
        }
    return figures


KIND = Losses()
