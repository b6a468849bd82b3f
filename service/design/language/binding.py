"""A formula matched with a table's columns."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from service.design.columns.matching import Names
from service.design.columns.schema import CALENDAR_PARTS, Derived, Schema
from service.design.language.expanding import complete_categories, expand, has_intercept
from service.design.language.grammar import invalid
from service.design.language.parsing import Column, Parsed, Variable
from service.runtime.errors import UnusableError, quote


def formula_columns(
    parsed: Parsed, names: Names, defaults: Sequence[str]
) -> tuple[list[str], set[str], set[str]]:
    """The columns that some term uses, those that the text names, and those only in C()."""

    def resolve(variable: Variable) -> Variable:
        place = f"in the formula, at character {(variable.position or 0) + 1}"
        return variable.respelled(lambda name: names.names[names.require(name, place)])

    written = list(map(resolve, parsed.variables))
    named = {name for each in written for name in each.columns}
    coded = named - {name for each in written if each.function != "C" for name in each.columns}
    terms = expand(parsed.terms, defaults, lambda each: _without_c(resolve(each), coded))
    used = {name for term in terms for each in term for name in each.columns}
    order = dict.fromkeys([*(name for each in written for name in each.columns), *defaults])
    return [name for name in order if name in used], named & used, coded & used


def _without_c(variable: Variable, categories: Collection[str]) -> Variable:
    """C(x) is x itself, where x is a category anyway."""
    same = variable.function == "C" and variable.column in categories
    return replace(variable, function="") if same else variable


class BoundFormula:
    """Each term's variables, and where the design finds them."""

    def __init__(self, parsed: Parsed, schema: Schema) -> None:
        self._schema, self._names = schema, Names(schema.features)
        self._positions = {name: j for j, name in enumerate(schema.features)}
        self._categories = set(filter(schema.is_categorical, schema.kinds))
        self.intercept = has_intercept(parsed.terms)
        dot = [name for name in schema.features if name not in schema.outside_dot]
        self.terms = _without_lower_powers(expand(parsed.terms, dot, self._resolve))
        self.complete = complete_categories(self.terms, self._has_levels, self.intercept)
        self.derived: list[Derived] = []
        self._places: dict[Variable, int] = {}
        for term, complete in zip(self.terms, self.complete, strict=True):
            for variable in term:
                self._check(variable)
                self.position(variable, complete=variable in complete)
        self.baselines: dict[int, str] = {}
        for variable in map(self._resolve, parsed.variables):
            if (level := variable.baseline) is None or not any(variable in t for t in self.terms):
                continue
            if self.baselines.setdefault(self.position(variable), level) != level:
                detail = f"{quote(variable.name)} has two baselines. Give one."
                raise invalid(variable.position, detail)

    def position(self, variable: Variable, *, complete: bool = False) -> int:
        """Of its argument, among the features and the derived columns."""
        if complete and self._is_boolean(variable):  # Then it needs a column for false too.
            variable = replace(variable, function="C")
        if variable.column and variable.function in ("", "poly"):
            return self._positions[variable.column]
        if variable.function == "poly":
            variable = replace(variable, function="", numbers=())
        if variable not in self._places:
            self._places[variable] = len(self._schema.columns) + len(self.derived)
            part: Any = "value" if variable.function == "C" else variable.function
            steps = [
                f"${self._positions[step.name]}" if isinstance(step, Column) else step
                for step in variable.steps
            ]
            part = part if part in ("value", *CALENDAR_PARTS) else None
            self.derived.append(Derived(name=variable.name, steps=steps, part=part))
        return self._places[variable]

    @property
    def only_multiplied(self) -> list[int]:
        found: dict[bool, set[int]] = {False: set(), True: set()}
        for term, complete in zip(self.terms, self.complete, strict=True):
            for variable in term:
                if self.is_category(variable, complete=variable in complete):
                    found[len(term) > 1].add(self.position(variable, complete=True))
        return sorted(found[True] - found[False])

    def is_category(self, variable: Variable, *, complete: bool) -> bool:
        return self._has_levels(variable) and (complete or not self._is_boolean(variable))

    def _has_levels(self, variable: Variable) -> bool:
        if variable.function:
            return variable.function in ("C", *CALENDAR_PARTS)
        return variable.column in self._categories or self._is_boolean(variable)

    def _is_boolean(self, variable: Variable) -> bool:
        return not variable.function and self._schema.kind(variable.column or "") == "boolean"

    def _resolve(self, variable: Variable) -> Variable:
        def spelling(name: str) -> str:
            index = self._names.find(name)  # A column that is only subtracted is no feature.
            return name if index is None else self._schema.features[index]

        return _without_c(variable.respelled(spelling), self._categories)

    def _check(self, variable: Variable) -> None:
        for name in variable.columns:
            if name not in self._positions:
                raise invalid(variable.position, f"{quote(name)} is no feature.")
            if variable.function in CALENDAR_PARTS and self._schema.kind(name) != "date":
                raise UnusableError(
                    "not_a_date",
                    f"{quote(variable.name)} needs dates, and {quote(name)} does not hold them. "
                    "Send timestamps or text, with date_format if its form is unusual. For "
                    "numbered hours, use C().",
                )
            if name in self._categories and (variable.function or not variable.column):
                raise UnusableError(
                    "not_a_number",
                    f"{quote(name)} is a category, so the formula cannot compute with it. If it "
                    "holds numbers, list it in numeric.",
                )


def _without_lower_powers(terms: list[list[Variable]]) -> list[list[Variable]]:
    """poly(x, 3) holds x and poly(x, 2), so `. + poly(x, 3)` must not repeat x."""
    if not any(each.function == "poly" for term in terms for each in term):
        return terms
    kept: dict[frozenset[Variable], list[Variable]] = {}
    for term in terms:
        degrees = _degrees(term)
        rival = kept.setdefault(frozenset(degrees), term)
        theirs = _degrees(rival)
        if len(degrees) == len(term) and all(theirs[x] <= degrees[x] for x in degrees):
            kept[frozenset(degrees)] = term
        elif len(degrees) < len(term) or any(theirs[x] < degrees[x] for x in degrees):
            detail = "this product repeats some powers. Use poly() once for each column in it."
            raise invalid(term[-1].position, detail)
    return list(kept.values())


def _degrees(term: list[Variable]) -> dict[Variable, float]:
    return dict(
        (Variable(each.steps), each.numbers[0]) if each.function == "poly" else (each, 1.0)
        for each in term
    )
