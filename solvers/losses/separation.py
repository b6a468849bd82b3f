"""Proving that no best fit exists, because some rows fit ever better as a line runs to infinity.

The proof is a direction that moves no row the wrong way, and some rows the right way. Extreme
fitted values are no proof. The converse holds too: while such a direction exists, every Newton
step moves some row by at least 1, so the loop cannot take separation for convergence.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from solvers.errors import InvalidDataError
from solvers.linalg.arrays import EPSILON, Floats, densify, dot
from solvers.losses.line import Line
from solvers.losses.loss import Likelihood
from solvers.losses.newton import Objective
from solvers.rows.source import Block
from solvers.summary.system import System

# Most fits have converged by this step, and so pay nothing for the search.
_FIRST_STEP = 6
# A row that moves by less than this share of its terms' own moves stays where it is.
_STILL = 1e-10
# And another must move so many times as far as that.
_CLEARLY = 1e4
_NEGLIGIBLE = 1e-6


class SeparationError(InvalidDataError):
    """`terms` are positions or names, the most telling first. They separate alone or `together`."""

    code = "separation"

    def __init__(self, terms: list[int] | list[str], together: bool) -> None:
        super().__init__(terms, together)
        self.terms, self.together = terms, together

    def __str__(self) -> str:
        names = ", ".join(map(repr, self.terms[:10])) + ", ..." * (len(self.terms) > 10)
        subject = f"The term {names} predicts"
        if len(self.terms) > 1:
            subject = f"The terms {names} " + ("together" if self.together else "each") + " predict"
        return (
            f"{subject} some rows perfectly, so the best coefficients would be infinite. A "
            "category value with only one outcome, or only zero counts, does that. Add ridge, "
            "such as ridge=1, or leave out those rows or terms."
        )


@dataclass
class SeparationCheck:
    objective: Objective
    loss: Likelihood

    @cached_property
    def plain(self) -> System:
        """Of the rows under their own weights."""
        return self.objective.system_of(self.objective.rows)

    @cached_property
    def _single_terms(self) -> list[int]:
        bounds = self.objective.rows.reduce(partial(_bounds, self.loss), _greater)
        if not self.plain.fit_intercept:  # Such a line can only turn about zero.
            bounds = np.maximum(bounds, 0.0)
        (rising_high, rising_low), (falling_high, falling_low) = bounds * [[1], [-1]]
        apart = (rising_low >= falling_high) | (rising_high <= falling_low)
        return list(np.flatnonzero(apart & (self.plain.norms > self.plain.noise)).tolist())

    def refuse_single_terms(self) -> None:
        if self._single_terms:
            raise SeparationError(self._single_terms, together=False)

    def watch(self, count: int, line: Line, step: Line) -> None:
        """Under separation the steps come to point that way, and if it is complete the line too."""
        if count < _FIRST_STEP:
            return
        self.refuse_single_terms()
        directions = [self._without_noise(step), step, line]
        wrong, right = self.objective.rows.reduce(partial(_moves, self.loss, directions), _greater)
        proofs = (wrong <= _STILL) & (right > _CLEARLY * (wrong + 4 * EPSILON))
        for direction, proves in zip(directions, proofs, strict=True):
            if proves:
                sizes = self._sizes(self._without_noise(direction))
                order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
                raise SeparationError(order.tolist(), together=True)

    def _sizes(self, line: Line) -> Floats:
        return np.asarray(
            np.abs(line.slopes) * self.plain.norms / self.plain.summary.centre.weight**0.5
        )

    def _without_noise(self, line: Line) -> Line:
        sizes = self._sizes(line)
        least = _NEGLIGIBLE * sizes.max()
        return Line(
            line.shift, line.level * (abs(line.level) > least), line.slopes * (sizes > least)
        )


def _greater(left: Floats, right: Floats) -> Floats:
    return np.maximum(left, right)


def _bounds(loss: Likelihood, block: Block) -> Floats:
    """The most of X and of -X, among rows that must not fall and among rows that must not rise."""
    sides, bounds = loss.sides(block.y), np.full((2, 2, block.X.shape[1]), -np.inf)
    for bound, rows in zip(bounds, (sides >= 0, sides <= 0), strict=True):
        if rows.any():
            X = block.X[rows]
            bound[0], bound[1] = densify(X.max(axis=0)).ravel(), -densify(X.min(axis=0)).ravel()
    return bounds


def _moves(loss: Likelihood, directions: list[Line], block: Block) -> Floats:
    """For each direction, the furthest that a row goes the wrong way, and the right way."""
    sides, furthest = loss.sides(block.y), np.zeros((2, len(directions)))
    for span, X in directions[0].pieces(block):
        sizes = abs(X)
        for index, line in enumerate(directions):
            reach = dot(sizes, np.abs(line.slopes)) + abs(line.level)
            moves = line.times(X) / (reach + (reach == 0))
            right = np.where(sides[span] == 0, -np.abs(moves), sides[span] * moves)
            furthest[:, index] = np.maximum(furthest[:, index], [-right.min(), right.max()])
    return furthest
