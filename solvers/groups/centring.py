"""Powers about each group's own centre.

For a group that lies far from the centre of all the rows, the powers about that centre are
collinear to the last bit. So each group's centres are the shared ones plus its `shifts`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import comb
from typing import NamedTuple

import numpy as np

from solvers.groups import stacks
from solvers.groups.fits import caller_matrix
from solvers.groups.summaries import GroupSummaries
from solvers.groups.summarize import summarize_groups
from solvers.linalg.arrays import EPSILON, Floats, Matrix, densify, is_sparse
from solvers.rows.fading import Fading
from solvers.rows.source import Block, MappedRows, Rows
from solvers.summary.basis import PowerBasis, working_powers


def summarize_centred(
    rows: Rows, fading: Fading | None, basis: PowerBasis, earlier: GroupSummaries, groups: int
) -> tuple[GroupSummaries, GroupSummaries]:
    """Of these rows, which have every code below `groups`; and of those with the earlier ones.

    It reads the rows again if a centre lies over a standard deviation from its group's mean.
    """

    def about(shifts: Floats) -> tuple[GroupSummaries, GroupSummaries]:
        new = summarize_groups(shifted_rows(rows, basis, shifts), fading)
        merged = _recentred(earlier, basis, shifts[earlier.codes]).merge(new)
        return replace(new, shifts=shifts), replace(merged, shifts=shifts)

    shifts = np.zeros((groups, len(basis.groups)))
    shifts[earlier.codes] = earlier.shifts
    new, merged = about(shifts)
    firsts, centres = [first for first, _ in basis.groups], _centres(basis)
    means = merged.mean.high[:, firsts] + (shifts if basis.constant else -centres)
    spreads = np.sqrt(stacks.squares(merged.factor[:, :, firsts]) / merged.weight[:, None])
    # Following rounding would make a constant feature seem to vary.
    far = np.abs(means - shifts) > spreads + 100 * EPSILON * (np.abs(centres) + np.abs(means))
    if not far.any():
        return new, merged
    del new, merged
    return about(np.where(far, centres + means - centres, shifts))


def shifted_rows(rows: Rows, basis: PowerBasis, shifts: Floats) -> Rows:
    """`shifts` has a row for each code."""
    return MappedRows(rows, partial(_shifted_block, basis, shifts)) if shifts.any() else rows


def _shifted_block(basis: PowerBasis, shifts: Floats, block: Block) -> Block:
    X = shifted_terms(basis, block.X, shifts[block.keys[0]])
    return Block(X, block.y, block.weights, keys=block.keys)


@np.errstate(all="ignore")
def shifted_terms(basis: PowerBasis, X: Matrix, shifts: Floats) -> Matrix:
    """From the shared terms to each row's own. Powers are made afresh from the first one."""
    has_constant, runs = bool(basis.constant), list(_runs(basis))
    firsts = densify(X[:, [first for first, _ in basis.groups]])

    def own(run: _Run) -> Floats:
        x, shift = firsts[:, run.feature, None], shifts[:, run.feature, None]
        centre, degree = _centres(basis)[[run.feature]] * (not has_constant), len(run.terms)
        times = densify(X[:, [run.constant[0] - 1]]) if run.is_product else 1.0
        powers = times * working_powers(x, centre + shift, degree, has_constant)
        # Zero, but in a filled gap: the mean of a power is not the power of the mean.
        extra = densify(X[:, run.terms]) - times * working_powers(x, centre, degree, has_constant)
        if extra.any():
            powers += extra
            for power, k, factor in _binomials(degree, has_constant, shift[:, 0]):
                powers[:, k - 1] += factor * extra[:, power - 1] if power else 0.0
        return powers

    if is_sparse(X):
        from scipy import sparse

        columns, order = [j for run in runs for j in run.terms], np.arange(X.shape[1])
        order[columns] = X.shape[1] + np.arange(len(columns))
        parts = [X, *(sparse.csr_array(own(run)) for run in runs)]
        return sparse.hstack(parts, format="csr")[:, order]
    shifted = X.copy("K")
    for run in runs:
        shifted[:, run.terms] = own(run)
    return shifted


def unshifted_lines(basis: PowerBasis, theta: Floats, shifts: Floats) -> Floats:
    """The same lines, for the shared terms."""
    lines = theta.copy()
    for row, column, factor in _entries(basis, shifts):
        lines[:, row] += factor * theta[:, column]
    return lines


def unshifted(summaries: GroupSummaries, basis: PowerBasis | None) -> GroupSummaries:
    """The same rows, in the shared terms."""
    if basis is None or summaries.shifts is None:
        return summaries
    return _recentred(summaries, basis, np.zeros_like(summaries.shifts))


def _recentred(summaries: GroupSummaries, basis: PowerBasis, shifts: Floats) -> GroupSummaries:
    """About other centres, which the result does not record."""
    assert summaries.shifts is not None
    steps, same = shifts - summaries.shifts, np.eye(summaries.terms + 1)
    plain = replace(summaries, shifts=None)
    return plain.transformed(lambda at: _matrices(same, basis, steps[at])) if steps.any() else plain


def caller_matrices(basis: PowerBasis | None, summaries: GroupSummaries) -> Floats | None:
    """One `caller_matrix` for each group, or one for them all."""
    shared = caller_matrix(basis, summaries.terms)
    if basis is None or shared is None or summaries.shifts is None:
        return shared
    return _matrices(shared, basis, _centres(basis) + summaries.shifts)


def _centres(basis: PowerBasis) -> Floats:
    return np.array([centre for _, centre in basis.groups])


def _matrices(rest: Floats, basis: PowerBasis, centres: Floats) -> Floats:
    matrices = np.tile(rest, (len(centres), 1, 1))
    for row, column, factor in _entries(basis, centres):
        matrices[:, row, column] = factor
    return matrices


def _entries(basis: PowerBasis, centres: Floats) -> Iterator[tuple[int, int, Floats]]:
    """As in `PowerBasis.matrix`, with a factor for each row of centres."""
    for terms, constant, feature, _ in _runs(basis):
        for power, k, factor in _binomials(len(terms), bool(constant), centres[:, feature]):
            for row in [terms[power - 1] + 1] if power else constant:
                yield row, terms[k - 1] + 1, factor


class _Run(NamedTuple):
    terms: list[int]
    constant: Sequence[int]
    # Which of a group's shifts it takes.
    feature: int
    is_product: bool


def _runs(basis: PowerBasis) -> Iterator[_Run]:
    """Powers in a product follow the same powers on their own."""
    for feature, terms in enumerate(basis.runs):
        yield _Run(list(terms), basis.constant, feature, False)
    for product, _, constant, group in basis.products:
        if basis.constant and constant and group is not None:
            yield _Run(list(product), constant, group, True)


def recentred_terms(basis: PowerBasis) -> list[int]:
    """Those that each group takes about its own centres."""
    return [term for run in _runs(basis) for term in run.terms]


def _binomials(
    degree: int, has_constant: bool, centre: Floats
) -> Iterator[tuple[int, int, Floats]]:
    """Each lower power of x in the k-th working term: the power, k, and its factor."""
    lead = 0 if has_constant else 1
    for k in range(1, degree + 1):
        for power in range(lead, k):
            yield power, k, comb(k - lead, power - lead) * (-centre) ** (k - power)
