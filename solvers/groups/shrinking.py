"""Groups whose lines are draws from one population, and so can learn from each other."""

from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from solvers.errors import InvalidDataError, TooMuchWorkError
from solvers.groups import likelihood, stacks
from solvers.groups.fits import GroupFits, caller_matrix, explained, in_callers_terms, unit_errors
from solvers.groups.separate import solve_groups
from solvers.groups.summaries import GroupSummaries
from solvers.inference import student
from solvers.linalg import triangular
from solvers.linalg.arrays import Floats, Mask, Matrix, densify, product
from solvers.linalg.threads import blas_threads, reserve
from solvers.summary.basis import PowerBasis
from solvers.summary.relations import Relations

# The covariance has terms² / 2 numbers to find, and each step costs terms⁴ for each group.
MAX_SHRINK_TERMS = 40
# For a new group: the mean line's covariance, once more for the spread's bias, and four times for
# its uncertainty, which is about what Student's t on the number of groups would add at 95%.
_UNSEEN_DOUBT = 6


@dataclass(frozen=True, kw_only=True)
class Population:
    """A line is a level at `origin` and then slopes, for the working terms.

    The groups' lines have covariance sigma² spread spreadᵀ about `line`, and the estimate of
    `line` itself has sigma² doubt doubtᵀ.
    """

    groups: float
    sigma: float
    df_residual: float
    log_likelihood: float
    origin: Floats
    line: Floats
    spread: Floats
    doubt: Floats
    # 1 for each of the caller's parameters that all the rows together determine.
    known: Floats
    # A row of `GroupRelations`, for all the rows together.
    relation: Floats

    def record(self) -> Floats:
        parts = (np.ravel(getattr(self, each.name)) for each in fields(self))
        return np.concatenate([[len(self.line)], *parts])

    @staticmethod
    def from_record(record: Floats) -> "Population":
        """Raises `ValueError` if its length is not that of a record."""
        size = int(record[0]) if len(record) and 1 < record[0] < len(record) else 0
        shapes = [*[()] * 4, (size - 1,), (size,), *[(size, size)] * 2, (size,), (2 * size - 1,)]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        if not size or ends[-1] != len(record) - 1:
            raise ValueError("The population's record has the wrong length.")
        parts = zip(fields(Population), np.split(record[1:], ends[:-1]), shapes, strict=True)
        values: dict[str, Any] = {
            each.name: part.reshape(shape) if shape else part.item() for each, part, shape in parts
        }
        return Population(**values)

    def _in_callers_terms(self, parameters: Floats, basis: PowerBasis | None) -> Floats:
        to_caller = caller_matrix(basis, len(self.origin))
        moved = in_callers_terms(parameters[None], self.origin[None], to_caller)[0]
        return np.where(self.known[:, None], moved, np.nan)

    @property
    def rank(self) -> int:
        """The parameters that the rows determine, the intercept among them."""
        return int(self.doubt.any(axis=0).sum())

    @property
    def theta(self) -> Floats:
        """The mean line's intercept and coefficients, for the working terms."""
        return np.append(self.line[0] - self.origin @ self.line[1:], self.line[1:])

    def estimates(self, basis: PowerBasis | None = None) -> Floats:
        return self._in_callers_terms(self.line[:, None], basis)[:, 0]

    def std_errors(self, basis: PowerBasis | None = None) -> Floats:
        return self.sigma * np.sqrt(stacks.squares(self._in_callers_terms(self.doubt, basis)))

    def covariance(self, basis: PowerBasis | None = None) -> Floats:
        """Of the groups' intercepts and coefficients."""
        root = self.sigma * self._in_callers_terms(self.spread, basis)
        return root @ root.T

    @property
    def relations(self) -> Relations | None:
        null, origin, slack = np.split(self.relation, [len(self.origin), -1])
        return Relations(null, origin, slack.item()) if slack.item() else None

    def half_widths(self, X: Matrix, level: float, new_observation: bool) -> Floats:
        """Of the intervals about the mean line, for rows of a group that has not been seen."""
        root = np.hstack([self.spread, self.doubt * _UNSEEN_DOUBT**0.5])
        variances = stacks.squares(root[0] + product(densify(X) - self.origin, root[1:]))
        if self.relations is not None:
            variances[self.relations.broken(X)] = np.nan
        critical = student.critical_value(self.df_residual, level)
        return np.asarray(critical * self.sigma * np.sqrt(variances + new_observation))


