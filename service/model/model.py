"""One version of a model, whole."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from service.design.matrix import Design
from service.model.spec import Obstacle, Spec
from service.model.stored import Parameters, Statistics
from solvers.inference.intervals import Inference
from solvers.inference.wald import Wald
from solvers.linalg.threads import blas_threads, factoring_threads
from solvers.plan import table_bytes
from solvers.summary.summary import Summary
from solvers.summary.system import System


@dataclass(frozen=True)
class Model:
    # The fit reply. Name, version and timing are added when it is stored.
    description: dict[str, Any]
    parameters: Parameters
    statistics: Statistics

    @property
    def spec(self) -> Spec:
        return self.parameters.spec

    @property
    def options(self) -> dict[str, Any]:
        """As the reply echoes them. What the model is, only `spec` says."""
        options: dict[str, Any] = self.description["options"]
        return options

    @property
    def sandwiches(self) -> int:
        return (self.statistics.squared is not None) + (self.statistics.robust is not None)

    @property
    def inference_bytes(self) -> int:
        """About how much memory it takes to work out standard errors or intervals."""
        summary, terms = self.statistics.summary, len(self.parameters.means)
        return table_bytes(0 if summary is None else summary.rows, terms, self.sandwiches)

    def contents(self) -> tuple[bytes, bytes]:
        """The parameters and the statistics, as stored."""
        return to_json(self.parameters), self.statistics.json_bytes()

    @cached_property
    def system(self) -> System:
        spec, summary = self.spec, self.statistics.summary
        spec.require_statistics()
        assert summary is not None
        basis, stored = Design(spec.formula).basis, self.statistics.squared
        squared = None if stored is None else stored.summary()
        return System.of(
            summary.summary(), spec.formula.intercept, basis, squared, self.parameters.spanned
        )

    @property
    def lacks_robust_errors(self) -> bool:
        return self.spec.covariance != "ordinary" and self.statistics.robust is None

    @property
    def reports_intercept(self) -> bool:
        """With absorbed effects the intercept is only their average, and has no standard error."""
        return self.spec.formula.intercept and self.spec.kind != "absorbed"

    def inference(self) -> Inference:
        """What intervals need. It keeps no hold on the model, and takes its own `nbytes`."""
        return self._ordinary if self.spec.covariance == "hc3_estimates" else self.table_inference

    @cached_property
    def table_inference(self) -> Inference:
        """What the standard errors come from."""
        robust = self.statistics.robust
        return self._ordinary if robust is None else self._inference(robust.summary())

    @cached_property
    def _ordinary(self) -> Inference:
        return self._inference(None)

    def _inference(self, robust: Summary | None) -> Inference:
        error, squared = self.statistics.squared_error, self.statistics.squared
        clusters, effects = self.statistics.clusters, self.parameters.effects
        df: float | None = None if clusters is None else clusters - 1
        sigma = None
        if (loss := self.statistics.loss) is not None:
            sigma, df = math.nan if loss.sigma is None else loss.sigma, df or math.inf
        with blas_threads(factoring_threads(self.system.rank)):
            return Inference(
                self.system,
                error,
                self.spec.fading,
                None if squared is None else squared.summary(),
                robust,
                falls_back=robust is None and self.spec.robust,
                effects=[each.effects for each in effects.columns] if effects else (),
                sigma=sigma,
                df=df,
            )

    def wald(self, inference: Inference) -> Wald:
        """For tests under the covariance of the standard errors, which `inference` has."""
        stored = self.statistics.robust or self.statistics.squared
        meat = None if stored is None else stored.summary()
        return Wald(self.system, inference, meat, self.parameters.theta)

    def why_no_sandwich(self) -> Obstacle | None:
        if not self.lacks_robust_errors:
            return None
        reason = "The fit is exact, so there are no residuals to work from."
        if any(each["code"] == "needs_old_rows" for each in self.description["warnings"]):
            reason = (
                "HC3 needs every row, and an append has only the new ones. "
                "Fit afresh on all of them."
            )
        elif self.spec.robust:
            reason = (
                "HC3 is undefined, because the fit is exact or one row alone decides a "
                "coefficient. Fit without robust_errors."
            )
        return Obstacle("no_robust_errors", reason)

    def why_no_inference(self, inference: Inference) -> Obstacle | None:
        """Why standard errors and intervals do not exist, if they do not."""
        if (obstacle := self.spec.why_no_errors()) or inference.sigma >= 0:
            return obstacle
        return Obstacle(
            "no_degrees_of_freedom", "No residual degrees of freedom are left. Add rows."
        )
