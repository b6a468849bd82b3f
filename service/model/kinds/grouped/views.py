"""What can be read from a grouped model: one group, the overall fit, and all the groups in turn."""

import heapq
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from service.design.formula import Formula
from service.design.matrix import Design
from service.design.rows.keys import in_key_order, joined_key, key_parts
from service.design.terms import Factor, Powers, Product
from service.model.describing import described
from service.model.kinds.grouped.table import GroupTable
from service.model.model import Model
from service.model.scoring import defined
from service.model.spec import Spec
from service.model.stored import Statistics, StoredRelations, StoredSummary
from service.model.training import Trained
from service.runtime.errors import NotFoundError, UnusableError, listing, quote
from service.runtime.notices import counted
from service.tables.cells.key_names import key_name
from solvers.fitting import fit_summary
from solvers.groups import GroupFits, GroupSummaries
from solvers.linalg.arrays import Floats
from solvers.linalg.compensated import Pair
from solvers.rows.fading import Fading
from solvers.solution import Options, Solution

PERCENTILES = {"min": 0, "p05": 5, "p25": 25, "median": 50, "p75": 75, "p95": 95, "max": 100}


def key_columns(model: Model) -> list[str]:
    return model.spec.formula.reading.columns_for("group_by")


def find_group(model: Model, values: list[str]) -> tuple[str, GroupSummaries]:
    """The key that a caller means, and that group's summary."""
    schema, columns = model.spec.formula.reading, key_columns(model)
    if len(values) != len(columns):
        raise UnusableError(
            "invalid_option",
            f"The model's key is {listing(columns)}, so give group {counted(len(columns), 'time')}"
            ": once for each of those columns, in that order.",
        )

    def part(text: str, position: int) -> str:
        marks = schema.code_marks.get(schema.name_at(position), "as_written")
        return key_name(text, coded=schema.kind_at(position) == "code", marks=marks)

    key = joined_key(list(map(part, values, schema.positions("group_by"))))
    if not len(found := GroupTable.of(model).find([key])):
        detail = f"The model has no group {quote(', '.join(values))}. /coefficients lists them."
        raise NotFoundError("group_not_found", detail)
    return key, found


def with_line(solution: Solution, working: Floats, options: Options) -> Solution:
    """The same rows under another line."""
    assert solution.summary is not None
    theta = working if options.basis is None else options.basis.to_caller(Pair.of(working))
    return replace(
        solution,
        intercept=float(theta[0]),
        coefficients=theta[1:],
        working=working,
        squared_error=solution.summary.squared_error(working[0], working[1:]),
    )


def group_model(model: Model, own: GroupSummaries) -> Model:
    """One group as a least-squares model. With shrink only its line is right, not its errors."""
    table = GroupTable.of(model)
    spec, line = model.spec, table.solve(own).theta[0]
    if own.shifts is not None:
        spec = spec.model_copy(update={"formula": _shifted(table.design, own.shifts[0])})
    return _alone(model, own, spec, line)


def chosen_model(model: Model, group: list[str] | None) -> Model:
    """That group's, or with none the overall fit."""
    return group_model(model, find_group(model, group)[1]) if group else overall_model(model)


def _shifted(design: Design, shifts: Floats) -> Formula:
    """With one group's centres, in the same terms as `shifted_terms` gives them to."""
    shared = {position: centre for position, (_, centre) in design.powers.items()}
    own = dict(zip(shared, (shifts + list(shared.values())).tolist(), strict=True))
    has_constant = design.basis and design.basis.constant

    def moved(factor: Factor) -> Factor:
        if not isinstance(factor, Powers) or factor.through_origin or not has_constant:
            return factor
        [centre] = factor.centres
        follows = centre and centre == shared.get(factor.first)
        return factor.about([own[factor.first]]) if follows else factor

    formula = design.formula.with_centres(own)
    terms = [
        Product(factors=list(map(moved, term.factors))) if isinstance(term, Product) else term
        for term in formula.terms
    ]
    return formula.model_copy(update={"terms": terms})


@dataclass(frozen=True)
class _FadedApart(Fading):
    """Of rows that have each faded in their own group, and so add up to these."""

    rows: float
    squares: float

    def total(self, rows: int) -> float:
        return self.rows

    def effective_rows(self, rows: int) -> float:
        return self.rows**2 / self.squares


class _PooledSpec(Spec):
    apart: Any

    @property
    def fading(self) -> Fading | None:
        fading: Fading = self.apart
        return fading


