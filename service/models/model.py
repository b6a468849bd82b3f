"""One version of a model, whole."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from service.encoding.terms import Terms
from service.models.stored import Parameters, Statistics
from service.runtime.errors import ConflictError
from solvers.fading import Fading
from solvers.inference import Inference
from solvers.summary import Summary
from solvers.system import System


@dataclass(frozen=True)
class Model:
    # The fit reply. Name, version and timing are added when it is stored.
    description: dict[str, Any]
    parameters: Parameters
    statistics: Statistics

    @property
    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = self.description["options"]
        return options

    @property
    def fading(self) -> Fading | None:
        return Fading(self.options["half_life"]) if "half_life" in self.options else None

    @property
    def inference_bytes(self) -> int:
        """About how much memory standard errors take."""
        return 0 if self.statistics.summary is None else 48 * len(self.parameters.theta) ** 2

    def contents(self) -> tuple[bytes, bytes]:
        """The parameters and the statistics, as stored."""
        return to_json(self.parameters), to_json(self.statistics)

    def summary(self) -> Summary:
        if self.statistics.summary is None:
            raise ConflictError(
                "no_summary",
                "Descent fitted this model without the summary that intervals, summary and append "
                "need. Fit it again with solver=closed_form.",
            )
        return self.statistics.summary.summary()

    def inference(self) -> Inference:
        encoding, squared = self.parameters.encoding, self.statistics.squared
        basis = Terms(encoding).basis
        return Inference(
            System.of(self.summary(), encoding.fit_intercept, basis, self.fading is not None),
            self.statistics.squared_error,
            basis,
            self.fading,
            None if squared is None else squared.summary(),
        )

    def why_no_inference(self, inference: Inference) -> tuple[str, str] | None:
        """A code and the reason why standard errors and intervals do not exist, if they do not."""
        if self.options["ridge"]:
            return "ridge", "Ridge biases the estimates on purpose. Fit without it."
        if not self.description["solver"]["converged"]:
            return "not_converged", "Descent had not converged. Fit with solver=closed_form."
        if not inference.sigma >= 0:
            return "no_degrees_of_freedom", "No residual degrees of freedom are left. Add rows."
        return None
