"""The rows less their effects: what the terms' coefficients and errors are worked out from.

By Frisch, Waugh and Lovell, least squares on those gives the coefficients of the whole model.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from solvers.absorbing.levels import Levels
from solvers.absorbing.totals import DenseRows, Totals
from solvers.linalg import triangular
from solvers.linalg.arrays import EPSILON, Floats, Indices, Matrix, column_norms
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import spans
from solvers.rows.keyed import KeyColumn
from solvers.rows.source import SLICE_CELLS, Block, MappedRows, Rows
from solvers.summary.rank import full_rank_factor
from solvers.summary.summarize import summarize
from solvers.summary.summary import Summary

# The shares of a column's spread that rounding, and solving for several factors, may leave of it.
_ROUNDING_NOISE, _SOLVED_NOISE = 1e-11, 1e-8
# If the effects leave less than this share, the solver's error could matter.
_TRUSTED = 1e-4
# Below this, random effects that cancel in every training row cancel in another too.
DISCONNECTED = 1e-6


@dataclass
class Within:
    # About the mean of the rows as they came.
    summary: Summary
    # For each factor: its levels' weights, and their effects on [X y], which average zero.
    weights: list[Floats]
    effects: list[Floats]
    # Each column's squared distance from its mean, with the effects still in it.
    squares: Floats
    # If not every combination of levels is estimable: effects whose sum is zero for those that are.
    null_effects: list[Floats] | None = None
    # With several factors: each column's length when its effects were last solved for.
    solved_lengths: Floats | float = 0.0

    @staticmethod
    def of(rows: Rows, factors: Sequence[KeyColumn]) -> "Within":
        """Two passes over the rows, or more if the terms are ill-conditioned or nearly absorbed."""
        within = Within._once(rows, factors)
        left = column_norms(within.summary.factor)
        if not (left < _TRUSTED * within.solved_lengths).any():
            return within
        # The solver's error is a share of what it was given, so give it what is left.
        again = Within._once(within.rows(rows, factors), factors)
        return replace(
            within,
            summary=replace(again.summary, centre=within.summary.centre),
            effects=list(map(np.add, within.effects, again.effects)),
            solved_lengths=again.solved_lengths,
        )

    @staticmethod
    def _once(rows: Rows, factors: Sequence[KeyColumn]) -> "Within":
        totals = Totals.of(DenseRows(rows), factors)
        weights, centre, null = totals.weights, totals.moments.centre, None
        squares = np.maximum(totals.moments.squares, 0.0)
        lengths = np.sqrt(squares) * (len(factors) > 1)
        if len(factors) == 1:
            # In an append, some levels have no rows.
            effects = [totals.sums[0] / np.where(weights[0] > 0, weights[0], 1.0)[:, None]]
        else:
            levels = Levels(totals)
            effects = _centred(levels.solve(totals.sums, lengths), weights)
            null = _centred(levels.null_effects(), weights)
            null = null if max(abs(each).max() for each in null) > DISCONNECTED else None
            del levels
        del totals
        summary = summarize(_less_effects(rows, factors, centre.mean, effects))[0]
        return Within(replace(summary, centre=centre), weights, effects, squares, null, lengths)

    @staticmethod
    def of_means(summary: Summary, weights: Floats, offsets: Floats) -> "Within":
        """For one factor, whose effects are how far its levels' means are from the mean."""
        squares = column_norms(summary.factor) ** 2 + weights @ offsets**2
        return Within(summary, [weights], [offsets], squares)

    def rows(self, rows: Rows, factors: Sequence[KeyColumn]) -> Rows:
        """Less their effects and their mean."""
        return _less_effects(rows, factors, self.summary.centre.mean, self.effects)

    @property
    def noise(self) -> Floats:
        """How much of each column's length could be rounding."""
        centre = self.summary.centre
        solved = _SOLVED_NOISE * self.solved_lengths
        stored = 4 * EPSILON * centre.weight**0.5 * abs(centre.mean.high)
        return np.asarray(_ROUNDING_NOISE * np.sqrt(self.squares) + solved + stored)

    def without_noise(self) -> Summary:
        """What the effects leave of a collinear term looks like any other column. Make it exact."""
        summary, noise = self.summary, self.noise
        norms = column_norms(summary.factor)
        factor = summary.factor * (norms > noise)
        varying, rows = np.flatnonzero(norms[:-1] > noise[:-1]), summary.centre.rows
        reduced, found, _ = full_rank_factor(factor, norms[:-1], noise[:-1], varying, rows - 1)
        if found is None:
            return replace(summary, factor=factor)
        rank, factor = len(found.independent), np.zeros((len(reduced), len(norms)))
        factor[:, np.append(found.independent, -1)] = reduced
        factor[:, found.dependent] = reduced[:, :rank] @ found.mixture
        return replace(summary, factor=triangular.pivoted_triangle_of(factor))

    def merge(self, other: "Within") -> "Within":
        """For one factor. `other` has the same codes, and perhaps more. It may lack some rows."""
        centre, _ = self.summary.centre.merge(other.summary.centre)
        extra = len(other.weights[0]) - len(self.weights[0])
        mine, theirs = np.pad(self.weights[0], (0, extra)), other.weights[0]
        offsets = np.pad(self.effects[0], ((0, extra), (0, 0)))
        offsets += self.summary.centre.mean.minus(centre.mean)
        gaps = other.effects[0] + other.summary.centre.mean.minus(centre.mean) - offsets
        shares, both = theirs / (mine + theirs), (mine > 0) & (theirs > 0)
        # As in `Centre.merge`, for each level.
        moves = gaps[both] * np.sqrt(mine * shares)[both, None]
        factor = triangular.stack(self.summary.factor, np.vstack([other.summary.factor, moves]))
        offsets += gaps * shares[:, None]
        return Within.of_means(Summary(centre, factor), mine + theirs, offsets)

    def widened(self, positions: Indices, terms: int) -> "Within":
        """As `Summary.widened`, for one factor."""
        offsets = np.zeros((len(self.weights[0]), terms + 1))
        offsets[:, np.append(positions, terms)] = self.effects[0]
        return Within.of_means(self.summary.widened(positions, terms), self.weights[0], offsets)

    def transformed(self, matrix: Matrix) -> "Within":
        """As `Summary.transformed`, for one factor."""
        offsets = self.effects[0].copy()
        offsets[:, :-1] = offsets[:, :-1] @ matrix[1:, 1:]
        return Within.of_means(self.summary.transformed(matrix), self.weights[0], offsets)


def _centred(effects: list[Floats], weights: list[Floats]) -> list[Floats]:
    """The factors' averages add up to zero, so moving each to zero changes no fitted value."""
    return [each - by @ each / by.sum() for each, by in zip(effects, weights, strict=True)]


def _less_effects(
    rows: Rows, factors: Sequence[KeyColumn], mean: Pair, effects: list[Floats]
) -> Rows:
    tables = [(factor.position, table) for factor, table in zip(factors, effects, strict=True)]
    return MappedRows(DenseRows(rows), partial(_block_less_effects, mean, tables))


def _block_less_effects(mean: Pair, tables: list[tuple[int, Floats]], block: Block) -> Block:
    # By columns, so that NumPy's inner loops are long.
    result = np.empty((len(mean.high), len(block)))
    np.subtract(block.y, mean.high[-1], out=result[-1])
    for span in spans(len(block), max(64, 2 * SLICE_CELLS // len(result))):
        np.subtract(block.X[span].T, mean.high[:-1, None], out=result[:-1, span])
        effects = (table.take(block.keys[position][span], axis=0) for position, table in tables)
        result[:, span] -= reduce(operator.iadd, effects).T
    return replace(block, X=result[:-1].T, y=result[-1])
