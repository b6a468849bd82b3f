"""The lasso, with any ridge and bounds, on a summary's penalised terms."""

import numpy as np

from solvers.errors import NotConvergedError
from solvers.linalg.active_set import ActiveSet
from solvers.linalg.arrays import Floats, column_norms
from solvers.summary.penalized_terms import PenalizedTerms
from solvers.summary.system import System

# A tie's row is this many times as long as its columns, so each round gains about three digits.
_STIFFNESS, _MOST_ROUNDS = 30.0, 1000
_MET = 1e-13


class Lasso:
    """One problem, to be solved at any number of values of `lasso`.

    A coefficient that is reported against a baseline is a sum of several variables. Its bound goes
    on a variable of its own, which the method of multipliers ties to that sum.
    """

    def __init__(self, system: System, terms: PenalizedTerms, ridge: float, limits: Floats) -> None:
        self.terms, self._target = terms, system.target
        self._limits = limits
        self._spread = (system.null_error / (system.summary.centre.weight or 1.0)) ** 0.5
        count, width = terms.to_caller.shape
        sums = np.diff(terms.to_caller.indptr) > 1
        self._tied = np.flatnonzero(sums & np.isfinite(self._limits).any(axis=0))
        self._own_limits = own = np.tile([[-np.inf], [np.inf]], width)
        own[:, :count][:, ~sums] = self._limits[:, ~sums]
        A, ridges = terms.columns, ridge**0.5 * terms.scales
        if ties := len(self._tied):
            mixes = terms.to_caller[self._tied].toarray()
            sizes = (np.hypot(column_norms(A), ridges) * (mixes != 0)).max(axis=1, keepdims=True)
            self._ties = _STIFFNESS * np.where(sizes, sizes, 1) * np.hstack([mixes, -np.eye(ties)])
            self._multipliers = np.zeros(ties)
            A = np.vstack([np.pad(A, ((0, 0), (0, ties))), self._ties])
            ridges = np.pad(ridges, (0, ties))
            own = np.hstack([own, limits[:, self._tied]])
        self._solver = ActiveSet(A, ridges, *own)

    @property
    def steps(self) -> int:
        return self._solver.steps

    def largest(self) -> float:
        """The least `lasso` at which no coefficient leaves the allowed value nearest to zero."""
        columns, (low, high) = self.terms.columns, self._own_limits
        start = np.clip(0.0, low, high)
        pulls = 2 * (self._target - columns @ start) @ columns / self.terms.scales
        return float(np.abs(pulls[np.where(pulls > 0, start < high, start > low)]).max(initial=0.0))

    def solve(self, lasso: float, against_baselines: float = 0.0) -> Floats:
        """The coefficients of the penalised terms."""
        lassos = lasso * self.terms.scales
        lassos[self._limits.shape[1] :] *= 1 + against_baselines
        if not len(self._tied):
            return self._solver.solve(self._target, lassos)
        lassos = np.pad(lassos, (0, len(self._tied)))
        for _ in range(_MOST_ROUNDS):
            found = self._solver.solve(np.append(self._target, self._multipliers), lassos)
            gaps = self._ties @ found
            self._multipliers -= gaps
            reach = np.linalg.norm(self._target) + (np.abs(self._ties) @ np.abs(found)).max()
            if not np.abs(gaps).max() > _MET * reach:
                found, self._sums = np.split(found, [-len(self._tied)])
                return found
        raise NotConvergedError(
            "The optimum within these bounds on a category was not found. Use standardize=false."
        )

    def path(self, lassos: Floats) -> Floats:
        """A line of those for each value. They must descend."""
        if len(self._tied):
            return np.array([self.solve(each) for each in lassos])
        return self._solver.path(self._target, self.terms.scales, lassos)

    def for_caller(self, found: Floats) -> Floats:
        """The caller's coefficients for the last answer, exactly on any bound that holds them."""
        coefficients: Floats = self.terms.to_caller @ found
        if len(self._tied):
            # The ties hold only to rounding, which may be all that is left of a coefficient.
            sizes = np.abs(coefficients) * self.terms.scales[: len(coefficients)]
            coefficients[sizes < 100 * _MET * self._spread] = 0.0
            held = (self._sums == self._limits[:, self._tied]).any(axis=0)
            coefficients[self._tied[held]] = self._sums[held]
        return coefficients.clip(*self._limits)
