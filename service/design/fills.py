"""The means that fill gaps, learnt from the training rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from service.design.columns.arithmetic import with_derived
from service.design.columns.schema import Schema
from service.design.formula import Formula
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from service.design.terms import Factor, Gap, Numeric, factors_of, product_of
from service.design.terms.numeric import Fill
from solvers.linalg.arrays import Floats, Indices
from solvers.rows.source import block_rows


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
    most = block_rows(1, len(schema.columns) + width + parts)
    totals: Floats = dataset.reduce_chunks(task, np.add, (1, most))
    return totals


@np.errstate(all="ignore")
def _totals(
    schema: Schema, factors: list[Numeric], parts: int, part_of: Any, start: int, chunk: Chunk
) -> Floats:
    values, totals = with_derived(schema, chunk.values), []
    labels = np.zeros(len(chunk)) if part_of is None else part_of(start, start + len(chunk))
    scale = 1.0 if chunk.weights is None else chunk.weights
    weights = (labels == np.arange(parts)[:, None]) * scale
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
