"""Least squares on the indicators of several factors, from their totals alone.

The largest factor is eliminated exactly. What is left for the others is its Schur complement: for
two factors, the Laplacian of the graph that links levels through those of the largest. Alternating
projections crawl when that graph is weakly connected, so it is factored wherever that is cheap:
whole if it is small, or as a band if it is long and thin. Conjugate gradients do the rest.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from solvers.absorbing.totals import Totals
from solvers.errors import NotConvergedError
from solvers.linalg import triangular
from solvers.linalg.arrays import Floats, Indices, Matrix, densify, dot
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
        # Adding up repeated entries takes a sort, which does not pay if they are to be made dense.
        cross.has_canonical_format = _dense_wins(cross.shape, cross.nnz**2 / cross.shape[0])
        self._cross = cross.tocsr()
        among_others = [[link(i, j) for j in self._others] for i in self._others]
        self._own = sparse.block_array(among_others).tocsr()
        self._pinned = np.zeros(len(self._weights))
        # The connected set of each level of the last factor.
        self._sets = np.zeros(0, np.intp)
        self._matrix: Floats | None = None
        self._precondition = self._whole() if ends[-1] <= DENSE_LEVELS else self._by_factor()

    def _whole(self) -> _Operator:
        reserve.get()(8 * (2 * thread_count() + 6) * len(self._weights) ** 2, _PURPOSE)
        shared = _dense_shared(self._cross, self._large_weights)
        for span in self._spans:
            self._pin(span, shared[span, span] > 0)
        matrix = self._matrix = self._own.toarray() - shared
        matrix[np.diag_indices(len(matrix))] += self._pinned
        for damping in (_DAMPING, 1e-9, 1e-6):
            factor = triangular.cholesky(matrix + np.diag(damping * self._weights))
            if factor is not None:
                return partial(triangular.solve_normal, factor)
        return partial(np.multiply, 1 / self._weights)

    def _by_factor(self) -> _Operator:
        from scipy import sparse
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        parts = []
        for span in self._spans:
            cross, size = self._cross[:, span], span.stop - span.start
            # A level of the largest factor that meets only one of this factor's links nothing.
            counts = np.diff(cross.indptr)
            cross, weights = cross[counts > 1], self._large_weights[counts > 1]
            graph = sparse.block_array([[None, cross.T], [cross, None]], format="csr")
            self._pin(span, graph)
            own = cross.sum(axis=0) + self._pinned[span] + _DAMPING * self._weights[span]
            order = reverse_cuthill_mckee(graph, symmetric_mode=True)
            parts.append(_factor_solver(cross, weights, own, order[order < size]))
        pairs = list(zip(parts, self._spans, strict=True))
        return lambda v: np.concatenate([part(v[span]) for part, span in pairs])

    def _pin(self, span: slice, graph: Matrix) -> None:
        """Hold the heaviest level of each connected set at zero, which changes no fitted value."""
        from scipy.sparse.csgraph import connected_components

        weights = self._weights[span]
        labels = connected_components(graph, directed=False)[1][: len(weights)]
        sets = self._sets = np.unique(labels, return_inverse=True)[1]
        heavy_first = np.argsort(-weights, kind="stable")
        chosen = heavy_first[np.unique(sets[heavy_first], return_index=True)[1]]
        self._pinned[span][chosen] = weights[chosen]

    def _times(self, effects: Floats) -> Floats:
        if self._matrix is not None:
            return self._matrix @ effects
        through = dot(dot(self._cross, effects) / self._large_weights, self._cross)
        return dot(self._own, effects) - through + self._pinned * effects

    def _solve_column(self, column: tuple[Floats, float]) -> Floats:
        """`length` is that of the column whose sums these are."""
        sums, length = column
        effects, damping = np.zeros(len(sums)), _DAMPING * self._weights
        for _ in range(_MOST_ROUNDS):
            downhill = sums - self._times(effects)
            size = abs(downhill @ self._precondition(downhill)) ** 0.5
            steps = conjugate_steps(
                lambda v: self._times(v) + damping * v, downhill, self._precondition
            )
            for count, step in enumerate(steps):
                if step.gradient <= 1e-11 or step.gradient * size <= _FLAT * length:
                    break
                if count == _MOST_STEPS:
                    raise _not_converged()
            effects += step.point
            if step.point @ self._times(step.point) <= (_SETTLED * length) ** 2:
                return effects
        raise _not_converged()

    def solve(self, sums: list[Floats], lengths: Floats) -> list[Floats]:
        """`sums` has a table for each factor, with a column for each of `lengths`."""
        means = sums[self._largest] / self._large_weights[:, None]
        reduced = np.concatenate([sums[j] for j in self._others]) - self._cross.T @ means
        columns = zip(reduced.T, lengths, strict=True)
        solved = np.column_stack(list(ordered_map(self._solve_column, columns)))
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
            sums = self._times(probe) - self._pinned * probe
            probe -= self._solve_column((sums, self._weights.sum() ** 0.5))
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


def _not_converged() -> NotConvergedError:
    return NotConvergedError(
        "The effects did not converge, because too few rows link the levels of the columns in "
        "absorb, or their weights differ too much. Absorb fewer columns."
    )


def _dense_wins(shape: tuple[int, int], sparse_work: float) -> bool:
    return shape[1] <= DENSE_LEVELS and shape[0] * shape[1] ** 2 < _SPARSE_COST * sparse_work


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


def _factor_solver(cross: Matrix, weights: Floats, own: Floats, order: Indices) -> _Operator:
    """For diag(own) - crossᵀ diag(weights)⁻¹ cross: exact if `order` makes it a narrow band."""
    from scipy import linalg

    size, places, starts = len(own), np.argsort(order), cross.indptr[:-1]
    met = places[cross.indices]
    width = (np.maximum.reduceat(met, starts) - np.minimum.reduceat(met, starts)).max(initial=0)
    width = int(width) + 1
    counts = np.diff(cross.indptr).astype(float)
    cells, pairs = size * width, int(counts @ counts)
    if cells <= _BAND_CELLS and max(cells * width, 10 * pairs) <= _BAND_WORK:
        reserve.get()(8 * cells + 60 * min(2 * cells, pairs), _PURPOSE)
        entries, band = _shared(cross, weights).tocoo(), np.zeros((width, size), order="F")
        rows, columns = places[entries.row], places[entries.col]
        lower = rows >= columns
        band[(rows - columns)[lower], columns[lower]] = -entries.data[lower]
        band[0] += own[order]
        factor, failed = linalg.lapack.dpbtrf(band, lower=True, overwrite_ab=True)
        if not failed:
            return lambda v: linalg.lapack.dpbtrs(factor, v[order], lower=True)[0][places]
    diagonal = own - dot(1 / weights, cross.power(2))
    return partial(np.multiply, 1 / np.maximum(diagonal, _DAMPING * own))
