"""k-fold cross-validation from one summary a fold, so the rows are as a rule read once."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce

import numpy as np

from solvers.errors import InvalidOptionError, OutOfRangeError
from solvers.fitting import fit_rows
from solvers.inference.fold import Fold
from solvers.inference.lasso_path import lasso_path
from solvers.linalg.arrays import Floats, Indices, Mask, Matrix, product
from solvers.linalg.threads import blas_threads, checkpoint
from solvers.rows.fading import Fading
from solvers.rows.source import AgedRows, Block, ChosenRows, Rows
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
    summarize,
    too_large_for_qr,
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
    # Of all the rows, where merging the parts would be less accurate than a fit without folds.
    together: tuple[Summary, Method] | None = None

    @cached_property
    def whole(self) -> tuple[Summary, Method]:
        return self.together or (self._merged(range(len(self.folds))), self.method)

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
    scored = rows if ahead or not fading else fading.apply(rows)
    found = replace(_summarize_parts(scored, folds, together=not ahead), changes=changes or {})
    if ahead is None:
        return found
    ends = np.cumsum([part.centre.rows for part in found.folds])

    def weights(start: int, stop: int) -> Floats:
        later = ends[folds.labels(start, stop)] - 1 - np.arange(start, stop)
        return np.asarray(np.exp2(-later / ahead.half_life))

    faded = _summarize_parts(AgedRows(rows, weights), folds, together=False).folds
    return replace(found, method="qr", fading=ahead, faded=faded)


def _summarize_parts(rows: Rows, folds: Folds, *, together: bool) -> FoldSummaries:
    if quick := _parts_by_gram(rows, folds):
        return FoldSummaries(quick, "cholesky", folds)
    if too_large_for_qr(rows):
        # One part alone may be out of range, as where a feature has decayed. QR judges the whole.
        with blas_threads(1), suppress(OutOfRangeError):
            parts, whole = _parts_apart(rows, folds), summarize(rows) if together else None
            return FoldSummaries(parts, "qr", folds, together=whole)
    return FoldSummaries(_parts_by_qr(rows, folds), "qr", folds)


def _labels(folds: Folds, block: Block) -> Indices:
    return folds.labels(block.start, block.start + len(block))


def _parts_by_gram(rows: Rows, folds: Folds) -> list[Summary] | None:
    """None unless one pass is accurate enough for every part."""
    if rows.count <= 2 * folds.parts * rows.terms:
        return None
    with blas_threads(1):
        by_part = rows.coded().reduce_by(partial(_labels, folds), block_moments, Moments.merge)
        moments = by_part.values()
        diagonals = (Moments(part.centre, part.squares.copy()) for part in moments)
        whole = reduce(Moments.merge, diagonals)
        check_range(rows, whole.centre, whole.squares)
        factors = [GramFactor(part) for part in moments]
    if any(factor.needs_polish for factor in factors):
        return None
    return [factor.summary() for factor in factors]


def _parts_by_qr(rows: Rows, folds: Folds) -> list[Summary]:
    reserve_for_qr(rows, folds.parts)
    with blas_threads(1):
        parts = rows.reduce_by(partial(_labels, folds), block_summary, Summary.merge).values()
        check_summary_range(rows, reduce(Summary.merge, parts))
    return list(parts)


def _parts_apart(rows: Rows, folds: Folds) -> list[Summary]:
    """Each as a fit of its own would be, which takes more passes but keeps the rows sparse."""
    counts = rows.coded().reduce_by(partial(_labels, folds), len, operator.add)
    return [
        summarize(ChosenRows(rows, partial(_in_part, folds, part), count))[0]
        for part, count in counts.items()
    ]


def _in_part(folds: Folds, part: int, block: Block) -> Mask:
    return np.asarray(_labels(folds, block) == part)
