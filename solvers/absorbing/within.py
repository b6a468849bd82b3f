"""The rows less their effects: what the terms' coefficients and errors are worked out from.

By Frisch, Waugh and Lovell, least squares on those gives the coefficients of the whole model.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from solvers.absorbing.levels import Levels, not_converged
from solvers.absorbing.totals import DenseRows, Totals
from solvers.errors import InvalidDataError
from solvers.linalg import triangular
from solvers.linalg.arrays import EPSILON, Floats, Indices, Matrix, column_norms
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import spans
from solvers.rows.keyed import KeyColumn
from solvers.rows.source import SLICE_CELLS, Block, MappedRows, Rows
from solvers.summary.rank import full_rank_factor
from solvers.summary.summarize import summarize
from solvers.summary.summary import Summary

# Each factor's place among a block's keys, and its effects.
_Tables = list[tuple[int, Floats]]

# The shares of a column's spread that rounding, and solving for several factors, may leave of it.
_ROUNDING_NOISE, _SOLVED_NOISE = 1e-11, 1e-8
# Where the residuals are under the first share of the target's spread, the effects are refined.
# That leaves less rounding than the second: a target that passed for it would give slopes of 0.
_FAINT_RESIDUALS, _TARGET_NOISE = 1e-8, 2 * EPSILON
# If the effects leave less than this share, the solver's error could matter.
_TRUSTED = 1e-4
# Past this ratio of weights, the effects are refined until no row's moves by this share.
_STIFF, _SETTLED, _MOST_REFINEMENTS = 1e5, 1e-7, 4
# How nearly every row must get back known effects of about size 1.
_RECOVERED = 1e-6
# A value under this many times the rounding has next to no digits left.
_FEW_DIGITS = 1e3
_DROWNED = (
    "Some levels' targets are so large that rounding would lose the other rows'. If they are "
    "placeholders, list them in missing_values. Otherwise fit those levels apart."
)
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
    # With several factors: whether the rows' weights differ by many orders of magnitude.
    stiff: bool = False

    @staticmethod
    def of(rows: Rows, factors: Sequence[KeyColumn]) -> "Within":
        """Two passes over the rows, or more if the terms are ill-conditioned or nearly absorbed."""
        within = Within._once(rows, factors, probing=True)
        left = column_norms(factor := within.summary.factor)
        faint = abs(factor[-1, -1]) < _FAINT_RESIDUALS * within.squares[-1] ** 0.5
        if not (within.stiff or faint or (left < _TRUSTED * within.solved_lengths).any()):
            return within
        for _ in range(_MOST_REFINEMENTS):
            # The solver's error is a share of what it was given, so give it what is left.
            again = Within._once(within.rows(rows, factors), factors)
            # The rows lost only the mean's high part. Their own mean is what was missed.
            centre = within.summary.centre
            centre = replace(centre, mean=again.summary.centre.mean + centre.mean.high)
            within = replace(
                within,
                summary=replace(again.summary, centre=centre),
                effects=list(map(np.add, within.effects, again.effects)),
                solved_lengths=again.solved_lengths,
            )
            if not within.stiff or within._is_settled(rows, factors, again.effects):
                within._check_target(rows)
                return within
        raise not_converged()

    @property
    def _target_is_noise(self) -> bool:
        return bool(column_norms(self.summary.factor)[-1] <= self.noise[-1])

    def _check_target(self, rows: Rows) -> None:
        """Nothing may be left of the target because a few huge values have drowned the rest."""
        if self._target_is_noise:
            least = _FEW_DIGITS * self.noise[-1] / self.summary.centre.weight**0.5
            if 2 * rows.reduce(partial(_count_under, least), operator.add) > rows.count:
                raise InvalidDataError(_DROWNED)

    def _is_settled(self, rows: Rows, factors: Sequence[KeyColumn], steps: list[Floats]) -> bool:
        """Whether the steps moved no row. A light one's move does not show in the weighted sums."""
        largest = partial(_largest_effects, _tables(factors, steps))
        moves = rows.reduce(largest, lambda left, right: np.maximum(left, right))
        sizes = np.max([abs(each).max(axis=0) for each in self.effects], axis=0)
        per_row = (_SETTLED * np.sqrt(self.squares) + self.noise) / self.summary.centre.weight**0.5
        return bool((moves <= _SETTLED * sizes + per_row).all())

    @staticmethod
    def _once(rows: Rows, factors: Sequence[KeyColumn], *, probing: bool = False) -> "Within":
        totals = Totals.of(DenseRows(rows), factors)
        weights, centre, null = totals.weights, totals.moments.centre, None
        squares = np.maximum(totals.moments.squares, 0.0)
        lengths = np.sqrt(squares) * (len(factors) > 1)
        stiff = len(factors) > 1 and totals.weight_ratio > _STIFF
        if len(factors) == 1:
            # In an append, some levels have no rows.
            effects = [totals.sums[0] / np.where(weights[0] > 0, weights[0], 1.0)[:, None]]
        else:
            levels = Levels(totals)
            if stiff and probing:
                _probe(levels, totals)
            effects = _centred(levels.solve(totals.sums, lengths), weights)
            null = _centred(levels.null_effects(), weights)
            null = null if max(abs(each).max() for each in null) > DISCONNECTED else None
            del levels
        del totals
        summary = summarize(_less_effects(rows, factors, centre.mean, effects))[0]
        summary = replace(summary, centre=centre)
        return Within(summary, weights, effects, squares, null, lengths, stiff)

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
        shares = np.append(np.full(self.summary.terms, _ROUNDING_NOISE), _TARGET_NOISE)
        return np.asarray(shares * np.sqrt(self.squares) + solved + stored)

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
        merged = Within.of_means(Summary(centre, factor), mine + theirs, offsets)
        swamped = merged.noise[-1] > _FEW_DIGITS * self.noise[-1]
        if swamped and merged._target_is_noise and not self._target_is_noise:
            raise InvalidDataError(_DROWNED)
        return merged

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