def fit_population(
    summaries: GroupSummaries, *, fit_intercept: bool = True, basis: PowerBasis | None = None
) -> Population:
    """By maximum likelihood, as lme4's `y ~ X + (X | group)` with `REML=FALSE`.

    A faded row counts for its share of a row.
    """
    if summaries.terms > MAX_SHRINK_TERMS:
        raise TooMuchWorkError(
            f"shrink takes at most {MAX_SHRINK_TERMS} terms, and this model has "
            f"{summaries.terms:,}. Use fewer terms, or leave out shrink."
        )
    reserve.get()(8 * (4 * summaries.table.size + 3 * (summaries.terms + 2) ** 4), "shrinking")
    with blas_threads(1):
        together = replace(summaries, squared=None).pooled()
        pooled = solve_groups(together, fit_intercept=fit_intercept, basis=basis)
        rows, origin, size = float(together.faded_rows[0]), pooled.origin[0], summaries.terms + 1
        whitening = pooled.root[0][:, pooled.root[0].any(axis=0)] * rows**0.5
        rank = whitening.shape[1]
        if len(summaries) < 2 or rows <= rank or not rank:
            raise InvalidDataError(
                "shrink needs at least two groups, a term that varies, and more rows in all than "
                "coefficients. Add rows, or leave out shrink."
            )
        line = np.append(fit_intercept * together.mean.high[0, -1], pooled.theta[0, 1:])
        task = partial(_triangles, summaries, origin, line, whitening)
        stack, floors = stacks.in_slices(task, *summaries.table.shape)
        spare = float(np.maximum(summaries.faded_rows - rank, 0.0).sum())
        groups = likelihood.Groups(likelihood.sliced(stack), floors.sum(), rows, spare)
        best = likelihood.maximize(groups, pooled.squared_error[0])
        axes, padding = whitening @ best.basis, ((0, 0), (0, size - rank))
        doubt = triangular.solve(best.information, axes.T, transposed=True).T
    return Population(
        groups=len(summaries),
        sigma=float(best.variance**0.5),
        df_residual=rows - rank,
        log_likelihood=float(together.log_weights[0] - best.plain_deviance(rows)) / 2,
        origin=origin,
        line=line + axes @ best.mean,
        spread=np.pad(axes * best.spreads, padding),
        doubt=np.pad(doubt, padding),
        known=np.isfinite(pooled.estimates[0]).astype(float),
        relation=pooled.relation_table[0],
    )


def _about(summaries: GroupSummaries, origin: Floats, line: Floats) -> tuple[Floats, Floats]:
    """Each group's factor of [1, X - origin, y - line], without its last row; and that squared."""
    size, mean = len(line), summaries.mean
    rows = stacks.zeros(len(summaries), size, size + 1)
    rows[:, 0, 0], rows[:, 1:, 1:] = 1.0, summaries.factor[:, :-1]
    rows[:, 0, 1:] = mean.high - np.append(origin, line[0]) + mean.low
    rows[:, 0] *= np.sqrt(summaries.weight)[:, None]
    rows[:, :, -1] -= stacks.mixed(rows[:, :, 1:-1], line[1:, None])[:, :, 0]
    return rows, summaries.factor[:, -1, -1] ** 2


def _triangles(
    summaries: GroupSummaries, origin: Floats, line: Floats, whitening: Floats, span: slice
) -> tuple[Floats, Floats]:
    rows, floors = _about(summaries.take(span), origin, line)
    size, rank = whitening.shape
    change = np.pad(whitening, (0, 1))
    change[-1, -1] = 1.0
    rows = stacks.mixed(rows, change)
    if rank == size:
        return rows, floors
    triangle = stacks.orthogonalize(rows, rank)
    return triangle, floors + stacks.squares(rows[:, :, -1])


def shrink_groups(
    summaries: GroupSummaries, population: Population, basis: PowerBasis | None = None
) -> GroupFits:
    """Each group's mean line, given its rows. Its errors include those of the population's mean."""
    solve = partial(_shrink, population, caller_matrix(basis, summaries.terms))
    return GroupFits.in_slices(solve, summaries)


def _shrink(
    population: Population, to_caller: Floats | None, summaries: GroupSummaries
) -> GroupFits:
    count, size = len(summaries), len(population.line)
    rows, floors = _about(summaries, population.origin, population.line)
    # Ridge regression of the residuals, and of the mean line's errors, on the spread's axes.
    tall = stacks.zeros(count, 2 * size, 2 * size + 1)
    # The spread is estimated too. To second order, with groups alike, that adds 2 (rank + 1)
    # times the mean line's covariance, and its bias adds one more (Datta and Lahiri, 2000).
    doubt = population.doubt * (2 * population.rank + 4) ** 0.5
    axes = np.hstack([population.spread, doubt])
    tall[:, :size, :-1], tall[:, :size, -1] = stacks.mixed(rows[:, :, :-1], axes), rows[:, :, -1]
    tall[:, size:, :size] = np.eye(size)
    R = stacks.orthogonalize(tall, size)
    own = stacks.mixed(stacks.inverses(R[:, :, :size]).mT, population.spread.T).mT
    shifts = stacks.times(own, R[:, :, size:])
    root = stacks.zeros(count, size, 2 * size)
    root[:, :, :size], root[:, :, size:] = own, doubt - shifts[:, :, :-1]
    lines = population.line[:, None] + shifts[:, :, -1:]
    origin = np.tile(population.origin, (count, 1))
    residuals = rows[:, :, -1] - stacks.applied(rows[:, :, :-1], shifts[:, :, -1])
    error = floors + stacks.squares(residuals)
    null_error = stacks.squares(summaries.factor[:, :, -1])
    if not (has_intercept := bool(population.doubt[0].any())):
        null_error += summaries.weight * summaries.mean.high[:, -1] ** 2
    known: Mask = population.known > 0
    return GroupFits(
        codes=summaries.codes,
        rows=summaries.rows,
        rank=np.full(count, population.rank - has_intercept),
        theta=in_callers_terms(lines, origin, None)[:, :, 0],
        estimates=np.where(known, in_callers_terms(lines, origin, to_caller)[:, :, 0], np.nan),
        std_errors=np.where(known, population.sigma * unit_errors(root, origin, to_caller), np.nan),
        squared_error=error,
        r2=explained(error, null_error),
        sigma=np.full(count, population.sigma),
        df_residual=np.full(count, population.df_residual),
        origin=origin,
        root=root,
        relation_table=np.tile(population.relation, (count, 1)),
    )
