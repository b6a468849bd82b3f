"""Least squares for each group on its own rows alone."""

from functools import partial

import numpy as np

from solvers.groups import stacks
from solvers.groups.centring import caller_matrices
from solvers.groups.fits import GroupFits, explained, unit_errors
from solvers.groups.rank import Systems
from solvers.groups.relations import NullSpaces
from solvers.groups.summaries import GroupSummaries
from solvers.linalg.arrays import EPSILON, Floats, Indices
from solvers.summary.basis import PowerBasis

# What making the answer short may do to the fitted values, as a share of the target's spread.
_HARMLESS = 1e-10


def solve_groups(
    summaries: GroupSummaries,
    *,
    fit_intercept: bool = True,
    ridge: float = 0.0,
    basis: PowerBasis | None = None,
) -> GroupFits:
    """Minimise each group's weighted SSE + ridge x ||b||², in about terms³ steps for each.

    Where a group's rows leave a choice, `theta` has the shortest working coefficients.
    """
    return GroupFits.in_slices(partial(_solve, fit_intercept, ridge, basis), summaries)


def _solve(
    fit_intercept: bool, ridge: float, basis: PowerBasis | None, summaries: GroupSummaries
) -> GroupFits:
    count, terms, to_caller = len(summaries), summaries.terms, caller_matrices(basis, summaries)
    systems = Systems.of(summaries, fit_intercept, basis)
    origin = np.asfortranarray(summaries.mean.high[:, :-1]) * fit_intercept
    known, relations = np.ones((count, terms + 1), bool), np.zeros((count, 2 * terms + 1))
    slopes = stacks.solve(*systems.with_ridge(ridge, to_caller)) + summaries.corrections[:, 1:]
    shortest, error = slopes, systems.floor
    if ridge:
        error = error + stacks.squares(stacks.applied(systems.triangle, slopes) - systems.target)
        known[:, 1:] = ~systems.spanned
    elif not systems.kept.all():
        null = NullSpaces.of(systems, origin, summaries.weight)
        known, relations = null.identifiable(to_caller), null.relations(~systems.kept).table
        shortest = _shortest(null, slopes)
    estimates = _theta(summaries, slopes, fit_intercept)
    theta = estimates if shortest is slopes else _theta(summaries, shortest, fit_intercept)
    estimates = estimates if to_caller is None else np.matvec(to_caller, estimates)
    rank = systems.kept.sum(axis=1)
    root, spare, df_residual = _uncertainty(summaries, systems, rank, fit_intercept)
    sigma = np.where((spare > 0) & (not ridge), np.sqrt(error / spare), np.nan)
    return GroupFits(
        codes=summaries.codes,
        rows=summaries.rows,
        rank=rank,
        theta=theta,
        estimates=np.where(known, estimates, np.nan),
        std_errors=np.where(known, sigma[:, None] * unit_errors(root, origin, to_caller), np.nan),
        squared_error=error,
        r2=explained(error, systems.null_error),
        sigma=sigma,
        df_residual=df_residual,
        origin=origin,
        root=root,
        relation_table=relations,
    )


def _theta(summaries: GroupSummaries, slopes: Floats, fit_intercept: bool) -> Floats:
    intercepts = np.zeros(len(slopes))
    if fit_intercept:
        intercepts += summaries.corrections[:, 0]
        for part in (summaries.mean.high, summaries.mean.low):
            intercepts += part[:, -1] - np.einsum("gi,gi->g", part[:, :-1], slopes)
    return np.column_stack([intercepts, slopes + 0.0])  # Adding zero turns -0.0 into 0.0.


def _shortest(null: NullSpaces, slopes: Floats) -> Floats:
    """Take away the part that lies in the null space, unless rounding would move the fit."""
    systems = null.systems
    free = ~systems.kept & ~systems.spanned
    moving = np.flatnonzero((free & systems.triangle.any(axis=1)).any(axis=0))
    columns = stacks.zeros(len(slopes), slopes.shape[1], len(moving) + 1)
    columns[:, :, :-1], columns[:, :, -1] = (null.vectors * free[:, None])[:, :, moving], slopes
    stacks.orthogonalize(columns, len(moving))
    short = columns[:, :, -1]
    harm = np.sqrt(stacks.squares(stacks.applied(systems.triangle, short - slopes)))
    harm += EPSILON * (np.abs(short) * systems.raw_norms).sum(axis=1)
    unavoidable = 100 * EPSILON * (np.abs(slopes) * systems.raw_norms).sum(axis=1)
    spread = np.sqrt(systems.null_error)
    return np.where((harm <= np.maximum(unavoidable, _HARMLESS * spread))[:, None], short, slopes)


def _uncertainty(
    summaries: GroupSummaries, systems: Systems, rank: Indices, fit_intercept: bool
) -> tuple[Floats, Floats, Floats]:
    """The covariance's root, the expected SSE in units of the noise, and degrees of freedom.

    These are `Inference`'s, for each group.
    """
    size, squared, mean = summaries.terms + 1, summaries.squared, summaries.mean[:, :-1]
    root = stacks.zeros(len(summaries), size, size)
    root[:, 0, 0], root[:, 1:, 1:] = fit_intercept / np.sqrt(summaries.weight), systems.inverse
    spare = df_residual = np.maximum(summaries.rows - rank - fit_intercept, 0.0)
    if squared is not None:
        meat = stacks.zeros(*root.shape)
        meat[:, 0, 0], meat[:, 1:, 1:] = 1.0, squared.factor[:, :-1, :-1]
        meat[:, 0, 1:] = squared.mean[:, :-1].minus(mean * float(fit_intercept))
        meat[:, 0] *= np.sqrt(squared.weight)[:, None]
        whitened = stacks.times(meat, root)
        left = summaries.faded_rows - stacks.squares(whitened).sum(axis=1)
        spare = np.where((left > 1e-9) & (spare > 0), left, 0.0)
        df_residual = spare * summaries.faded_rows / squared.faded_rows
        root = stacks.times(root, whitened.mT)
    if fit_intercept:  # The origin that rows are measured from is only the mean's nearest float.
        root[:, 0] -= stacks.applied(root[:, 1:].mT, mean.low)
    return root, spare, df_residual
