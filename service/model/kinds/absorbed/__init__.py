"""Least squares with fixed effects: an intercept for each value of the columns in `absorb`."""

from typing import Any

from fitline.options import FitOptions, SummaryOptions
from service.design.rows.dataset import Dataset
from service.model.conflicts import conflict
from service.model.intervals import Intervals
from service.model.kinds.absorbed.checking import check_effects
from service.model.kinds.absorbed.predicting import AbsorbedIntervals, AbsorbedPredictor
from service.model.kinds.absorbed.training import train_absorbed
from service.model.kinds.least_squares import Kind, cannot_append
from service.model.model import Model
from service.model.predictor import Predictor
from service.model.scoring import defined
from service.model.spec import Obstacle, Spec
from service.model.stored import Parameters
from service.model.training import Trained
from solvers.absorbing.fitting import within_r2
from solvers.rows.splits import Folds
from solvers.solution import Options


class Absorbed(Kind):
    takes = frozenset(
        {"solver", "ridge", "standardize", "cv", "log_target", "device"}
        | {"robust_errors", "cluster", "hac_lags"}
    )

    def check_options(self, options: FitOptions) -> None:
        if not options.fit_intercept:
            raise conflict("absorb", "fit_intercept=false", "the effects are intercepts")
        if options.solver not in ("auto", "closed_form"):
            raise conflict("absorb", f"solver={options.solver}")
        if options.device == "gpu":
            raise conflict("absorb", "device=gpu")
        if options.standardize and options.ridge:
            raise conflict("absorb", "standardize")

    def train(
        self,
        spec: Spec,
        dataset: Dataset,
        solving: Options,
        *,
        folds: Folds | None = None,
        parent: Model | None = None,
    ) -> Trained:
        return train_absorbed(spec, dataset, parent)

    def check_append(self, spec: Spec) -> None:
        super().check_append(spec)
        if len(spec.formula.reading.positions("absorb")) > 1:
            raise cannot_append("The effects of several columns in absorb need every row.")

    def predictor(self, name: str, version: int, parameters: Parameters) -> Predictor:
        return AbsorbedPredictor(name, version, parameters)

    def intervals(self, model: Model) -> Intervals | Obstacle:
        if model.statistics.level_means is None or model.spec.covariance != "ordinary":
            reason = (
                "With absorb they need a single column, and no robust_errors, cluster or hac_lags. "
                "Use /summary or /test for the intervals of coefficients."
            )
            return Obstacle("absorb", reason)
        inference = model.inference()
        return model.why_no_inference(inference) or AbsorbedIntervals(
            inference, model.statistics.level_means
        )

    def summary(self, model: Model, options: SummaryOptions) -> dict[str, Any]:
        share = within_r2(model.system, model.statistics.squared_error)
        return super().summary(model, options) | {"within_r2": defined(share)}

    def check_import(self, model: Model) -> None:
        check_effects(model)


KIND = Absorbed()
