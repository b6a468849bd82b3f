"""What a kind of model does. Least squares does it so, and the others override what differs."""

from typing import Any, ClassVar

from fitline.options import FitOptions, HypothesisOptions, SummaryOptions
from service.design.rows.dataset import Dataset
from service.model.coefficients import CoefficientTable, bare_estimates, page_of
from service.model.contrasts import check_hypotheses
from service.model.intervals import Intervals, LinearIntervals
from service.model.model import Model
from service.model.onnx_graph import to_onnx
from service.model.predictor import Predictor
from service.model.residual_quantiles import QuantileIntervals
from service.model.spec import Obstacle, Spec
from service.model.stored import Parameters
from service.model.summary import summarize_model
from service.model.training import Trained, train
from service.runtime.errors import ConflictError, UnusableError
from solvers.rows.splits import Folds
from solvers.solution import Options

DESCENT_OPTIONS = frozenset({"solver", "learning_rate", "max_iterations", "tolerance", "history"})


class Kind:
    # Of the options that not every kind takes, those that this one does. The rest are refused.
    takes: ClassVar[frozenset[str]] = DESCENT_OPTIONS | {
        *("ridge", "tune_ridge", "standardize", "half_life", "cv", "log_target", "device"),
        *("robust_errors", "cluster", "hac_lags"),
    }

    def check_options(self, options: FitOptions) -> None:
        """Refuse what `takes` cannot express. No row has been read yet."""

    def train(
        self,
        spec: Spec,
        dataset: Dataset,
        solving: Options,
        *,
        folds: Folds | None = None,
        parent: Model | None = None,
    ) -> Trained:
        """With a `parent`, this is an append."""
        return train(spec, dataset, solving, folds=folds, parent=parent)

    def check_append(self, spec: Spec) -> None:
        spec.require_statistics()
        if spec.covariance in ("cluster", "hac"):
            option = "cluster" if spec.covariance == "cluster" else "hac_lags"
            raise cannot_append(f"The errors of a model with {option} need every row.")

    def predictor(self, name: str, version: int, parameters: Parameters) -> Predictor:
        return Predictor(name, version, parameters)

    def intervals(self, model: Model) -> Intervals | Obstacle:
        if (quantiles := model.statistics.residual_quantiles) is not None:
            return QuantileIntervals(quantiles)
        if model.spec.biased and (obstacle := model.spec.why_no_errors()):
            advice = "Or, for interval=prediction, fit all the rows at once with cv."
            return Obstacle(obstacle.code, f"{obstacle.reason} {advice}")
        inference = model.inference()
        return model.why_no_inference(inference) or LinearIntervals(inference)

    def summary(self, model: Model, options: SummaryOptions) -> dict[str, Any]:
        refuse_group(options.group)
        return summarize_model(model, options.level, options.covariance)

    def test(self, model: Model, options: HypothesisOptions) -> dict[str, Any]:
        refuse_group(options.group)
        return check_hypotheses(model, options)

    def coefficients(
        self, model: Model, group: list[str] | None, cursor: str, limit: int | None
    ) -> CoefficientTable:
        """With no `limit`, the whole table."""
        if not (model.spec.has_statistics or group):
            return page_of(bare_estimates(model), cursor, limit)
        return page_of(self.summary(model, SummaryOptions(group=group))["estimates"], cursor, limit)

    def onnx(self, predictor: Predictor) -> bytes:
        return to_onnx(predictor)

    def check_import(self, model: Model) -> None:
        """Refuse, with `require`, a stranger's model whose parts of this kind do not agree."""


def cannot_append(reason: str) -> ConflictError:
    return ConflictError("cannot_append", f"{reason} Fit afresh on all the rows.")


def refuse_group(group: list[str] | None) -> None:
    if group:
        detail = "group needs a model that was fitted with group_by. Leave it out."
        raise UnusableError("conflicting_option", detail)


KIND = Kind()
