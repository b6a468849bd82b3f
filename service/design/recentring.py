"""Keeping the centres of powers and the fills of gaps true to the rows that count.

Each is a linear change of the terms, so a summary follows it without its rows.
"""

from dataclasses import replace
from functools import partial

from service.design.fills import fill_totals, filled_from, with_fills
from service.design.imputing import fill_change, gap_marks
from service.design.matrix import Design
from service.design.rows.dataset import Dataset
from solvers.linalg.arrays import Matrix, column_norms
from solvers.rows.source import Rows
from solvers.rows.splits import Folds
from solvers.summary.moments import Moments, block_moments
from solvers.summary.summary import Summary


def recentred(design: Design, rows: Rows, earlier: Summary | None) -> Design:
    """Move each centre that lies over a standard deviation from its feature's weighted mean."""
    if not design.powers:
        return design
    assert design.basis is not None
    moments = rows.reduce(partial(block_moments, diagonal=True), Moments.merge)
    if earlier is not None:
        moments = moments.merge(Moments(earlier.centre, column_norms(earlier.factor) ** 2))
    centres = {}
    for position, (column, centre) in design.powers.items():
        # The first power is x - centre, or x itself if nothing supplies a constant.
        mean = float(moments.centre.mean.high[column]) + centre * bool(design.basis.constant)
        spread = abs(float(moments.squares[column]) / moments.centre.weight) ** 0.5
        centres[position] = mean if spread < abs(mean - centre) < 1e150 else centre
    return Design(design.formula.with_centres(centres))


def refilled(design: Design, appended: Dataset) -> Design:
    """With the means of the rows that it has seen and of these together."""
    return Design(with_fills(design.formula, appended)) if design.schema.imputes else design


def change_of(old: Design, new: Design) -> Matrix | None:
    """The M such that the new [1 X] is the old [1 X] @ M. Only centres and fills may differ."""
    centres = {j: centre for j, (_, centre) in new.powers.items()}
    groups = tuple((column, centres[j] - centre) for j, (column, centre) in old.powers.items())
    shift = refill = None
    if new.basis is not None and any(step for _, step in groups):
        constant = range(bool(new.basis.constant))
        shift = replace(new.basis, groups=groups, constant=constant, products=()).matrix(new.width)
    if gappy := new.formula.gappy:
        terms, marks = old.formula.with_centres(centres).terms, gap_marks(new.schema, gappy)
        refill = fill_change(terms, new.formula.terms, new.levels, marks)
    return refill if shift is None else shift if refill is None else shift @ refill


def moved(summary: Summary, old: Design, new: Design) -> Summary:
    """The same rows under new centres and fills."""
    change = None if new is old else change_of(old, new)
    return summary if change is None else summary.transformed(change)


def fold_changes(rows: Dataset, folds: Folds) -> dict[int, Matrix]:
    """For each fold, the change to fills that owe nothing to its own rows."""
    design = rows.design
    if not design.formula.gappy:
        return {}
    totals, changes = fill_totals(design.formula, rows, folds.parts, folds.labels), {}
    for fold in folds.scored:
        training = totals[folds.training(fold)].sum(axis=0)
        formula = filled_from(design.formula, training, earlier=False)
        if (change := change_of(design, Design(formula))) is not None:
            changes[fold] = change
    return changes
