"""What a formula learns from its training rows beyond their profile: centres, knots and fills."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fitline.options import DesignOptions
from service.design.columns.arithmetic import with_derived
from service.design.columns.schema import Schema
from service.design.formula import Formula, centre_near, formula_for
from service.design.language.binding import BoundFormula
from service.design.language.parsing import Variable, parse
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from service.design.terms import (
    AnyTerm,
    Category,
    Factor,
    Fourier,
    Gap,
    Numbers,
    Numeric,
    Powers,
    Spline,
    factors_of,
    product_of,
)
from service.design.terms.numeric import Fill
from service.design.terms.spline import distinct_knots
from service.runtime.errors import UnusableError, listing, quote
from service.runtime.notices import notice
from solvers.linalg.arrays import Floats, Indices

EXACT_KNOT_ROWS = 100_000
_CHUNK_CELLS = 1 << 19


def new_formula(options: DesignOptions, dataset: Dataset, *, raw_powers: bool) -> Formula:
    """From the option `formula`, or from its shorthand. Training adds the levels."""
    schema, profile = dataset.schema, dataset.profile
    if empty := [schema.features[j] for j in profile.gappy if profile.gaps[j] == profile.rows]:
        detail = f"The training rows have no value of {listing(empty)} to impute. Leave that out."
        raise UnusableError("too_many_gaps", detail)
    if options.formula is None:
        formula = formula_for(options, schema, profile, raw_powers=raw_powers)
    else:
        formula = _Builder(
            BoundFormula(parse(options.formula), schema), dataset, raw_powers
        ).formula
    return with_fills(formula, dataset)


class _Builder:
    def __init__(self, bound: BoundFormula, dataset: Dataset, raw_powers: bool) -> None:
        self._bound, self._dataset, self._raw_powers = bound, dataset, raw_powers
        variables = {variable for term in bound.terms for variable in term}
        shaped = sorted({bound.position(v) for v in variables if v.function in ("poly", "spline")})
        self._samples = _samples(dataset, shaped) if shaped else {}
        terms = list(zip(bound.terms, bound.complete, strict=True))
        self._has_constant = bound.intercept or any(len(t) == 1 and c for t, c in terms)
        self._knots = {v: self._knots_of(v) for v in variables if v.function == "spline"}
        self.formula = Formula(
            reading=dataset.schema,
            terms=_in_runs([self._term(*each) for each in terms]),
            intercept=bound.intercept,
        ).with_baselines(bound.baselines, dataset.profile)

    def _term(self, variables: list[Variable], complete: set[Variable]) -> AnyTerm:
        # The caller's coefficients can be recovered from centred powers of one factor only.
        centred = not self._raw_powers and sum(v.function == "poly" for v in variables) == 1
        through_origin = len(variables) > 1 or not self._has_constant
        factors = [self._factor(v, v in complete, centred, through_origin) for v in variables]
        return product_of(factors)

    def _factor(self, variable: Variable, complete: bool, centred: bool, origin: bool) -> Factor:
        position, numbers = self._bound.position(variable, complete=complete), variable.numbers
        if self._bound.is_category(variable, complete=complete):
            return Category(feature=position, complete=complete)
        if variable.function == "spline":
            return Spline(first=position, knots=self._knots[variable])
        if variable.function == "fourier":
            return Fourier(first=position, period=numbers[0], pairs=int(numbers[1]))
        if variable.function != "poly":
            return Numbers(first=position)
        sample = self._samples[position]
        with np.errstate(all="ignore"):
            centre = centre_near(float(sample.mean()), float(np.ptp(sample))) if centred else 0.0
        return Powers(first=position, centres=[centre], degree=int(*numbers), through_origin=origin)

    def _knots_of(self, variable: Variable) -> list[float]:
        df, name = int(*variable.numbers), quote(variable.name)
        sample = self._samples[self._bound.position(variable)]
        with np.errstate(all="ignore"):
            knots = distinct_knots(np.quantile(sample, np.arange(df + 1) / df))
        if len(knots) < 2:
            raise UnusableError("constant_column", f"{name} needs values that vary. Leave it out.")
        message = (
            f"Tied values merge some knots of {name}, so it has {len(knots) - 1} of {df} terms."
        )
        if (
            len(knots) <= df
            and (merged := notice("knots_merged", message)) not in self._dataset.notices
        ):
            self._dataset.notices.append(merged)
        return knots


def _in_runs(terms: list[AnyTerm]) -> list[AnyTerm]:
    """Adjacent numbers become one term, so that `y ~ .` is as quick as no formula."""
    runs: list[AnyTerm] = []
    for term in terms:
        last = runs[-1] if runs else None
        if (
            isinstance(term, Numbers)
            and isinstance(last, Numbers)
            and term.first == last.features.stop
        ):
            runs[-1] = Numbers(first=last.first, count=last.count + 1)
        else:
            runs.append(term)
    return runs


def _sizes(schema: Schema, more: int = 0) -> tuple[int, int]:
    return 1, max(1, _CHUNK_CELLS // (len(schema.columns) + len(schema.derived) + more))


def _samples(dataset: Dataset, positions: list[int]) -> dict[int, Floats]:
    """Each column's values, without gaps. Of many rows it is a sample, with the two extremes."""
    count, size = dataset.count, min(dataset.count, EXACT_KNOT_ROWS)
    # A random row from each stretch, since every 24th row of hourly data would be no sample.
    rows = (np.arange(size) * count + np.random.default_rng(0).integers(count, size=size)) // size
    dataset.workspace.reserve(24 * size * len(positions), "Placing the formula's knots")
    task = partial(_sample, dataset.schema, positions, rows)
    pieces = dataset.reduce_chunks(task, list.__iadd__, _sizes(dataset.schema))
    drawn, lows, highs = (np.concatenate(part) for part in zip(*pieces, strict=True))
    samples = {}
    for position, column, low, high in zip(positions, drawn.T, lows.T, highs.T, strict=True):
        if np.isnan(low).all():
            name = quote(dataset.schema.name_at(position))
            raise UnusableError("too_many_gaps", f"{name} has a gap in every row. Leave it out.")
        extremes = [np.nanmin(low), np.nanmax(high)] * (size < count)
        samples[position] = np.append(column[column == column], extremes)
    return samples


