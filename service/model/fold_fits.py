"""Fitting least squares to each fold's training rows, from summaries."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from service.design.matrix import Design
from service.design.recentring import fold_changes
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from service.design.terms import Category
from service.design.terms.term import Codes
from service.model.fold_terms import fold_formula, has_knots
from service.model.scoring import row_weights
from solvers.inference.cross_validation import summarize_folds
from solvers.inference.fold import Fold
from solvers.linalg.arrays import Floats
from solvers.rows.fading import Fading
from solvers.rows.source import block_rows
from solvers.rows.splits import Folds
from solvers.solution import Options, Solution
from solvers.summary.system import FADED_NORM

# A reference level's share of the weight is what the others leave, so under this it is rounding.
_NO_SHARE_LEFT = 1e-13
# Any other's is exact, and counts until it has faded so far that a fit would give the level up.
_NO_SHARE = FADED_NORM**2


class FoldDesign:
    """A level that the fold's training rows lack gets the average, as an unseen one does."""

    def __init__(self, design: Design) -> None:
        self.design = design
        absent = {j: shares < _NO_SHARE for j, shares in design.levels.shares.items()}
        for term in design.formula.terms:
            if isinstance(term, Category) and not term.complete:
                absent[term.feature][0] = design.levels.shares[term.feature][0] < _NO_SHARE_LEFT
        self.absent = {j: levels for j, levels in absent.items() if levels.any()}

    def codes(self, chunk: Chunk) -> Codes:
        codes = self.design.codes(chunk)
        for j, levels in self.absent.items():
            codes[j][levels[codes[j]]] = len(levels)
        return codes


@dataclass(frozen=True)
class FoldFit:
    """The line through a fold's training rows."""

    terms: FoldDesign
    theta: Floats
    # Over the fold's own rows. None if a level is absent, since their summary cannot then tell.
    squared_error: float | None

    def residuals(self, chunk: Chunk) -> Floats:
        design, codes = self.terms.design, self.terms.codes(chunk)
        return design.target(chunk) - design.times(self.theta)(chunk.values, codes)


class FoldFitter:
    """One pass serves every fold but those that place their own knots, or whose fills cancel."""

    def __init__(
        self,
        rows: Dataset,
        folds: Folds,
        fading: Fading | None,
        options_for: Callable[[Design], Options],
    ) -> None:
        self._rows, self._folds, self._fading = rows, folds, fading
        self._options_for, self._options = options_for, options_for(rows.design)
        self._knotted = has_knots(rows.design.formula)
        changes = None if self._knotted else fold_changes(rows, folds)
        self.summaries = summarize_folds(rows, folds, fading, changes)
        self._kept: dict[int, tuple[Fold, FoldDesign]] = {}
        # A forward fold is a forecast from its own start, so none counts for less than another.
        self.scoring_fading = None if folds.forward else fading

    def fit_whole(self) -> Solution:
        rows = self._rows if self._fading is None else self._fading.apply(self._rows)
        if self._knotted:
            size = 4 * self._folds.parts * 8 * (rows.terms + 1) ** 2
            self._rows.workspace.reserve(size, "Giving each fold its own knots")
        return self.summaries.fit(rows, self._options, self._for_path)

    def fit_folds(self, whole: Solution) -> dict[int, FoldFit]:
        fits = {}
        for number in self._folds.scored:
            fold, terms = self._kept.get(number) or self._fold(number)
            theta = fold.line(whole.ridge, whole.lasso)
            error = None if terms.absent else fold.held.squared_error(theta[0], theta[1:])
            fits[number] = FoldFit(terms, theta, error)
        return fits

    def _fold(self, number: int) -> tuple[Fold, FoldDesign]:
        with closing(self._rows.workspace.apart()) as workspace:
            rows = self._rows.using(workspace)
            fold = None if self._knotted else self.summaries.fold(number, self._options)
            fold = None if fold and fold.cancels else fold
            formula = fold_formula(rows, self._folds, number, afresh=fold is None)
            if fold is None:
                rows = rows.encoded(Design(formula))
                options = replace(self._options_for(rows.design), squared=None)
                fold = summarize_folds(rows, self._folds, self._fading).fold(number, options)
        return fold, FoldDesign(Design(formula, fold.training.centre.mean.high[:-1]))

    def _for_path(self, number: int) -> Fold:
        """If a level is absent, the fold is scored on its rows and not on their summary."""
        fold, terms = found = self._fold(number)
        if self._knotted:
            self._kept[number] = found
        if not terms.absent:
            return fold

        def errors_of(lines: Floats) -> Floats:
            task = partial(_path_errors, self._folds, number, terms, self.scoring_fading, lines)
            most = block_rows(1, terms.design.width + lines.shape[1])
            errors: Floats = self._rows.reduce_chunks(task, np.add, (1, most))
            return errors

        return replace(fold, errors_of=errors_of)


def _path_errors(
    folds: Folds,
    number: int,
    terms: FoldDesign,
    fading: Fading | None,
    lines: Floats,
    start: int,
    chunk: Chunk,
) -> Floats:
    if not (members := folds.mask([number], start, start + len(chunk))).any():
        return np.zeros(lines.shape[1])
    weights, held = row_weights(chunk, fading, folds.count, start)[members], chunk.take(members)
    fitted = terms.design.matrix(held.values, terms.codes(held)) @ lines[1:] + lines[0]
    errors: Floats = weights @ (terms.design.target(held)[:, None] - fitted) ** 2
    return errors
