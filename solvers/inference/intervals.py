"""How uncertain a fitted value is, under ordinary and weighted least squares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from solvers.inference import student
from solvers.linalg import triangular
from solvers.linalg.arrays import EPSILON, Floats, Indices, Matrix
from solvers.linalg.threads import blas_threads, ordered_map, spans
from solvers.linalg.triangular import Panels
from solvers.rows.centring import Origin
from solvers.rows.fading import Fading
from solvers.rows.source import SLICE_CELLS
from solvers.summary.summary import Summary
from solvers.summary.system import System

# In epsilons of the target's length: the most that solving leaves in an exact fit's residuals.
_MOST_ROUNDING = 200


@dataclass(frozen=True)
class CovarianceRoot:
    """An upper triangle [[corner, lead], [0, rest]], for rows [1, x - origin].

    A row's variance is the squared length of its product with that, times the noise variance.
    Rows that the data determines need only their `independent` terms.
    """

    origin: Origin
    independent: Indices | None
    corner: float
    lead: Floats
    rest: Panels

    @staticmethod
    def of(system: System, meat: Summary | None = None) -> "CovarianceRoot":
        """Given `meat`, the root of a sandwich around those rows' Gram matrix."""
        dependence = system.dependence
        where = system.origin, None if dependence is None else dependence.independent
        corner = system.fit_intercept / system.summary.centre.weight**0.5
        if meat is None:
            return CovarianceRoot(*where, corner, np.zeros(system.rank), system.inverse)
        root = whitened(system, meat).T
        root[0], root[1:] = corner * root[0], system.inverse.times(root[1:])
        reversed_root = triangular.triangle_of(root[::-1].T)
        root = np.zeros((system.rank + 1, system.rank + 1))
        root[::-1, ::-1].T[: len(reversed_root)] = reversed_root
        return CovarianceRoot(*where, root[0, 0], root[0, 1:].copy(), Panels.of(root[1:, 1:]))

    def _chosen(self, X: Matrix) -> Matrix:
        return X if self.independent is None else X[..., self.independent]

    def variances(self, X: Matrix) -> Floats:
        """At the rows of X."""
        variances = np.empty(X.shape[0])
        rows = max(256, SLICE_CELLS // max(X.shape[1], 1))
        offset = self.lead - self.rest.premultiplied(self._chosen(self.origin.left_over(X)))
        # Tiled, since NumPy is slow to broadcast over short rows.
        offsets = np.tile(offset, (min(rows, len(variances)), 1))
        for span, shifted in self.origin.slices(X, rows):
            parts = self.rest.premultiplied(self._chosen(shifted))
            parts += offsets[: len(parts)]
            variances[span] = np.vecdot(parts, parts)
        return variances + self.corner**2

    def loadings(self, mix: Matrix) -> Floats:
        """L such that L Lᵀ is the covariance of mix @ θ, for a sparse `mix`."""
        ones, rows = mix[:, :1].toarray(), self._chosen(mix[:, 1:])
        centre = self._chosen(self.origin.point.high)
        parts = self.rest.premultiplied(rows - ones * centre if ones.any() else rows)
        parts += ones * self.lead
        return np.hstack([ones * self.corner, parts])

    def parameter_variances(self, mix: Matrix) -> Floats:
        """Of mix @ θ, for a sparse `mix`."""
        variances = np.empty(mix.shape[0])
        for span in spans(len(variances), 256):
            loadings = self.loadings(mix[span])
            variances[span] = np.vecdot(loadings, loadings)
        return variances


def whitened(system: System, rows: Summary) -> Floats:
    """A factor of other rows' Gram matrix, in terms that make the system's own the identity."""
    dependence, weight = system.dependence, rows.centre.weight
    chosen = slice(-1) if dependence is None else dependence.independent
    offset = rows.centre.mean[:-1].minus(system.origin.point)
    factor = np.zeros((len(rows.factor) + 1, system.rank + 1))
    factor[0, 0] = system.fit_intercept * (weight / system.summary.centre.weight) ** 0.5
    factor[0, 1:] = system.inverse.premultiplied(weight**0.5 * np.append(offset, 0.0)[chosen])
    factor[1:, 1:] = system.inverse.premultiplied(rows.factor[:, chosen])
    return factor


def _rounding(system: System, effects: Sequence[Floats]) -> float:
    """Residuals this short are the data's last digits, or so short that solving moves each t."""
    centre, length = system.summary.centre, system.summary.centre.weight**0.5
    slopes = system.placed(triangular.solve(system.triangle, system.target))
    stored = math.hypot(length * centre.mean.high[-1], *(slopes * system.raw_norms))
    # By the median, since one huge effect may belong to a single row.
    absorbed = length * sum(np.median(abs(each)) for each in effects)
    spread = math.hypot(absorbed, *system.summary.factor[:, -1])
    share = min(centre.rows**0.5 / 4, _MOST_ROUNDING)
    return float(EPSILON * (stored + 2 * (system.null_error**0.5 + absorbed) + share * spread))


class Inference:
    """All that intervals need: about 4 bytes times the rank squared, and not the system.

    Under fading, `squared` summarises the rows with the squares of the fading weights: those
    weights say how much a row counts, not how noisy it is, so the variance is a sandwich of the
    two. `robust` is the sandwich's meat if given, and `falls_back` records that it was wanted but
    is missing. `effects` are each absorbed factor's, which are not in the system. `sigma` and `df`
    replace least squares' noise and its tests' degrees of freedom; infinitely many give z tests.
    """

    def __init__(
        self,
        system: System,
        squared_error: float,
        fading: Fading | None = None,
        squared: Summary | None = None,
        robust: Summary | None = None,
        *,
        falls_back: bool = False,
        effects: Sequence[Floats] = (),
        sigma: float | None = None,
        df: float | None = None,
    ) -> None:
        self.falls_back = falls_back
        count = system.summary.centre.rows
        self.parameters = system.rank + system.fit_intercept + sum(len(e) - 1 for e in effects)
        self.rows = count if fading is None else fading.effective_rows(count)
        # The expected SSE in units of the noise variance, and what it would be with no terms.
        spare, total = float(max(count - self.parameters, 0)), float(count)
        if fading is not None and squared is not None:
            total = fading.total(count)
            spare = total - float(np.linalg.norm(whitened(system, squared))) ** 2
            spare = spare if spare > 1e-9 and count > self.parameters else 0.0
        # Under fading, a term that only old rows hold uses up next to nothing.
        self.df_residual = spare * (self.rows / total)
        self.df = self.df_residual if df is None else df
        # A likelihood fixes sigma at 1, so tiny weights inflate its ordinary errors but not a
        # sandwich's. Those are then about this multiple of the ordinary ones.
        self.sandwich_scale = min(1.0, system.summary.centre.weight**0.5) if sigma == 1 else 1.0
        # Whether no residual is more than rounding, which would then decide every test.
        self.is_exact = sigma == 0
        if sigma is None:
            self.is_exact = bool(spare) and squared_error**0.5 <= _rounding(system, effects)
            sigma = math.sqrt(squared_error / spare) if spare else math.nan
        self.sigma = sigma
        self.root, self._relations = (
            CovarianceRoot.of(system, robust or squared),
            system.relations(),
        )

    @property
    def nbytes(self) -> int:
        vectors = 8 * 8 * len(self.root.origin.point.high)
        return vectors + sum(strip.nbytes for strip in self.root.rest.strips)

    def critical_value(self, level: float) -> float:
        return float(student.critical_value(self.df, level))

    def p_values(self, t: Floats) -> Floats:
        return student.p_values(self.df, t)

    def f_p_value(self, statistic: float, count: int) -> float:
        """For a test of so many statements together."""
        from scipy import special

        if math.isinf(self.df):
            return float(special.chdtrc(count, statistic * count))
        return float(special.fdtrc(count, self.df, statistic))

    def half_widths(self, X: Matrix, level: float, new_observation: bool) -> Floats:
        """Of the intervals at the rows of X; NaN where the training rows cannot say."""
        step = max(256, 8 * SLICE_CELLS // max(X.shape[1], 1))
        pieces = (X[first : first + step] for first in range(0, X.shape[0], step))
        with blas_threads(1):
            variances = np.concatenate(list(ordered_map(self._variances, pieces)))
        scale = self.critical_value(level) * self.sigma
        widths: Floats = scale * np.sqrt(variances + new_observation)
        return widths

    def _variances(self, X: Matrix) -> Floats:
        variances = self.root.variances(X)
        if self._relations is not None:
            variances[self._relations.broken(X)] = np.nan
        return variances
