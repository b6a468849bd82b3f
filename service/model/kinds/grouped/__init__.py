"""`group_by`: a least-squares fit for each key, which `shrink` pulls towards the others."""

from typing import Any

from fitline.options import FitOptions, HypothesisOptions, SummaryOptions
from service.design.rows.dataset import Dataset
from service.model.coefficients import CoefficientTable
from service.model.conflicts import conflict
from service.model.intervals import Intervals
from service.model.kinds.grouped.checking import check_groups
from service.model.kinds.grouped.coefficients import group_coefficients
from service.model.kinds.grouped.intervals import GroupIntervals
from service.model.kinds.grouped.predictor import GroupedPredictor
from service.model.kinds.grouped.summary import summarize_grouped
from service.model.kinds.grouped.table import GroupTable
from service.model.kinds.grouped.training import train_groups
from service.model.kinds.grouped.views import chosen_model
from service.model.kinds.least_squares import Kind
from service.model.model import Model
from service.model.predictor import Predictor
from service.model.spec import Obstacle, Spec
from service.model.stored import Parameters
from service.model.training import Trained
from service.runtime.errors import ConflictError, UnusableError
from solvers.rows.splits import Folds
from solvers.solution import Options


class Grouped(Kind):
    takes = frozenset(
        {"shrink", "ridge", "standardize", "half_life", "cv", "log_target", "solver", "device"}
    )

    def check_options(self, options: FitOptions) -> None:
        if options.solver not in ("auto", "closed_form"):
            raise conflict("group_by", f"solver={options.solver}")
        if options.device == "gpu":
            raise conflict("group_by", "device=gpu")
        if options.ridge and options.shrink:
            raise conflict("shrink", "ridge", "shrink finds its own penalty")
        if options.ridge and options.standardize:
            raise conflict("group_by", "standardize")

    def train(
        self,
        spec: Spec,
        dataset: Dataset,
        solving: Options,
        *,
        folds: Folds | None = None,
        parent: Model | None = None,
    ) -> Trained:
        return train_groups(spec, dataset, parent)

    def predictor(self, name: str, version: int, parameters: Parameters) -> Predictor:
        return GroupedPredictor(name, version, parameters)

    def intervals(self, model: Model) -> Intervals | Obstacle:
        table = GroupTable.of(model)
        return model.spec.why_no_errors() or GroupIntervals(table, table.pooled(model))

    def summary(self, model: Model, options: SummaryOptions) -> dict[str, Any]:
        return summarize_grouped(model, options)

    def test(self, model: Model, options: HypothesisOptions) -> dict[str, Any]:
        if model.spec.shrink:
            raise ConflictError(
                "no_tests",
                "A model with shrink has no tests of hypotheses. Its summary has each "
                "coefficient's error; to test more, fit without shrink.",
            )
        one = chosen_model(model, options.group)
        return super().test(one, options.model_copy(update={"group": None}))

    def coefficients(
        self, model: Model, group: list[str] | None, cursor: str, limit: int | None
    ) -> CoefficientTable:
        return group_coefficients(model, group, cursor, limit)

    def onnx(self, predictor: Predictor) -> bytes:
        raise UnusableError(
            "no_onnx",
            "A model with group_by has no ONNX form. Export it as JSON, or take each group's "
            "coefficients from /coefficients.",
        )

    def check_import(self, model: Model) -> None:
        check_groups(model)


KIND = Grouped()
