"""k-fold cross-validation from one summary a fold, so the rows are read once."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce

import numpy as np

from solvers.errors import InvalidOptionError
from solvers.fitting import fit_rows
from solvers.inference.fold import Fold
from solvers.inference.lasso_path import lasso_path
from solvers.linalg.arrays import Floats, Indices, Matrix, product
from solvers.linalg.threads import blas_threads, checkpoint
from solvers.rows.fading import Fading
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

# Of the weight. Fainter training rows are scaled up, or their terms would count as faded away.
# Below the least, their weights come near to underflow.
_FAINT_SHARE, _LEAST_SHARE = 1e-40, 1e-250


@dataclass(frozen=True)
class FoldSummaries:
    # One for each part of `split`.
    folds: list[Summary]
    method: Method
    split: Folds
    # For a fold whose training rows give other terms, as imputing does: their change of terms.
    changes: Mapping[int, Matrix] = field(default_factory=dict)
    # If training rows fade from the last of them: how, and the parts faded each from its own.
    fading: Fading | None = None
    faded: list[Summary] = field(default_factory=list)

    @cached_property
    def whole(self) -> tuple[Summary, Method]:
        return self._merged(range(len(self.folds))), self.method

    @cached_property
    def _moments(self) -> list[Moments]:
        return [Moments(part.centre, product(part.factor.T, part.factor)) for part in self.folds]

    def _merged(self, parts: Sequence[int]) -> Summary:
        checkpoint.get()()
        if (fading := self.fading) is not None:
            return reduce(
                lambda earlier, later: earlier.faded(fading.share(later.centre.rows)).merge(later),
                (self.faded[part] for part in parts),
            )
        if self.method == "cholesky":  # Ten times as quick as stacking the factors.
            first, *others = (self._moments[part] for part in parts)
            factor = GramFactor(reduce(Moments.merge, others, deepcopy(first)))
            if not factor.needs_polish:
                return factor.summary()
        return reduce(Summary.merge, (self.folds[part] for part in parts))

    def fold(self, number: int, options: Options) -> Fold:
        training = self._merged(self.split.training(number))
        share = training.centre.weight / self.whole[0].centre.weight
        if share < _LEAST_SHARE:
            raise InvalidOptionError(
                "half_life is so short that the rows before cv's last fold have no weight left. "
                "Use split=forward, or a longer half_life."
            )
        if share < _FAINT_SHARE:
            training, share = training.faded(_FAINT_SHARE / share), _FAINT_SHARE
        # What has faded by the last row had not by the end of an earlier fold.
        options = options.changed(history=False, squared=None if self.fading else options.squared)
        return Fold(training, self.folds[number], options, share, self.changes.get(number))

    def fit(
        self, rows: Rows, options: Options, fold_at: Callable[[int], Fold] | None = None
    ) -> Solution:
        """On all the rows, and with `tune_lasso` at the lasso that predicts the folds best.

        `fold_at` replaces `fold`, for a caller whose folds have terms of their own.
        """
        if not options.tune_lasso:
            return fit_rows(rows, options, self.whole)
        folds = map(fold_at or partial(self.fold, options=options), self.split.scored)
        with blas_threads(1):
            path = lasso_path(self.whole[0], folds, options)
        options = options.changed(tune_lasso=False, lasso=path.best)
        return replace(fit_rows(rows, options, self.whole), path=path)


def summarize_folds(
    rows: Rows,
    folds: Folds,
    fading: Fading | None = None,
    changes: Mapping[int, Matrix] | None = None,
) -> FoldSummaries:
    """`rows` have not been faded. Forward folds are scored so, or early ones would not count."""
    require_summary_fits(rows.count, rows.terms)
    ahead = fading if folds.forward else None
    parts, method = _parts(rows if ahead or not fading else fading.apply(rows), folds)
    if ahead is None:
        return FoldSummaries(parts, method, folds, changes or {})
    ends = np.cumsum([part.centre.rows for part in parts])

    def weights(block: Block) -> Floats:
        span = block.start, block.start + len(block)
        later = ends[folds.labels(*span)] - 1 - np.arange(*span)
        return np.asarray(np.exp2(-later / ahead.half_life))

    faded, _ = _parts(rows.reweighted(weights), folds)
    return FoldSummaries(parts, "qr", folds, changes or {}, ahead, faded)


def _parts(rows: Rows, folds: Folds) -> tuple[list[Summary], Method]:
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
                return [factor.summary() for factor in factors], "cholesky"
            del moments, factors
        reserve_for_qr(rows, folds.parts)
        summaries = list(rows.reduce_by(fold_of, block_summary, Summary.merge).values())
        check_summary_range(rows, reduce(Summary.merge, summaries))
    return summaries, "qr"
