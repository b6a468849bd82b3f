"""k-fold cross-validation from one summary a fold, so the rows are read once."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, reduce

from solvers.fitting import fit_rows, fit_summary
from solvers.inference.lasso_path import lasso_path
from solvers.linalg.arrays import Indices, product
from solvers.linalg.threads import blas_threads, checkpoint
from solvers.rows.source import Block, Rows
from solvers.rows.splits import Folds
from solvers.solution import Options, Solution
from solvers.summary.moments import Moments, block_moments
from solvers.summary.summarize import (
    GramFactor,
    Method,
    block_summary,
    check_range,
    check_summary_range,
    require_summary_fits,
    reserve_for_qr,
)
from solvers.summary.summary import Summary


@dataclass(frozen=True)
class FoldSummaries:
    # One for each part of `split`.
    folds: list[Summary]
    method: Method
    split: Folds

    @cached_property
    def whole(self) -> tuple[Summary, Method]:
        return self._merged(range(len(self.folds))), self.method

    @cached_property
    def _moments(self) -> list[Moments]:
        return [Moments(part.centre, product(part.factor.T, part.factor)) for part in self.folds]

    def _merged(self, parts: Sequence[int]) -> Summary:
        checkpoint.get()()
        if self.method == "cholesky":  # Ten times as quick as stacking the factors.
            first, *others = (self._moments[part] for part in parts)
            factor = GramFactor(reduce(Moments.merge, others, deepcopy(first)))
            if not factor.needs_polish:
                return factor.summary()
        return reduce(Summary.merge, (self.folds[part] for part in parts))

    def _sides(self, fold: int) -> tuple[Summary, Summary]:
        return self._merged(self.split.training(fold)), self.folds[fold]

    def fit(self, rows: Rows, options: Options) -> Solution:
        """On all the rows, and with `tune_lasso` at the lasso that predicts the folds best."""
        if not options.tune_lasso:
            return fit_rows(rows, options, self.whole)
        with blas_threads(1):
            path = lasso_path(self.whole[0], self.split.scored, self._sides, options)
        options = replace(options, tune_lasso=False, lasso=path.best)
        return replace(fit_rows(rows, options, self.whole), path=path)

    def leave_out(self, fold: int, options: Options) -> Solution:
        """The fit to the fold's training rows, with the same lasso / weight as on all the rows."""
        training, _ = self._sides(fold)
        lasso = options.lasso * (training.centre.weight / self.whole[0].centre.weight)
        options = replace(options, history=False, lasso=lasso, standardize=options.scales_penalty)
        return fit_summary(training, options, "Cross-validation.")


def summarize_folds(rows: Rows, folds: Folds) -> FoldSummaries:
    require_summary_fits(rows.count, rows.terms)

    def fold_of(block: Block) -> Indices:
        return folds.labels(block.start, block.start + len(block))

    with blas_threads(1):
        if rows.count > 2 * folds.parts * rows.terms:
            moments = rows.reduce_by(fold_of, block_moments, Moments.merge).values()
            diagonals = (Moments(part.centre, part.squares.copy()) for part in moments)
            whole = reduce(Moments.merge, diagonals)
            check_range(rows, whole.centre, whole.squares)
            factors = [GramFactor(part) for part in moments]
            if not any(factor.needs_polish for factor in factors):
                return FoldSummaries([factor.summary() for factor in factors], "cholesky", folds)
            del moments, factors
        reserve_for_qr(rows, folds.parts)
        summaries = list(rows.reduce_by(fold_of, block_summary, Summary.merge).values())
        check_summary_range(rows, reduce(Summary.merge, summaries))
    return FoldSummaries(summaries, "qr", folds)
