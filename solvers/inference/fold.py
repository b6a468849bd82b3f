"""One fold of a cross-validation, as the summaries of its training rows and of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from solvers.fitting import fit_summary
from solvers.linalg.arrays import Floats, Matrix, column_norms
from solvers.solution import Options
from solvers.summary.summary import Summary


@dataclass(frozen=True)
class Fold:
    training: Summary
    held: Summary
    options: Options
    # The training rows' share of all the weight. The lasso is scaled by it.
    share: float
    # If the training rows give other terms, as imputing does: the change to those.
    change: Matrix | None = None
    # For when `held` cannot tell: its rows' squared error for each column of unchanged lines.
    errors_of: Callable[[Floats], Floats] | None = None

    @property
    def cancels(self) -> bool:
        """Whether the change leaves so little of a term that rounding could pass for the rest."""
        if self.change is None:
            return False
        raw = self.training.factor_with_ones()[:, :-1]
        return any(
            (column_norms(each @ self.change) < 0.1 * column_norms(each) @ abs(self.change)).any()
            for each in (raw, raw[1:])
        )

    def changed(self, summary: Summary) -> Summary:
        return summary if self.change is None else summary.transformed(self.change)

    def unchanged(self, lines: Floats) -> Floats:
        return lines if self.change is None else self.change @ lines

    def line(self, ridge: float, lasso: float) -> Floats:
        """The intercept and coefficients for the unchanged terms, given the whole's penalties."""
        options = replace(
            self.options,
            ridge=ridge,
            lasso=lasso * self.share,
            standardize=self.options.scales_penalty,
            tune_ridge=False,
            tune_lasso=False,
        )
        theta = fit_summary(self.changed(self.training), options, "Cross-validation.").working
        return self.unchanged(theta)
