"""From a bound formula to its terms, with the knots and centres that its training rows give."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from fitline.options import DesignOptions
from service.design.columns.arithmetic import with_derived
from service.design.columns.schema import Schema
from service.design.fills import with_fills
from service.design.formula import Formula, centre_near, formula_for
from service.design.language.binding import BoundFormula
from service.design.language.grammar import invalid
from service.design.language.parsing import Variable, parse
from service.design.matrix import Design
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from service.design.terms import (
    AnyTerm,
    Category,
    Factor,
    Fourier,
    Numbers,
    Powers,
    Spline,
    factors_of,
    product_of,
)
from service.design.terms.spline import distinct_knots
from service.runtime.errors import UnusableError, listing, quote
from service.runtime.notices import Notice, notice
from solvers.linalg.arrays import Floats
from solvers.rows.source import block_rows

EXACT_KNOT_ROWS = 100_000
# Its multiples have fractions that spread evenly, and keep step with no cycle.
_GOLDEN = (5**0.5 - 1) / 2


def new_formula(options: DesignOptions, dataset: Dataset, *, raw_powers: bool) -> Formula:
    """From the option `formula`, or from its shorthand. Training adds the levels."""
    schema, profile, trial = dataset.schema, dataset.profile, dataset.trial
    empty = [schema.features[j] for j in profile.gappy if profile.gaps[j] == profile.rows]
    if empty and not trial:
        detail = f"The training rows have no value of {listing(empty)} to impute. Leave that out."
        raise UnusableError("too_many_gaps", detail)
    if options.formula is None:
        formula = formula_for(options, schema, profile, raw_powers=raw_powers)
        if options.degree > 1 or options.interactions or schema.kinds:
            _check_names(formula, dataset, partial(UnusableError, "duplicate_columns"))
    else:
        bound = BoundFormula(parse(options.formula), schema)
        terms = _in_runs(_Builder(bound, dataset, raw_powers).terms())
        formula = Formula(reading=schema, terms=terms, intercept=bound.intercept)
        _check_names(formula, dataset, partial(invalid, None))
        formula = formula.with_baselines(bound.baselines, profile, required=not trial)
    return with_fills(_with_a_column(formula, dataset) if trial else formula, dataset)


def _with_a_column(formula: Formula, dataset: Dataset) -> Formula:
    """Categories with a single level leave none. That level's own column changes no fit."""
    if formula.terms and not Design(formula.with_levels(dataset.profile)).width:
        first, *others = formula.terms
        terms = [first.model_copy(update={"complete": True}), *others]
        return formula.model_copy(update={"terms": terms})
    return formula


def _check_names(formula: Formula, dataset: Dataset, refusal: Callable[[str], Exception]) -> None:
    """A column may be called `log(b)` or `town[Oban]`, as a term is."""
    if dataset.trial or set("([^:").isdisjoint("".join(formula.reading.features)):
        return
    design = Design(formula.with_levels(dataset.profile))
    design.check_width(dataset.workspace.settings)
    for name, count in Counter(design.names).items():
        if count > 1:
            detail = f"{quote(name)} would name two terms. Rename that column, or leave it out."
            raise refusal(detail)


def term_notices(design: Design) -> list[Notice]:
    """Of the functions that gave fewer terms than the formula asks for."""
    if not design.schema.derived:
        return []
    factors = (factor for term in design.formula.terms for factor in factors_of(term))
    tied = {factor.first for factor in factors if isinstance(factor, Spline) and factor.merged}
    single = {j for j, labels in design.formula.derived_levels.items() if len(labels) == 1}
    found = [
        ("knots_merged", "Tied values merged some knots of {}, leaving fewer terms.", tied),
        ("single_value", "All the rows have the same value of {}, so it has no effect.", single),
    ]
    return [
        notice(code, message.format(listing([design.variables[j] for j in sorted(positions)])))
        for code, message, positions in found
        if positions
    ]


