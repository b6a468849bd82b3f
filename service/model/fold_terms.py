"""What a fold's formula learns from its training rows alone: knots, and the mix of levels."""

from contextlib import suppress
from functools import cache, partial

from service.design.building import new_spline, samples_of
from service.design.fills import fill_totals, filled_from
from service.design.formula import Formula
from service.design.rows.dataset import Dataset
from service.design.terms import Factor, Spline, factors_of, product_of
from service.runtime.errors import UnusableError
from solvers.rows.splits import Folds


def has_knots(formula: Formula) -> bool:
    return any(isinstance(each, Spline) for term in formula.terms for each in factors_of(term))


def fold_formula(rows: Dataset, folds: Folds, fold: int, *, afresh: bool) -> Formula:
    """It keeps every level, so that bounds and baselines mean what they do for all the rows.

    If its rows will be summarized `afresh`, it has their own knots and fills.
    """
    formula = rows.design.formula
    if not (afresh or formula.level_weights):
        return formula
    training = rows.subset(partial(folds.mask, folds.training(fold)))
    formula = formula.model_copy(update={"level_weights": {}}).with_levels(training.profile)
    return _with_knots(formula, training) if afresh else formula


def _with_knots(formula: Formula, rows: Dataset) -> Formula:
    """With the fills that go with them."""

    @cache
    def spline(position: int, df: int) -> Spline | None:
        # If these rows do not vary, any knots give the spline no effect.
        with suppress(UnusableError):
            return new_spline(position, df, samples_of(rows, [position])[position])
        return None

    def placed(factor: Factor) -> Factor:
        return (isinstance(factor, Spline) and spline(factor.first, factor.df)) or factor

    terms = [product_of(list(map(placed, factors_of(term)))) for term in formula.terms]
    formula = formula.model_copy(update={"terms": terms})
    if not formula.reading.imputes:
        return formula
    return filled_from(formula, fill_totals(formula, rows)[0], earlier=False)