def overall_model(model: Model) -> Model:
    """The overall fit as a least-squares model."""
    pooled, spec = GroupTable.of(model).pooled(model), model.spec
    if pooled.squared is not None and spec.half_life is not None:
        apart = _FadedApart(spec.half_life, pooled.faded_rows[0], pooled.squared.faded_rows[0])
        spec = _PooledSpec.model_construct(**vars(spec), apart=apart)
    return _alone(model, pooled, spec, model.parameters.theta)


def _alone(model: Model, own: GroupSummaries, spec: Spec, line: Floats) -> Model:
    table = GroupTable(spec, [], None)
    twin = None if own.squared is None else own.squared.summary(0)
    options = replace(table.solving, squared=twin)
    solution = with_line(fit_summary(own.summary(0), options, ""), line, options)
    assert solution.system is not None
    parameters = model.parameters.model_copy(
        update={
            "spec": spec.model_copy(update={"kind": "least_squares"}),
            "theta": line,
            "means": solution.means,
            "relations": StoredRelations.of(solution.relations),
            "spanned": solution.system.spanned.tolist(),
            "groups": None,
        }
    )
    statistics = Statistics(
        squared_error=solution.squared_error,
        summary=StoredSummary.of(solution.summary),
        squared=StoredSummary.of(twin),
    )
    trained = Trained(table.design, solution, parameters, statistics)
    fitted = described(trained, requested="auto", options=model.options, dropped=0, notices=[])
    kept = {key: value for key, value in model.description.items() if key != "groups"}
    return replace(fitted, description=kept | fitted.description)


def term_names(model: Model) -> tuple[list[str], slice]:
    """Those that have estimates, and which columns of `GroupFits.estimates` they are."""
    shown = slice(0 if model.spec.formula.intercept else 1, None)
    return ["intercept", *model.description["terms"]][shown], shown


def spread(model: Model) -> list[dict[str, Any]]:
    """How each coefficient varies over the groups that determine it."""
    table, (names, shown) = GroupTable.of(model), term_names(model)
    batches, rows = [fits.estimates[:, shown].T.copy() for *_, fits in table.walk()], []
    for index, name in enumerate(names):
        values = np.concatenate([batch[index] for batch in batches])
        values = values[values == values]
        figures = dict.fromkeys(["mean", "std", *PERCENTILES], np.nan)
        with np.errstate(all="ignore"):
            if len(values):
                percentiles = np.percentile(values, [*PERCENTILES.values()])
                figures |= zip(PERCENTILES, percentiles, strict=True)
                figures |= {"mean": values.mean(), "std": values.std(ddof=len(values) > 1)}
        known = {figure: defined(value) for figure, value in figures.items()}
        rows.append({"term": name, "groups": len(values), **known})
    return rows


def worst(model: Model, count: int = 10) -> list[dict[str, Any]]:
    """The groups with the highest training RMSE."""
    found = [
        _briefs(model, keys, own, fits, np.argsort(-fits.squared_error / own.weight)[:count])
        for keys, own, fits in GroupTable.of(model).walk()
    ]
    return heapq.nlargest(count, chain.from_iterable(found), lambda brief: brief["rmse"] or 0.0)


def search(model: Model, text: str, count: int = 20) -> list[dict[str, Any]]:
    """Groups whose key holds every word of the text, in any letter case. Short keys come first."""
    table, words = GroupTable.of(model), text.casefold().replace(",", " ").split()
    found: set[str] = set()
    for keys in table.keys_in_layers():
        for word in words:
            keys = [key for key in keys if word in key.casefold()]
        found = set(heapq.nsmallest(count, found.union(keys), lambda key: (len(key), key)))
    if not (keys := in_key_order(found)):
        return []
    own = table.find(keys)
    order = sorted(range(len(keys)), key=lambda index: len(keys[index]))
    return _briefs(model, keys, own, table.solve(own), order)


def _briefs(
    model: Model, keys: list[str], own: GroupSummaries, fits: GroupFits, chosen: Any
) -> list[dict[str, Any]]:
    columns, errors = len(key_columns(model)), np.sqrt(fits.squared_error / own.weight)
    return [
        {
            "key": key_parts(keys[index], columns),
            "rows": int(fits.rows[index]),
            "rmse": defined(errors[index]),
            "r2": defined(fits.r2[index]),
        }
        for index in chosen
    ]
