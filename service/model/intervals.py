"""What a prediction needs for its intervals. The cache keeps it, and not the model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from fitline.options import PredictOptions
from service.design.matrix import Design
from service.design.terms.term import Codes
from service.model.predictor import Predictor
from service.runtime.notices import Notice, notice
from service.runtime.workspace import Workspace
from solvers.inference.intervals import Inference
from solvers.linalg.arrays import Floats, Matrix, densify


class Intervals(ABC):
    nbytes: int
    # They go out with every reply that has these intervals.
    notices: Sequence[Notice] = ()
    # Whether a half width is NaN, too, where a row's group has no rows to spare.
    by_group = False

    def check(self, options: PredictOptions) -> None:  # noqa: B027
        """Refuse a kind of interval, or a level, that it cannot give."""

    def for_request(self, workspace: Workspace) -> "Intervals":
        """The same intervals, free to keep what one batch of rows works out for the next."""
        return self

    def row_cells(self, design: Design) -> int:
        """How many numbers `half_widths` builds for each row, for all its rows at once."""
        return design.width

    def least_half_width(self, options: PredictOptions) -> float:
        """No row's interval is narrower."""
        return 0.0

    @abstractmethod
    def half_widths(
        self, predictor: Predictor, values: Matrix, codes: Codes, options: PredictOptions
    ) -> Floats:
        """About the fitted values, on their scale. NaN where the training rows cannot say."""


class LinearIntervals(Intervals):
    """From the covariance of the coefficients."""

    def __init__(self, inference: Inference) -> None:
        self.inference, self.nbytes = inference, inference.nbytes
        if inference.falls_back:
            message = "These intervals are the ordinary ones. For HC3 intervals, fit afresh."
            self.notices = [notice("no_robust_errors", message)]

    def least_half_width(self, options: PredictOptions) -> float:
        noise = self.inference.sigma * (options.interval == "prediction")
        return self.inference.critical_value(options.level) * noise

    def half_widths(
        self, predictor: Predictor, values: Matrix, codes: Codes, options: PredictOptions
    ) -> Floats:
        matrix = predictor.design.matrix(densify(values), codes)
        return self.inference.half_widths(matrix, options.level, options.interval == "prediction")