@np.errstate(all="ignore")
def _sample(
    schema: Schema, positions: list[int], rows: Indices, start: int, chunk: Chunk
) -> list[tuple[Floats, Floats, Floats]]:
    values = with_derived(schema, chunk.values)[:, positions]
    chosen = rows[slice(*rows.searchsorted([start, start + len(chunk)]))] - start
    return [(values[chosen], np.fmin.reduce(values)[None], np.fmax.reduce(values)[None])]


def with_fills(formula: Formula, dataset: Dataset) -> Formula:
    """Filled with the means of these rows, together with any that the formula has seen."""
    if not formula.reading.imputes:
        return formula
    return filled_from(formula, fill_totals(formula, dataset)[0], earlier=True)


def _fillable(formula: Formula) -> dict[str, Numeric]:
    """Each factor once, although it may be in many products."""
    factors = (each for term in formula.terms for each in factors_of(term))
    return {_identity(f): f for f in factors if isinstance(f, Numeric) and not isinstance(f, Gap)}


def _identity(factor: Factor) -> str:
    return factor.model_dump_json(exclude={"fill"})


def fill_totals(
    formula: Formula,
    dataset: Dataset,
    parts: int = 1,
    part_of: Callable[[int, int], Indices] | None = None,
) -> Floats:
    """For each part of the rows and each fillable column: its weighted sum, and its weight."""
    schema, factors = formula.reading, list(_fillable(formula).values())
    width = sum(len(each.features) * len(each.suffixes) for each in factors)
    if not factors:
        return np.zeros((parts, 2, 0))
    task = partial(_totals, schema, factors, parts, part_of)
    totals: Floats = dataset.reduce_chunks(task, np.add, _sizes(schema, width + parts))
    return totals


@np.errstate(all="ignore")
def _totals(
    schema: Schema, factors: list[Numeric], parts: int, part_of: Any, start: int, chunk: Chunk
) -> Floats:
    values, totals = with_derived(schema, chunk.values), []
    labels = np.zeros(len(chunk)) if part_of is None else part_of(start, start + len(chunk))
    weights = (labels == np.arange(parts)[:, None]) * (
        1.0 if chunk.weights is None else chunk.weights
    )
    for factor in factors:
        raw = factor.inputs(values)
        present = (raw == raw).repeat(len(factor.suffixes), axis=1)
        columns = np.where(present, factor.transform(raw), 0.0)
        totals.append(np.stack([weights @ columns, weights @ present], axis=1))
    return np.concatenate(totals, axis=2)


@np.errstate(all="ignore")
def filled_from(formula: Formula, totals: Floats, *, earlier: bool) -> Formula:
    """From one part's `fill_totals`. If `earlier`, the rows behind its present fills count too."""
    fills, end = {}, 0
    for identity, factor in _fillable(formula).items():
        start, end = end, end + len(factor.features) * len(factor.suffixes)
        (sums, weights), means = totals[:, start:end], np.zeros(end - start)
        if earlier and factor.fill:
            means = np.array(factor.fill.means)
            sums, weights = sums - weights * means, weights + factor.fill.weights
        # What has overflowed is for the solver to refuse, by the term's name.
        means, weights = np.nan_to_num([means + np.where(weights, sums / weights, 0), weights])
        fills[identity] = Fill(means=means.tolist(), weights=weights.tolist())

    def filled(factor: Factor) -> Factor:
        fill = fills.get(_identity(factor))
        return factor if fill is None else factor.model_copy(update={"fill": fill})

    terms = [product_of(list(map(filled, factors_of(term)))) for term in formula.terms]
    return formula.model_copy(update={"terms": terms})