def _count_under(limit: float, block: Block) -> int:
    return int(np.count_nonzero((block.y != 0) & (abs(block.y) < limit)))


def _probe(levels: Levels, totals: Totals) -> None:
    """Refuse unless known effects are found. Rows too light to move a step would seem settled."""
    first, sizes = totals.links[0, 1], list(map(len, totals.weights))
    codes = [first.row, *(totals.links[0, j].col for j in range(1, len(sizes)))]
    factors, weights = list(zip(codes, sizes, strict=True)), first.data
    random, length = np.random.default_rng(0), weights.sum(keepdims=True) ** 0.5
    left = np.zeros(len(weights))
    for each, size in factors:
        left += random.uniform(-1, 1, size)[each]
    for _ in range(_MOST_REFINEMENTS + 1):
        sums = (np.bincount(each, weights * left, size) for each, size in factors)
        found = levels.solve([each.astype(float)[:, None] for each in sums], length)
        for each, table in zip(codes, found, strict=True):
            left -= table[each, 0]
        if abs(left).max() <= _RECOVERED:
            return
    raise not_converged()


def _centred(effects: list[Floats], weights: list[Floats]) -> list[Floats]:
    """The factors' averages add up to zero, so moving each to zero changes no fitted value."""
    return [each - by @ each / by.sum() for each, by in zip(effects, weights, strict=True)]


def _less_effects(
    rows: Rows, factors: Sequence[KeyColumn], mean: Pair, effects: list[Floats]
) -> Rows:
    return MappedRows(
        DenseRows(rows), partial(_block_less_effects, mean, _tables(factors, effects))
    )


def _tables(factors: Sequence[KeyColumn], effects: list[Floats]) -> _Tables:
    return [(factor.position, table) for factor, table in zip(factors, effects, strict=True)]


def _effects_on(tables: _Tables, block: Block, span: slice) -> Floats:
    effects = (table.take(block.keys[position][span], axis=0) for position, table in tables)
    return np.asarray(reduce(operator.iadd, effects))


def _pieces(tables: _Tables, block: Block) -> Iterator[slice]:
    return spans(len(block), max(64, 2 * SLICE_CELLS // tables[0][1].shape[1]))


def _largest_effects(tables: _Tables, block: Block) -> Floats:
    each = (abs(_effects_on(tables, block, span)).max(axis=0) for span in _pieces(tables, block))
    return np.asarray(reduce(np.maximum, each))


def _block_less_effects(mean: Pair, tables: _Tables, block: Block) -> Block:
    # By columns, so that NumPy's inner loops are long.
    result = np.empty((len(mean.high), len(block)))
    np.subtract(block.y, mean.high[-1], out=result[-1])
    for span in _pieces(tables, block):
        np.subtract(block.X[span].T, mean.high[:-1, None], out=result[:-1, span])
        result[:, span] -= _effects_on(tables, block, span).T
    return replace(block, X=result[:-1].T, y=result[-1])
