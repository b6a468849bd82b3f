"""A line for each group, with its uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solvers.errors import InvalidDataError
from solvers.groups import stacks
from solvers.groups.relations import GroupRelations
from solvers.groups.summaries import GroupSummaries
from solvers.inference import student
from solvers.linalg.arrays import Floats, Indices, Matrix, densify
from solvers.linalg.threads import spans
from solvers.summary.basis import PowerBasis

# Copying so many numbers takes as long as the Python for one product.
_RUN_CELLS = 4000


@dataclass(frozen=True, kw_only=True)
class GroupFits:
    """Position i of each array belongs to the group `codes[i]`. NaN stands for "there is none"."""

    codes: Indices
    rows: Indices
    rank: Indices
    # The intercept and then the coefficients, of the working terms. They are always finite.
    theta: Floats
    # The same for the caller's terms, but only those that the group's rows determine.
    estimates: Floats
    std_errors: Floats
    squared_error: Floats
    r2: Floats
    sigma: Floats
    df_residual: Floats
    # The variance of the line at x is sigma² times the squared length of [1, x - origin] @ root.
    origin: Floats
    root: Floats
    relation_table: Floats

    def __len__(self) -> int:
        return len(self.codes)

    @staticmethod
    def in_slices(
        solve: Callable[[GroupSummaries], "GroupFits"], summaries: GroupSummaries
    ) -> "GroupFits":
        names = [each.name for each in fields(GroupFits)]

        @np.errstate(all="ignore")
        def arrays(span: slice) -> tuple[NDArray[Any], ...]:
            fits = solve(summaries.take(span))
            return tuple(getattr(fits, name) for name in names)

        joined = stacks.in_slices(arrays, *summaries.table.shape)
        fits = GroupFits(**dict(zip(names, joined, strict=True)))
        if not np.isfinite(fits.theta).all():
            raise InvalidDataError(
                "A group's coefficients overflow float64. Change the units of the target or the "
                "features so that their sizes are closer."
            )
        return fits

    @property
    def relations(self) -> GroupRelations:
        return GroupRelations(self.relation_table)

    def half_widths(self, at: Indices, X: Matrix, level: float, new_observation: bool) -> Floats:
        """Of the intervals at the rows of X, whose groups are at those positions."""
        variances = self._variances(at, densify(X) - self.origin[at])
        variances[self.relations.broken(at, X)] = np.nan
        # Quantiles are slow, and many groups share one.
        distinct, which = np.unique(self.df_residual[at], return_inverse=True)
        critical = student.critical_value(distinct, level)[which]
        return np.asarray(critical * self.sigma[at] * np.sqrt(variances + new_observation))

    def _variances(self, at: Indices, shifted: Floats) -> Floats:
        """Long runs of one group's rows are multiplied by its root. Other rows each get a copy."""
        variances, cells = np.empty(len(at)), self.root[:1].size
        ends = [0, *(np.flatnonzero(at[1:] != at[:-1]) + 1).tolist(), len(at)]
        if len(at) * cells > _RUN_CELLS * (len(ends) - 1):
            for first, end in pairwise(ends):
                parts = shifted[first:end] @ (root := self.root[at[first]])[1:] + root[0]
                variances[first:end] = np.vecdot(parts, parts)
            return variances
        for span in spans(len(at), stacks.STACK_CELLS // cells):
            root = self.root[at[span]]
            parts = root[:, 0] + stacks.applied(root[:, 1:].mT, shifted[span])
            variances[span] = stacks.squares(parts)
        return variances


def caller_matrix(basis: PowerBasis | None, terms: int) -> Floats | None:
    return None if basis is None else densify(basis.matrix(terms))


def in_callers_terms(parameters: Floats, origin: Floats, to_caller: Floats | None) -> Floats:
    """Each column holds a level at `origin` and slopes. Gives the caller's intercept and slopes."""
    moved = parameters.copy("K")
    moved[:, 0] -= stacks.applied(parameters[:, 1:].mT, origin)
    return moved if to_caller is None else to_caller @ moved


def unit_errors(root: Floats, origin: Floats, to_caller: Floats | None) -> Floats:
    """The standard errors if sigma were 1."""
    return np.sqrt(stacks.squares(in_callers_terms(root, origin, to_caller).mT))


def explained(squared_error: Floats, null_error: Floats) -> Floats:
    return np.where(null_error > 0, 1 - squared_error / null_error, np.nan)
