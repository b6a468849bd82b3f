"""A variable's effect: what a model predicts, on average, for each value of that one variable.

A variable is a feature, or a category that a formula derives from one, such as `hour(t)`.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from service.design.columns.schema import CALENDAR_PARTS
from service.design.rows.chunks import Chunk
from service.design.terms import Fourier, factors_of
from service.design.terms.term import Codes
from service.features.pages.typical import Typical
from service.model.predictor import Predictor
from solvers.inference.intervals import Inference
from solvers.linalg.arrays import Floats, Indices, Mask, densify
from solvers.linalg.threads import checkpoint

# A curve has so many points, or up to the most if its rows then stay within `CURVE_CELLS`.
CURVE_POINTS, _MOST_POINTS, CURVE_CELLS = 61, 600, 200_000
_POINTS_A_WAVE = 8
_SHOWN_LEVELS = 15
# Of a wide model's features, only those with the largest contributions get a closer look.
_SHORTLIST = 100


class Effect(NamedTuple):
    x: Floats
    # Three rows: fitted values, and the lower and upper ends of their band, or NaN.
    curves: Floats
    # For a category, whose `x` then only counts.
    labels: list[str] | None
    points: tuple[Floats, Floats] | None


class Effects:
    """Of the terms alone: any absorbed effects are at their average, and any exposure is 1."""

    def __init__(self, predictor: Predictor, typical: Typical, sample: Chunk | None) -> None:
        self._predictor, self._typical, self._sample = predictor, typical, sample
        design, parameters = predictor.design, predictor.parameters
        self._design, self._parameters, self._shares = design, parameters, design.levels.shares
        self._line = design.times(parameters.theta)
        affordable = CURVE_CELLS // max(design.width, 1)
        self._points_allowed = max(CURVE_POINTS, min(affordable, _MOST_POINTS))
        self._terms: defaultdict[int, list[int]] = defaultdict(list)
        for column, key in enumerate(design.keys()):
            for position, _ in key:
                variables = [position] if position in self._shares else design.sources(position)
                for variable in variables:
                    self._terms[variable].append(column)
        # The average of a power or a product is not that of the averages. Nor need it be defined.
        for self._average in (typical.values, parameters.high, parameters.low):
            self._gaps = parameters.means - densify(design.matrix(*self._average_rows(1)))[0]
            if np.isfinite(self._gaps).all():
                break

    def terms_of(self, position: int) -> list[int]:
        return self._terms[position]

    def sizes(self) -> dict[int, float]:
        """The standard deviation of each variable's effect, largest first, if that is above 0."""
        sizes = ((position, self._size(position)) for position in self._shortlist())
        return dict(sorted((s for s in sizes if 0 < s[1] < np.inf), key=lambda size: -size[1]))

    def _size(self, position: int) -> float:
        checkpoint.get()()
        if position in self._shares:
            codes = self._commonest(position, max(CURVE_POINTS, CURVE_CELLS // len(self._average)))
            at, weights, stretch = codes.astype(float), self._shares[position][codes].clip(0), 1.0
        else:
            at = self._typical.usual_values(position, *self._range(position), self._points_allowed)
            weights, deviation = np.ones(len(at)), self._typical.deviations[position]
            stretch = deviation / at.std() if deviation >= 0 else 1.0  # So a slope's is exact.
        curve = self._predictor.in_target_units(self._fitted(position, at))
        curve, weights = curve[np.isfinite(curve)], weights[np.isfinite(curve)]
        curve -= curve[:1]  # Exactly 0 where the variable has no effect.
        curve -= weights @ curve / weights.sum()
        return stretch * float(np.sqrt(weights @ curve**2 / weights.sum()))

    def _shortlist(self) -> list[int]:
        low, high = self._parameters.low, self._parameters.high
        varying = [
            j
            for j in sorted(self._terms)
            if (len(self._shares[j]) > 1 if j in self._shares else high[j] > low[j])
        ]
        if len(varying) <= _SHORTLIST:
            return varying
        values, codes = self._average_rows(_SHOWN_LEVELS)
        reach = np.where(self._typical.deviations >= 0, self._typical.deviations, high - low)
        values = np.clip(values + np.linspace(-1, 1, len(values))[:, None] * reach, low, high)
        codes |= {j: np.resize(self._commonest(j), len(values)) for j in self._shares}
        theta, means = self._parameters.theta, self._parameters.means
        parts = self._design.contributions(values, codes, theta, means)
        moves = np.nan_to_num(np.ptp(parts, axis=0))
        return sorted(varying, key=lambda j: -moves[j] if j < len(moves) else -np.inf)[:_SHORTLIST]

    def _range(self, position: int) -> tuple[float, float]:
        return self._parameters.low[position], self._parameters.high[position]

    def _grid(self, position: int) -> Floats:
        """Over the feature's range or, if it has more cycles than can be drawn, the last few."""
        low, high = self._range(position)
        design = self._design
        factors = (factor for term in design.formula.terms for factor in factors_of(term))
        waves = (each for each in factors if isinstance(each, Fourier))
        cycles = [each for each in waves if position in design.sources(each.features[0])]
        if not cycles:
            return np.linspace(low, high, CURVE_POINTS)
        span = self._points_allowed * min(f.period / f.pairs for f in cycles) / _POINTS_A_WAVE
        if position in design.unbounded:
            span = min(span, max(each.period for each in cycles))
        return np.linspace(max(low, high - span), high, self._points_allowed)

    def of(self, position: int, inference: Inference | None = None) -> Effect:
        """`inference` gives it a band."""
        design, labels = self._design, None
        if position in self._shares:
            derived = design.derived_categories.get(position)
            most = _MOST_POINTS if derived and derived.part in CALENDAR_PARTS else _SHOWN_LEVELS
            at = self._commonest(position, most).astype(float)
            labels = [design.levels.labels[position][int(code)] for code in at]
        elif design.schema.kind_at(position) == "boolean":
            at, labels = np.array([0.0, 1.0]), ["false", "true"]
        else:
            at = self._grid(position)
        fitted, widths = self._fitted(position, at), np.full(len(at), np.nan)
        if inference is not None:
            terms = densify(design.matrix(*self._rows(position, at)))
            terms = np.nan_to_num(np.where(self._others(position), self._parameters.means, terms))
            widths = inference.half_widths(terms, 0.95, False)
        curves = np.array([fitted, fitted - widths, fitted + widths])
        curves = self._predictor.in_target_units(curves)
        x = at if labels is None else np.arange(len(at), dtype=float)
        return Effect(x, curves, labels, self._points(position, at, bool(labels)))

    def _points(self, position: int, at: Floats, as_levels: bool) -> tuple[Floats, Floats] | None:
        """Partial residuals: with a single feature, the rows themselves."""
        if (sample := self._sample) is None:
            return None
        predictor = self._predictor
        codes = predictor.codes(sample)
        x = codes[position].astype(float) if position in codes else sample.values[:, position]
        residuals = self._design.target(sample) - predictor.fitted(sample.values, codes)
        y = predictor.in_target_units(self._fitted(position, x) + residuals)
        if not as_levels:
            return x[x >= at[0]], y[x >= at[0]]
        rows, places = np.nonzero(x[:, None] == at)
        return places.astype(float), y[rows]

    def _others(self, position: int) -> Mask:
        others = np.ones(self._design.width, bool)
        others[self.terms_of(position)] = False
        return others

    def _fitted(self, position: int, at: Floats) -> Floats:
        others = self._others(position)
        shift = float(self._gaps[others] @ self._parameters.theta[1:][others])
        return self._line(*self._rows(position, at)) + shift

    def _commonest(self, position: int, count: int = _SHOWN_LEVELS) -> Indices:
        return np.sort(np.argsort(-self._shares[position], kind="stable")[:count])

    def _average_rows(self, count: int) -> tuple[Floats, Codes]:
        """The code after a category's last stands for its training mix."""
        codes = {j: np.full(count, len(shares)) for j, shares in self._shares.items()}
        return np.tile(self._average, (count, 1)), codes

    def _rows(self, position: int, at: Floats) -> tuple[Floats, Codes]:
        values, codes = self._average_rows(len(at))
        if position in codes:
            codes[position] = at.astype(np.intp)
        else:
            values[:, position] = at
        return values, codes
