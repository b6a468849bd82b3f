"""A Newton step in double-double arithmetic, for the groups whose triangles have lost digits."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.groups import stacks
from solvers.groups.batches import Batch, SortedBlock
from solvers.groups.centring import caller_matrices, shifted_rows
from solvers.groups.passes import reduce_groups
from solvers.groups.rank import Systems
from solvers.groups.summaries import GroupSummaries
from solvers.linalg.arrays import Floats, Indices, Mask
from solvers.linalg.compensated import Pair
from solvers.rows.fading import Fading
from solvers.rows.source import Block, MappedRows, Rows
from solvers.summary.basis import PowerBasis

# In epsilons: the relative error of the coefficients that is worth a pass over the rows.
_WORST_ERROR = 1e5


def refine_groups(
    summaries: GroupSummaries,
    rows: Rows,
    *,
    fit_intercept: bool = True,
    ridge: float = 0.0,
    basis: PowerBasis | None = None,
) -> None:
    """Set the `corrections` that `solve_groups` adds. It must be given these same options.

    `rows` are all those of the summaries. They are read only if some group is badly conditioned.
    """

    @np.errstate(all="ignore")
    def system(some: GroupSummaries) -> tuple[Floats, Floats, Mask]:
        """The slopes, the inverse of their triangle, and whether they need refining."""
        systems = Systems.of(some, fit_intercept, basis)
        triangle, target = systems.with_ridge(ridge, caller_matrices(basis, some))
        inverse = stacks.inverses(triangle) if ridge else systems.inverse
        lengths = np.sqrt(stacks.squares(triangle))
        condition = np.sqrt(stacks.squares(inverse * lengths[:, :, None]).sum(axis=1))
        unexplained = np.sqrt(systems.floor / systems.null_error)
        inexact = condition * (1 + condition * unexplained) > _WORST_ERROR
        if ridge:  # The rows would bring back the rounding in columns that others span.
            inexact &= (systems.kept | ~systems.triangle.any(axis=1)).all(axis=1)
        return stacks.solve(triangle, target), inverse, inexact

    def doubtful(span: slice) -> tuple[Mask]:
        some = summaries.take(span)
        suspect = _may_be_inexact(some.model_factor(fit_intercept)[:, :-1, :-1])
        if suspect.any():
            suspect[suspect] = system(some.take(suspect))[2]
        return (suspect,)

    chosen = stacks.in_slices(doubtful, *summaries.table.shape)[0]
    if not chosen.any():
        return
    some = summaries.take(chosen)
    slopes, inverse, _ = stacks.in_slices(lambda at: system(some.take(at)), *some.table.shape)
    task = partial(_block_gradients, some.mean * float(fit_intercept), slopes, some.fading)
    own_rows: Rows = MappedRows(rows, partial(_rows_of, some.codes))
    if basis is not None and some.shifts is not None:
        own_rows = shifted_rows(own_rows, basis, some.shifts)
    total, gradient = np.hsplit(reduce_groups(own_rows, task, _Gradients.merge).sums.high, [1])
    if ridge:
        to_caller = caller_matrices(basis, some)
        metric = np.eye(some.terms) if to_caller is None else to_caller[..., 1:, 1:]
        gradient -= ridge * np.vecmat(np.matvec(metric, slopes), metric)
    step = stacks.applied(inverse, stacks.applied(inverse.mT, gradient))
    step = np.hstack([fit_intercept * total / some.weight[:, None], step])
    finite = np.isfinite(step).all(axis=1, keepdims=True)
    summaries.corrections[chosen] = np.where(finite, step, 0.0)


def _may_be_inexact(triangle: Floats) -> Mask:
    """With unit columns, the condition is under 2 / the determinant."""
    lengths = np.sqrt(stacks.squares(triangle))
    pivots = np.abs(stacks.diagonals(triangle)) * stacks.reciprocal(lengths) + (lengths == 0)
    return np.asarray(pivots.prod(axis=1) < 2 / _WORST_ERROR**0.5)


def _rows_of(codes: Indices, block: Block) -> Block:
    """The rows of these groups, keyed by position among them."""
    at = np.minimum(codes.searchsorted(block.keys[0]), len(codes) - 1)
    keyed = Block(block.X, block.y, block.weights, keys=(at,))
    return keyed.take(np.flatnonzero(codes[at] == block.keys[0]))


@dataclass(frozen=True)
class _Gradients:
    """[1 X]ᵀWr for each group, and the share that its rows here leave of earlier ones' weights."""

    sums: Pair
    shares: Floats

    def __len__(self) -> int:
        return len(self.shares)

    def merge(self, later: "_Gradients") -> "_Gradients":
        return _Gradients(self.sums * later.shares + later.sums, self.shares * later.shares)


def _block_gradients(
    origin: Pair, slopes: Floats, fading: Fading | None, block: Block
) -> _Gradients:
    table = np.zeros((len(slopes), 2 + 2 * slopes.shape[1]))
    if len(block):
        rows, task = SortedBlock(block), partial(_batch_gradients, origin, slopes, fading)
        table[rows.codes] = rows.map(lambda some: np.vstack([*map(task, rows.batches(some))]))
    counts = np.bincount(block.keys[0], minlength=len(slopes))[:, None]
    shares = np.exp2(-counts / (np.inf if fading is None else fading.half_life))
    return _Gradients(Pair(*np.hsplit(table, 2)), shares)


@np.errstate(all="ignore")
def _batch_gradients(origin: Pair, slopes: Floats, fading: Fading | None, batch: Batch) -> Floats:
    origin, slopes = origin[batch.codes, :, None], slopes[batch.codes, :, None]
    columns = [
        Pair.sum(values, -origin.high[:, j]) + -origin.low[:, j]
        for j, values in enumerate([*np.moveaxis(batch.X, 2, 0), batch.y])
    ]
    residuals = columns.pop()
    for j, column in enumerate(columns):
        residuals += column * -slopes[:, j]
    residuals *= batch.weights(fading)
    sums = [_row_sums(residuals)]
    sums += [_row_sums(residuals * x.high + residuals.high * x.low) for x in columns]
    return np.column_stack([*(each.high for each in sums), *(each.low for each in sums)])


def _row_sums(values: Pair) -> Pair:
    """Parts that are rounded to one fixed point add up exactly (Rump, Ogita and Oishi)."""
    bound = 4 * values.high.shape[1] * np.abs(values.high).max(axis=1, keepdims=True)
    rounder = np.ldexp(1.0, np.frexp(bound)[1])
    coarse = (values.high + rounder) - rounder
    return Pair.sum(coarse.sum(axis=1), (values.high - coarse + values.low).sum(axis=1))
