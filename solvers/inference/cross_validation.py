"""k-fold cross-validation from one summary a fold, so the rows are read once."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

from solvers.fitting import fit_summary
from solvers.linalg.arrays import Indices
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
    folds: list[Summary]
    method: Method

    @cached_property
    def whole(self) -> tuple[Summary, Method]:
        return reduce(Summary.merge, self.folds), self.method

    def leave_out(self, fold: int, options: Options) -> Solution:
        """The closed form on every other fold."""
        checkpoint.get()()
        others = reduce(Summary.merge, self.folds[:fold] + self.folds[fold + 1 :])
        return fit_summary(others, replace(options, history=False), "Cross-validation.")


def summarize_folds(rows: Rows, folds: Folds) -> FoldSummaries:
    require_summary_fits(rows.count, rows.terms)

    def fold_of(block: Block) -> Indices:
        return folds.labels(block.start, block.start + len(block))

    with blas_threads(1):
        if rows.count > 2 * folds.folds * rows.terms:
            moments = rows.reduce_by(fold_of, block_moments, Moments.merge).values()
            diagonals = (Moments(part.centre, part.squares.copy()) for part in moments)
            whole = reduce(Moments.merge, diagonals)
            check_range(rows, whole.centre, whole.squares)
            factors = [GramFactor(part) for part in moments]
            if not any(factor.needs_polish for factor in factors):
                return FoldSummaries([factor.summary() for factor in factors], "cholesky")
            del moments, factors
        reserve_for_qr(rows, folds.folds)
        summaries = list(rows.reduce_by(fold_of, block_summary, Summary.merge).values())
        check_summary_range(rows, reduce(Summary.merge, summaries))
    return FoldSummaries(summaries, "qr")
