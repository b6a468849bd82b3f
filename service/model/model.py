"""One version of a model, whole."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from service.design.matrix import Terms
from service.model.stored import Parameters, Statistics, StoredSummary
from service.runtime.errors import ConflictError
from solvers.inference.intervals import Inference
from solvers.linalg.threads import blas_threads, factoring_threads
from solvers.plan import table_bytes
from solvers.rows.fading import Fading
from solvers.rows.source import MAX_SUMMARY_TERMS
from solvers.summary.summary import Summary
from solvers.summary.system import System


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

    def summary(self) -> Summary:
        return self.stored_summary().summary()

    def stored_summary(self) -> StoredSummary:
        if self.statistics.summary is None:
            raise ConflictError(
                "no_summary",
                "Descent fitted this model without the sufficient statistics that intervals, "
                f"summary and append need. They exist for up to {MAX_SUMMARY_TERMS:,} terms: fit "
                "it again with solver=closed_form, and with fewer terms if it has more.",
            )
        return self.statistics.summary

    @cached_property
    def system(self) -> System:
        encoding, faded = self.parameters.encoding, self.fading is not None
        basis, spanned = Terms(encoding).basis, self.parameters.spanned
        return System.of(self.summary(), encoding.fit_intercept, basis, faded, spanned)

    @property
    def lacks_robust_errors(self) -> bool:
        return bool(self.options.get("robust_errors")) and self.statistics.robust is None

    def inference(self) -> Inference:
        """What intervals need. It keeps no hold on the model, and takes its own `nbytes`."""
        return self._ordinary if self.statistics.ordinary_intervals else self.table_inference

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
        with blas_threads(factoring_threads(self.system.rank)):
            return Inference(
                self.system,
                error,
                self.fading,
                None if squared is None else squared.summary(),
                robust,
                falls_back=robust is None and bool(self.options.get("robust_errors")),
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
