"""What a model is, and so what it can do."""

from typing import Literal, NamedTuple

from pydantic import NonNegativeFloat, PositiveFloat

from fitline.options import DesignOptions, FitOptions
from service.design.columns.schema import Stored
from service.design.formula import Formula
from service.runtime.errors import ConflictError
from solvers.rows.fading import Fading
from solvers.rows.source import MAX_SUMMARY_TERMS


class Obstacle(NamedTuple):
    code: str
    reason: str


class Spec(Stored):
    formula: Formula
    ridge: NonNegativeFloat = 0.0
    half_life: PositiveFloat | None = None
    # Format 1 used HC3 for the estimates alone, and its models' intervals are still ordinary.
    covariance: Literal["ordinary", "hc3", "hc3_estimates"] = "ordinary"
    # How its training ended.
    converged: bool = True
    has_statistics: bool = True

    @staticmethod
    def of(formula: Formula, options: DesignOptions) -> "Spec":
        """What the options ask for. Training settles the levels, a tuned ridge and the outcome."""
        if not isinstance(options, FitOptions):
            return Spec(formula=formula, ridge=options.ridge)
        return Spec(
            formula=formula,
            ridge=options.ridge,
            half_life=options.half_life,
            covariance="hc3" if options.robust_errors else "ordinary",
        )

    @property
    def fading(self) -> Fading | None:
        return None if self.half_life is None else Fading(self.half_life)

    @property
    def robust(self) -> bool:
        return self.covariance != "ordinary"

    def require_statistics(self) -> None:
        """For an append, a summary or intervals."""
        if not self.has_statistics:
            raise ConflictError(
                "no_summary",
                "Descent fitted this model without the sufficient statistics that intervals, "
                f"summary and append need. They exist for up to {MAX_SUMMARY_TERMS:,} terms: fit "
                "it again with solver=closed_form, and with fewer terms if it has more.",
            )

    def why_no_errors(self) -> Obstacle | None:
        """Why it has no standard errors and intervals, however many rows it has."""
        if self.ridge:
            return Obstacle("ridge", "Ridge biases the estimates on purpose. Fit without it.")
        if not self.converged:
            reason = "Descent had not converged. Fit with solver=closed_form."
            return Obstacle("not_converged", reason)
        return None
