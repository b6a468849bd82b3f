"""What a model stores if its loss is not the squared error."""

from pydantic import NonNegativeFloat, PositiveFloat

from service.design.columns.schema import Stored


class LossParameters(Stored):
    # The training mean of the exposure's logarithm.
    offset: float = 0.0
    # Huber's scale, which its deviance needs.
    scale: PositiveFloat | None = None


class LossStatistics(Stored):
    # The covariance is its square times the inverse of the summary's Gram matrix.
    # None if no degrees of freedom are left to estimate it.
    sigma: NonNegativeFloat | None
    log_likelihood: float | None = None
    dispersion: NonNegativeFloat | None = None
