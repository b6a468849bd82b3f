"""Least squares on the indicators of several factors, from their totals alone.

The largest factor is eliminated exactly. What is left for the others is its Schur complement: for
two factors, the Laplacian of the graph that links levels through those of the largest. Alternating
projections crawl when that graph is weakly connected, so it is factored wherever that is cheap:
whole if it is small, or as a band if it is long and thin. Conjugate gradients do the rest.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from solvers.absorbing.graph import band_order, connected_sets
from solvers.absorbing.totals import Totals
from solvers.errors import NotConvergedError
from solvers.linalg import triangular
from solvers.linalg.arrays import Floats, Indices, Matrix, densify, dot, row_view, transposed
from solvers.linalg.conjugate import conjugate_steps
from solvers.linalg.threads import ordered_map, reserve, spans, thread_count
from solvers.rows.source import BLOCK_CELLS

_Operator = Callable[[Floats], Floats]

_PURPOSE = "solving for its effects"
DENSE_LEVELS = 1500
_BAND_CELLS, _BAND_WORK = 8_000_000, 2_000_000_000
# How many multiplications of BLAS take as long as one of a sparse product.
_SPARSE_COST = 200
# Three factors can be collinear in ways that pinning misses. This share of each level's weight
# keeps the system definite, and further rounds take its bias away.
_DAMPING = 1e-12
# As shares of a column's length: a gradient that is rounding, and a round that moved nothing.
_FLAT, _SETTLED = 1e-14, 3e-9
_MOST_ROUNDS, _MOST_STEPS = 30, 20_000
# A sparse product with so many columns takes about as long as three with one.
_COLUMNS_AT_ONCE = 8
_LEAST_PART_ENTRIES = 250_000


class Levels:
    """Solves DᵀWD @ effects = sums, for D the indicators. Of the many answers it gives any one."""

    def __init__(self, totals: Totals) -> None:
        from scipy import sparse

        def link(i: int, j: int) -> Matrix:
            if i == j:
                return sparse.diags_array(totals.weights[i])
            return totals.links[i, j] if i < j else totals.links[j, i].T

        sizes = list(map(len, totals.weights))
        self._largest = int(np.argmax(sizes))
        self._others = [j for j in range(len(sizes)) if j != self._largest]
        self._large_weights = totals.weights[self._largest]
        self._weights = np.concatenate([totals.weights[j] for j in self._others])
        ends = np.cumsum([sizes[j] for j in self._others]).tolist()
        self._spans = list(map(slice, [0, *ends], ends))
        crossed = [link(self._largest, j) for j in self._others]
        cross = sparse.hstack(crossed, format="coo") if len(crossed) > 1 else crossed[0]
        self._cross = _by_level(cross)
        among_others = [[link(i, j) for j in self._others] for i in self._others]
        self._own = sparse.block_array(among_others).tocsr()
        self._pinned = np.zeros(len(self._weights))
        # The connected set of each level of the last factor.
        self._sets = np.zeros(0, np.intp)
        self._matrix: Floats | None = None
        # Without a matrix: products that add up to what the largest factor takes from `_own`.
        self._parts: list[_Operator] = []
        self._precondition = self._whole() if ends[-1] <= DENSE_LEVELS else self._by_factor()
        if self._matrix is None:
            self._own += sparse.diags_array(self._pinned)
            self._parts = _parts_of(self._cross, self._large_weights)

    def _whole(self) -> _Operator:
        from scipy import sparse

        reserve.get()(8 * (2 * thread_count() + 6) * len(self._weights) ** 2, _PURPOSE)
        shared = _dense_shared(self._cross, self._large_weights)
        for span in self._spans:
            self._pin(span, sparse.csr_array(shared[span, span] + np.eye(span.stop - span.start)))
        matrix = self._matrix = self._own.toarray() - shared
        matrix[np.diag_indices(len(matrix))] += self._pinned
        for damping in (_DAMPING, 1e-9, 1e-6):
            factor = triangular.cholesky(matrix + np.diag(damping * self._weights))
            if factor is not None:
                return partial(triangular.solve_normal, factor)
        return partial(np.multiply, 1 / self._weights[:, None])

    def _by_factor(self) -> _Operator:
        solvers = [self._factor_solver(span) for span in self._spans]
        if len(solvers) == 1:
            return solvers[0]
        pairs = list(zip(solvers, self._spans, strict=True))
        return lambda v: np.concatenate([solver(v[span]) for solver, span in pairs])

    def _factor_solver(self, span: slice) -> _Operator:
        """For one factor's own part of the system: exact if that is a narrow band."""
        cross = self._cross[:, span] if len(self._spans) > 1 else self._cross
        # A level of the largest factor that meets only one of this factor's links nothing.
        weights, linking = self._large_weights, np.diff(cross.indptr) > 1
        if not linking.all():
            cross, weights = cross[linking], weights[linking]
        heaviest = self._pin(span, cross)
        pinned = self._pinned[span]
        own = dot(np.ones(len(weights)), cross) + _DAMPING * self._weights[span]
        if exact := _band_solver(cross, weights, own + pinned):
            return exact
        diagonal = np.maximum(own - dot(1 / weights, cross.power(2)), _DAMPING * own)
        return _diagonal_solver(diagonal, self._sets, heaviest, pinned[heaviest])

    def _pin(self, span: slice, links: Matrix) -> Indices:
        """Hold the heaviest level of each connected set at zero, which changes no fitted value."""
        weights = self._weights[span]
        sets = self._sets = connected_sets(links)
        most, heaviest = np.zeros(sets.max() + 1), np.empty(sets.max() + 1, np.intp)
        np.maximum.at(most, sets, weights)
        candidates = np.flatnonzero(weights == most[sets])
        heaviest[sets[candidates]] = candidates
        self._pinned[span][heaviest] = most
        return heaviest

    def _times(self, effects: Floats) -> Floats:
        """By the pinned Schur complement."""
        if self._matrix is not None:
            return self._matrix @ effects
        shared = ordered_map(lambda part: part(effects), self._parts)
        return np.asarray(reduce(operator.isub, shared, self._own @ effects))

    def _solve_columns(self, sums: Floats, lengths: Floats) -> Floats:
        """`lengths` are those of the columns whose sums these are.

        In those units the columns make one long vector. Its system has the same eigenvalues as
        each of theirs, so one descent takes no more steps, and each product serves them all.
        """
        units = np.where(lengths > 0, lengths, 1.0)
        shape, sums = sums.shape, (sums / units).ravel()
        damping = np.repeat(_DAMPING * self._weights, len(units))

        def times(vector: Floats) -> Floats:
            return self._times(vector.reshape(shape)).ravel()

        def precondition(vector: Floats) -> Floats:
            return self._precondition(vector.reshape(shape)).ravel()

        effects, downhill = np.zeros(len(sums)), sums
        for rounds in range(_MOST_ROUNDS):
            size = abs(downhill @ precondition(downhill)) ** 0.5
            steps = conjugate_steps(lambda v: damping * v + times(v), downhill, precondition)
            for count, step in enumerate(steps):
                # Beside far heavier rows, what is left to find can look flat from the start.
                if (rounds or count) and (step.gradient <= 1e-11 or step.gradient * size <= _FLAT):
                    break
                if count == _MOST_STEPS:
                    raise not_converged()
            effects += step.point
            if step.decrease - step.point @ (damping * step.point) <= _SETTLED**2:
                return effects.reshape(shape) * units
            downhill = sums - times(effects)
        raise not_converged()

    def solve(self, sums: list[Floats], lengths: Floats) -> list[Floats]:
        """`sums` has a table for each factor, with a column for each of `lengths`."""
        means = sums[self._largest] / self._large_weights[:, None]
        reduced = np.concatenate([sums[j] for j in self._others]) - self._cross.T @ means
        # The threads share either each product or the columns.
        width, each = (_COLUMNS_AT_ONCE, map) if len(self._parts) > 1 else (1, ordered_map)
        columns = min(len(lengths), max(width, thread_count()))
        reserve.get()(8 * (14 + thread_count() * (width > 1)) * columns * len(reduced), _PURPOSE)

        def solve_group(span: slice) -> Floats:
            return self._solve_columns(reduced[:, span], lengths[span])

        solved = np.hstack(list(each(solve_group, spans(len(lengths), width))))
        means -= self._cross @ solved / self._large_weights[:, None]
        effects = [solved[span] for span in self._spans]
        effects.insert(self._largest, means)
        return effects

    def null_effects(self) -> list[Floats]:
        """Random effects, of about size 1, that add up to zero in every training row."""
        probe = np.random.default_rng(0).uniform(-1, 1, len(self._weights))
        if len(self._others) == 1:  # Exactly: each connected set can move by itself.
            probe = probe[self._sets]
        else:
            sums = self._times(probe[:, None]) - (self._pinned * probe)[:, None]
            probe -= self._solve_columns(sums, self._weights.sum(keepdims=True) ** 0.5)[:, 0]
        effects = [probe[span] for span in self._spans]
        effects.insert(self._largest, -dot(self._cross, probe) / self._large_weights)
        return effects

    def shares(self) -> Matrix:
        """How the weight of each level of the largest factor is spread over the other levels."""
        entries = self._cross.multiply(1 / self._large_weights[:, None]).tocoo()
        entries.has_canonical_format = False
        return entries.tocsr()

    def inverse(self) -> Floats:
        """A generalised inverse of the Schur complement, for up to `DENSE_LEVELS`."""
        assert self._matrix is not None
        scales = np.sqrt(np.outer(self._weights, self._weights))
        return np.asarray(np.linalg.pinv(self._matrix / scales, _DAMPING, hermitian=True) / scales)


