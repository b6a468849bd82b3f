"""The terms of docs/formulas.md, worked out plainly."""

import re
from functools import reduce

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

FUNCTIONS = {
    "log(a)": np.log,
    "abs(b)": np.abs,
    "hinge(a, 1.5)": lambda x: np.maximum(x - 1.5, 0),
    "I(1 / a)": np.reciprocal,
}
CATEGORIES = {"kind": "kind", "C(code)": "code", "weekday(when)": "weekday(when)"}


def column_of(factor):
    return re.search(r"\b(a|b|kind|code|shop_id|when)\b", factor)[1]


def natural_spline(x, training):
    """R's ns(x, df=3), with the knots of `training`."""
    low, *inner, high = np.quantile(training, [0, 1 / 3, 2 / 3, 1])
    basis = BSpline([low] * 4 + inner + [high] * 4, np.eye(6)[:, 1:], 3)
    inside = np.clip(x, low, high)
    straight = basis(inside) + (x - inside)[:, None] * basis(inside, 1)
    return straight @ np.linalg.qr(basis([low, high], 2).T, "complete").Q[:, 2:]


class Terms:
    """Learnt from `rows`, except for what an append keeps from the `first` fit's."""

    def __init__(self, mix, rows, first):
        self.mix, self.rows, self.first = mix, rows, first
        self.filling = first if "group_by" in mix.options else rows
        self.names = list(self.columns(rows[:1]))

    def matrix(self, rows):
        return np.column_stack(list(self.columns(rows).values()))

    def columns(self, rows, whole=False):
        """A category that is `whole` keeps its reference value."""
        columns, as_intercept = {}, None
        if self.mix.options.get("fit_intercept") is False:
            as_intercept = next((term for term in self.mix.terms if term[0] in CATEGORIES), None)
        for term in self.mix.terms:
            factors = (self._factor(each, rows, whole or term is as_intercept) for each in term)
            columns |= reduce(_product, factors)
        return columns

    def _category(self, factor, rows, whole):
        values, known = self._values(factor, rows), self._values(factor, self.rows)
        levels = list(dict.fromkeys(known))
        reference = min(set(self._values(factor, self.first)) - {"(missing)"})
        unseen = np.array([value not in levels for value in values])
        return {
            f"{CATEGORIES[factor]}[{level}]": np.where(
                unseen, np.average(known == level, weights=self.rows.faded), values == level
            )
            for level in levels
            if whole or level != reference
        }

    def _values(self, factor, rows):
        if factor == "weekday(when)":
            local = pd.DatetimeIndex(rows.when).tz_convert(self.mix.options.get("timezone", "UTC"))
            return np.array(local.day_of_week + 1, object)
        return rows[column_of(factor)].to_numpy(object, na_value="(missing)")

    def _factor(self, factor, rows, whole):
        if factor in CATEGORIES:
            return self._category(factor, rows, whole)
        columns, column = self._numbers(factor, rows), column_of(factor)
        if column == "b":
            gaps, known = np.isnan(rows.b.to_numpy()), self.filling[self.filling.b.notna()]
            for name, values in self._numbers(factor, known).items():
                columns[name] = np.where(gaps, np.average(values, weights=known.w), columns[name])
            if self.rows.b.hasnans:
                columns["b[missing]"] = gaps * 1.0
        return columns

    def _numbers(self, factor, rows):
        name = column_of(factor)
        x = rows[name].to_numpy(float)
        if factor.startswith("poly"):
            return {name: x, f"{name}^2": x**2}
        if factor.startswith("spline"):
            curves = natural_spline(x, self.first[name]).T
            return {f"{factor}[{number}]": curve for number, curve in enumerate(curves, 1)}
        if factor.startswith("fourier"):
            return {f"{factor}[sin1]": np.sin(np.pi * x), f"{factor}[cos1]": np.cos(np.pi * x)}
        return {factor: FUNCTIONS.get(factor, np.array)(x)}


def _product(left, right):
    return {f"{a}:{b}": x * y for a, x in left.items() for b, y in right.items()}