class _Builder:
    def __init__(self, bound: BoundFormula, dataset: Dataset, raw_powers: bool) -> None:
        self._bound, self._raw_powers, self._trial = bound, raw_powers, dataset.trial
        variables = {variable for term in bound.terms for variable in term}
        shaped = sorted({bound.position(v) for v in variables if v.function in ("poly", "spline")})
        self._samples = samples_of(dataset, shaped) if shaped else {}
        self._splines = {v: self._spline(v) for v in variables if v.function == "spline"}
        # Each term's categories that keep every level. A constant is the term with no factors.
        self._complete = dict(zip(map(frozenset, bound.terms), bound.complete, strict=True))
        if bound.intercept or any(len(term) == 1 and c for term, c in self._complete.items()):
            self._complete[frozenset()] = set()

    def terms(self) -> list[AnyTerm]:
        return [product_of([self._factor(v, frozenset(t)) for v in t]) for t in self._bound.terms]

    def _factor(self, variable: Variable, term: frozenset[Variable]) -> Factor:
        complete = variable in self._complete[term]
        position = self._bound.position(variable, complete=complete)
        if self._bound.is_category(variable, complete=complete):
            return Category(feature=position, complete=complete)
        match variable.function, variable.numbers:
            case "spline", _:
                return self._splines[variable]
            case "fourier", (period, pairs):
                return Fourier(first=position, period=period, pairs=int(pairs))
            case "poly", _:
                return self._powers(variable, term)
        return Numbers(first=position)

    @np.errstate(all="ignore")
    def _powers(self, variable: Variable, term: frozenset[Variable]) -> Powers:
        """Centring x adds multiples of whatever it multiplies, so that must be in the model too."""
        position, rest = self._bound.position(variable), term - {variable}
        # The caller's coefficients are recovered from the centred powers of one factor only.
        alone = all(other.function != "poly" for other in rest)
        has_rest = rest in self._complete and self._complete[rest] == self._complete[term]
        sample = self._samples[position]
        centre = centre_near(float(sample.mean()), float(np.ptp(sample)))
        return Powers(
            first=position,
            centres=[centre if alone and not self._raw_powers else 0.0],
            degree=int(*variable.numbers),
            through_origin=not (alone and has_rest),
        )

    def _spline(self, variable: Variable) -> Spline:
        position = self._bound.position(variable)
        df, sample = int(*variable.numbers), self._samples[position]
        if spline := new_spline(position, df, sample):
            return spline
        if self._trial:  # It is zero at its first knot, so it has no effect.
            return Spline(first=position, knots=[sample[0], sample[0] + abs(sample[0]) + 1], df=df)
        detail = f"{quote(variable.name)} needs values that vary. Leave it out."
        raise UnusableError("constant_column", detail)


@np.errstate(all="ignore")
def new_spline(position: int, df: int, sample: Floats) -> Spline | None:
    """None if the values do not vary."""
    knots = distinct_knots(np.quantile(sample, np.arange(df + 1) / df))
    return Spline(first=position, knots=knots, df=df) if len(knots) > 1 else None


def _in_runs(terms: list[AnyTerm]) -> list[AnyTerm]:
    """Adjacent numbers become one term, so that `y ~ .` is as quick as no formula."""
    runs = terms[:1]
    for term in terms[1:]:
        match runs[-1], term:
            case Numbers(first=first, count=count), Numbers(first=at) if at == first + count:
                runs[-1] = Numbers(first=first, count=count + 1)
            case _:
                runs.append(term)
    return runs


def samples_of(dataset: Dataset, positions: list[int]) -> dict[int, Floats]:
    """Each column's values, without gaps. Of many values it is a sample, with the two extremes."""
    schema, derived = dataset.schema, dataset.schema.derived_by_position
    gaps = np.broadcast_to(dataset.profile.gaps, len(schema.columns))
    counts = [
        dataset.count - int(gaps[derived[j].sources if j in derived else j].max())
        for j in positions
    ]
    strides = [max(1, count // EXACT_KNOT_ROWS) for count in counts]
    size = sum(count // stride for count, stride in zip(counts, strides, strict=True))
    dataset.workspace.reserve(24 * size, "Placing the formula's knots")
    task = partial(_sample, schema, dict(zip(positions, strides, strict=True)))
    most = block_rows(1, len(schema.columns) + len(derived))
    pieces, samples = dataset.reduce_chunks(task, list.__iadd__, (1, most)), {}
    for position, stride in zip(positions, strides, strict=True):
        drawn, ends = map(np.concatenate, zip(*(each[position] for each in pieces), strict=True))
        if len(ends):
            samples[position] = np.append(drawn, [ends.min(), ends.max()] * (stride > 1))
        elif dataset.trial:
            samples[position] = np.zeros(1)
        else:
            name = quote(schema.name_at(position))
            raise UnusableError("too_many_gaps", f"{name} has a gap in every row. Leave it out.")
    return samples


@np.errstate(all="ignore")
def _sample(
    schema: Schema, strides: dict[int, int], start: int, chunk: Chunk
) -> list[dict[int, tuple[Floats, Floats]]]:
    """By position: the values of one row in each `stride`, and the extremes of all the rows."""
    values, found = with_derived(schema, chunk.values), {}
    for position, stride in strides.items():
        column = values[:, position]
        stretches = np.arange(start // stride, (start + len(chunk)) // stride + 1)
        # The place in each stretch wanders, since every 24th row of hourly data would be no sample.
        rows = stretches * stride + (stretches * _GOLDEN % 1 * stride).astype(np.intp) - start
        drawn = column[rows[(rows >= 0) & (rows < len(chunk))]]
        ends = np.array([np.fmin.reduce(column), np.fmax.reduce(column)])
        found[position] = drawn[drawn == drawn], ends[ends == ends]
    return [found]
