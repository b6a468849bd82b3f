"""k-fold cross-validation from one summary a fold, so the rows are read once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import TypeVar

import numpy as np

from solvers.fitting import fit_summary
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

Part = TypeVar("Part", Moments, Summary)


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
    with blas_threads(1):
        if rows.count > 2 * folds.folds * rows.terms:
            moments = _by_fold(rows, folds, block_moments)
            diagonals = (Moments(part.centre, part.squares.copy()) for part in moments)
            whole = reduce(Moments.merge, diagonals)
            check_range(rows, whole.centre, whole.squares)
            factors = [GramFactor(part) for part in moments]
            if not any(factor.needs_polish for factor in factors):
                return FoldSummaries([factor.summary() for factor in factors], "cholesky")
            del moments, factors
        reserve_for_qr(rows, folds.folds)
        summaries = _by_fold(rows, folds, block_summary)
        check_summary_range(rows, reduce(Summary.merge, summaries))
    return FoldSummaries(summaries, "qr")


def _by_fold(rows: Rows, folds: Folds, task: Callable[[Block], Part]) -> list[Part]:
    parts = rows.reduce(partial(_split_block, folds, task), _merge_by_fold)
    return [parts[fold] for fold in range(folds.folds)]


def _split_block(folds: Folds, task: Callable[[Block], Part], block: Block) -> dict[int, Part]:
    labels = folds.labels(block.start, block.start + len(block)).astype(np.uint16)
    members = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
    return {fold: task(block.take(index)) for fold, index in enumerate(members) if len(index)}


def _merge_by_fold(left: dict[int, Part], right: dict[int, Part]) -> dict[int, Part]:
    return left | {k: left[k].merge(part) if k in left else part for k, part in right.items()}
