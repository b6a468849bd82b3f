"""Signs that new rows are no longer like those that a model was trained on."""

from dataclasses import dataclass

import numpy as np

from fitline.options import PredictOptions
from service.design.rows.chunks import Chunk
from service.model.intervals import Intervals
from service.model.predictor import Predictor
from service.model.scoring import Fitted, defined
from service.model.stored_spread import Spread
from service.tables.table import BATCH_CELLS
from solvers.linalg.arrays import Floats, is_sparse
from solvers.linalg.threads import spans


class Coverage:
    """The share of rows inside their 95% prediction interval, among those that have one."""

    def __init__(self, predictor: Predictor, intervals: Intervals) -> None:
        """Raises what a prediction would, if the model has no such interval."""
        self._predictor, self._intervals = predictor, intervals
        self._options = PredictOptions(model=predictor.reference, interval="prediction")
        intervals.check(self._options)

    @np.errstate(all="ignore")
    def count(self, chunk: Chunk, fitted: Fitted) -> Floats:
        """The rows inside their interval, and the rows that have one."""
        predictor, options = self._predictor, self._options
        misses = abs((np.log(chunk.y) if predictor.schema.log_target else chunk.y) - fitted.values)
        # Most rows are inside even the narrowest interval, and need not have their own.
        widths = np.full(len(chunk), self._intervals.least_half_width(options))
        doubtful = np.flatnonzero(~(misses < widths))
        cells = self._intervals.row_cells(predictor.design)
        for span in spans(len(doubtful), max(1, BATCH_CELLS // max(cells, 1))):
            rows = doubtful[span]
            codes = {position: each[rows] for position, each in fitted.codes.items()}
            widths[rows] = self._intervals.half_widths(
                predictor, chunk.values[rows], codes, options
            )
        widths[fitted.inestimable] = np.nan
        return np.array([np.count_nonzero(misses <= widths), np.count_nonzero(widths == widths)])

    @staticmethod
    def share(counts: Floats) -> float | None:
        return float(counts[0] / counts[1]) if counts[1] else None


@dataclass
class Shift:
    """How far each number feature's mean has moved, in training standard deviations."""

    predictor: Predictor
    training: Spread

    @np.errstate(all="ignore")
    def sums(self, chunk: Chunk) -> Floats:
        """Each feature's weighted sum, above the weight of the rows that have it."""
        values = chunk.first_columns(len(self.training.means)).values
        weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
        sums, totals = weights @ values, weights.sum()
        if not is_sparse(values) and np.isnan(sums).any():
            present = ~np.isnan(values)
            sums, totals = weights @ np.where(present, values, 0.0), weights @ present
        return np.array(np.broadcast_arrays(sums, totals))

    @np.errstate(all="ignore")
    def by_feature(self, sums: Floats) -> dict[str, float | None]:
        schema, training = self.predictor.schema, self.training
        low, high = self.predictor.parameters.low, self.predictor.parameters.high
        moves = (sums[0] / sums[1] - training.means) / training.deviations
        moves[(low == high)[: len(moves)]] = np.nan  # Its deviation is only rounding.
        moves[training.squares == np.finfo(float).max] = np.nan
        pairs = zip(schema.features, moves.tolist(), strict=True)
        return {name: defined(move) for name, move in pairs if schema.kind(name) == "number"}