def not_converged() -> NotConvergedError:
    return NotConvergedError(
        "The effects did not converge, because too few rows link the levels of the columns in "
        "absorb, or their weights differ too much. Absorb fewer columns, or leave out the "
        "lightest rows."
    )


def _dense_wins(shape: tuple[int, int], sparse_work: float) -> bool:
    return shape[1] <= DENSE_LEVELS and shape[0] * shape[1] ** 2 < _SPARSE_COST * sparse_work


def _by_level(cross: Matrix) -> Matrix:
    """As CSR. Adding up repeated entries takes a sort, which does not pay if they go dense."""
    cross.has_canonical_format = True
    table, height = cross.tocsr(), cross.shape[0]
    if not _dense_wins(cross.shape, cross.nnz**2 / height):
        parts = (row_view(table, span) for span in spans(height, height // thread_count() + 1024))
        list(ordered_map(lambda part: part.sort_indices(), parts))
        table.sum_duplicates()
    return table


def _parts_of(cross: Matrix, weights: Floats) -> list[_Operator]:
    """Products that add up to that by crossᵀ diag(weights)⁻¹ cross."""

    def part(span: slice) -> _Operator:
        links, by = row_view(cross, span), weights[span, None]
        back = transposed(links)

        def times(effects: Floats) -> Floats:
            means = links @ effects
            means /= by
            return np.asarray(back @ means)

        return times

    # Each part's result has a line for every level, which its entries must outweigh.
    worth = cross.nnz // max(8 * cross.shape[1], _LEAST_PART_ENTRIES)
    return [*map(part, spans(len(weights), -(-len(weights) // max(1, worth - worth % 2))))]


def _shared(cross: Matrix, weights: Floats) -> Matrix:
    return cross.T @ cross.multiply(1 / weights[:, None]).tocsr()


def _dense_shared(cross: Matrix, weights: Floats) -> Floats:
    """crossᵀ diag(weights)⁻¹ cross."""
    height, size = cross.shape
    counts = np.diff(cross.indptr).astype(float)
    sparse_wins = not _dense_wins(cross.shape, counts @ counts)
    roots = weights**-0.5

    def part(span: slice) -> Floats:
        piece = cross[span]
        piece.data = piece.data * np.repeat(roots[span], np.diff(piece.indptr))
        if not sparse_wins:
            piece = piece.toarray()
        return densify(piece.T @ piece)

    step = height // 16 + 1024 if sparse_wins else max(BLOCK_CELLS // 4 // size, size)
    return reduce(np.add, ordered_map(part, spans(height, step)))


def _band_solver(cross: Matrix, weights: Floats, own: Floats) -> _Operator | None:
    """For diag(own) - crossᵀ diag(weights)⁻¹ cross, if some order makes it a narrow band."""
    from scipy import linalg

    size, counts = len(own), np.diff(cross.indptr).astype(float)
    widest, pairs = min(_BAND_CELLS // size, int((_BAND_WORK / size) ** 0.5)), int(counts @ counts)
    if 10 * pairs > _BAND_WORK or (found := band_order(cross, widest)) is None:
        return None
    order, places, width = found
    reserve.get()(8 * size * width + 60 * min(2 * size * width, pairs), _PURPOSE)
    entries, band = _shared(cross, weights).tocoo(), np.zeros((width, size), order="F")
    rows, columns = places[entries.row], places[entries.col]
    lower = rows >= columns
    band[(rows - columns)[lower], columns[lower]] = -entries.data[lower]
    band[0] += own[order]
    factor, failed = linalg.lapack.dpbtrf(band, lower=True, overwrite_ab=True)
    if failed:
        return None
    return lambda v: linalg.lapack.dpbtrs(factor, v[order], lower=True)[0][places]


def _diagonal_solver(diagonal: Floats, sets: Indices, pins: Indices, pinned: Floats) -> _Operator:
    """By the diagonal within each connected set, and exact for the move of a whole set.

    Only its pin resists that move, so the diagonal alone would take twice the steps.
    """
    from scipy import sparse

    members = sparse.csc_array((np.ones(len(sets)), sets, np.arange(len(sets) + 1)))
    scaling = sparse.diags_array(1 / diagonal, format="csr")

    def solve(downhill: Floats) -> Floats:
        totals, steps = members @ downhill, scaling @ downhill
        steps[pins] = (downhill[pins] - totals) / diagonal[pins, None]
        steps += (totals / pinned[:, None] - steps[pins]).take(sets, axis=0)
        return np.asarray(steps)

    return solve
