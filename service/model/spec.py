"""What a model is, and so what it can do."""

from typing import Literal, NamedTuple

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from fitline.options import DesignOptions, FitOptions
from service.design.columns.schema import Stored
from service.design.formula import Formula
from service.runtime.errors import ConflictError
from solvers.rows.fading import Fading
from solvers.rows.source import MAX_SUMMARY_TERMS

# The modules of `service.model.kinds`.
KindName = Literal["least_squares", "penalized", "grouped", "absorbed", "losses", "imported"]
Covariance = Literal["ordinary", "hc3", "hc3_estimates", "hc0", "cluster", "hac"]

# The first of these options that is given decides the kind.
_KIND_OPTIONS: dict[str, KindName] = {
    "group_by": "grouped",
    "absorb": "absorbed",
    "loss": "losses",
    **dict.fromkeys(("lasso", "tune_lasso", "non_negative", "bounds"), "penalized"),
}


def kind_for(options: FitOptions) -> tuple[KindName, str]:
    """With the option that asks for it."""
    for option, kind in _KIND_OPTIONS.items():
        if (value := getattr(options, option)) and value != "squared":
            return kind, option
    return ("penalized", "standardize") if _standardizes(options) else ("least_squares", "")


def _standardizes(options: FitOptions) -> bool:
    if options.lasso or options.tune_lasso:
        return options.standardize is not False
    return bool(options.standardize and (options.ridge or options.tune_ridge))


def _covariance_for(options: FitOptions) -> Covariance:
    if options.cluster or options.hac_lags is not None:
        return "cluster" if options.cluster else "hac"
    if options.loss == "squared":
        return "hc3" if options.robust_errors else "ordinary"
    by_default = options.loss == "poisson" and options.robust_errors is None
    return "hc0" if options.robust_errors or by_default else "ordinary"


class Obstacle(NamedTuple):
    code: str
    reason: str


class Spec(Stored):
    formula: Formula
    kind: KindName = "least_squares"
    loss: Literal["squared", "huber", "logistic", "poisson"] = "squared"
    shrink: bool = False
    ridge: NonNegativeFloat = 0.0
    lasso: NonNegativeFloat = 0.0
    standardize: bool = False
    non_negative: bool = False
    # As the caller wrote them.
    bounds: list[str] | None = None
    half_life: PositiveFloat | None = None
    # Format 1 used HC3 for the estimates alone, and its models' intervals are still ordinary.
    covariance: Covariance = "ordinary"
    hac_lags: NonNegativeInt | None = None
    # How its training ended.
    converged: bool = True
    has_statistics: bool = True

    @staticmethod
    def of(formula: Formula, options: DesignOptions) -> "Spec":
        """What the options ask for. Training settles the levels, any tuning and the outcome."""
        if not isinstance(options, FitOptions):
            return Spec(formula=formula, ridge=options.ridge)
        return Spec(
            formula=formula,
            kind=kind_for(options)[0],
            loss=options.loss,
            shrink=options.shrink,
            ridge=options.ridge,
            lasso=options.lasso,
            standardize=_standardizes(options),
            non_negative=options.non_negative,
            bounds=options.bounds or None,
            half_life=options.half_life,
            covariance=_covariance_for(options),
            hac_lags=options.hac_lags,
        )

    @property
    def fading(self) -> Fading | None:
        return None if self.half_life is None else Fading(self.half_life)

    @property
    def robust(self) -> bool:
        return self.covariance in ("hc3", "hc3_estimates")

    @property
    def has_penalty(self) -> bool:
        return bool(self.ridge or self.lasso)

    @property
    def biased(self) -> bool:
        return self.has_penalty or self.non_negative or bool(self.bounds)

    def require_statistics(self) -> None:
        """For an append, a summary or intervals."""
        if self.kind == "imported":
            raise ConflictError(
                "no_summary",
                "This model was imported as plain coefficients, so it has no standard errors, "
                "tests or intervals. /coefficients lists it. For the rest, fit it here.",
            )
        if not self.has_statistics:
            raise ConflictError(
                "no_summary",
                "Descent fitted this model without the sufficient statistics that intervals, "
                f"summary and append need. They exist for up to {MAX_SUMMARY_TERMS:,} terms: fit "
                "it again with solver=closed_form, and with fewer terms if it has more.",
            )

    def why_no_errors(self) -> Obstacle | None:
        """Why it has no standard errors and intervals, however many rows it has."""
        if self.has_penalty:
            name = "lasso" if self.lasso else "ridge"
            reason = f"{name.title()} biases the estimates on purpose. Fit without it."
            return Obstacle(name, reason)
        if self.biased:
            return Obstacle("bounds", "Bounds can bias the estimates. Fit without them.")
        if not self.converged:
            reason = "Descent had not converged. Fit with solver=closed_form."
            return Obstacle("not_converged", reason)
        return None
