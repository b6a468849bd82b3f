"""The model format, the same in the database and in an export. It is data, never a pickle."""

from typing import Any, Self

import numpy as np
from pydantic import Field
from pydantic_core import to_json

from service.design.columns.schema import Stored
from service.design.rows.chunks import Chunk
from service.model.layers import Groups, GroupStatistics, Layer
from service.model.packed import Packed, pack, unpack
from service.model.spec import Spec
from service.model.stored_effects import Effects, LevelMeans
from service.model.stored_losses import LossParameters, LossStatistics
from service.model.stored_spread import Spread
from solvers.linalg.arrays import Floats
from solvers.linalg.compensated import Pair
from solvers.linalg.threads import spans
from solvers.summary.moments import Centre
from solvers.summary.relations import Relations
from solvers.summary.summary import Summary

FORMAT = 3
# From this format on, later ones only add fields that have defaults, so none needs converting.
OLDEST_UNCONVERTED = 2

# Base64 holds the GIL, so a long factor is converted in pieces: 768 KiB of values, 1 MiB of text.
_PIECE_VALUES, _PIECE_TEXT = 3 << 15, 1 << 20
_FACTOR_KEY = b'"factor":"'
_SUMMARIES = ("summary", "squared", "robust")


class StoredRelations(Stored):
    """A row's terms, less their means if there is an intercept, times `null` are within `slack`."""

    null: Packed
    slack: float = Field(ge=0)

    @staticmethod
    def of(relations: Relations | None) -> "StoredRelations | None":
        return (
            None
            if relations is None
            else StoredRelations(null=relations.null, slack=relations.slack)
        )


class Parameters(Stored):
    """All that a prediction loads."""

    spec: Spec
    # For the terms as they are computed: powers are about their centres.
    theta: Packed
    means: Packed
    effects: Effects | None = None
    # Each feature's range in training.
    low: Packed
    high: Packed
    # What tied the training columns together, if anything did and there is no penalty.
    relations: StoredRelations | None = None
    # The powers that are held at zero, since the lower ones span them.
    spanned: list[int] = Field(default_factory=list)
    loss: LossParameters | None = None
    groups: Groups | None = None

    @property
    def layers(self) -> list[Layer]:
        return [] if self.groups is None else self.groups.layers


def _upper_parts(factor: Floats) -> list[Floats]:
    return [row[first:] for first, row in enumerate(factor)]


class StoredSummary(Stored):
    rows: int = Field(ge=1, lt=2**62)
    weight: float = Field(gt=0)
    log_weights: float
    mean_high: Packed
    mean_low: Packed
    factor_rows: int = Field(ge=0)
    # The entries on and above the diagonal, row by row.
    factor: Packed

    @staticmethod
    def of(summary: Summary | None) -> "StoredSummary | None":
        if summary is None:
            return None
        centre, factor = summary.centre, summary.factor
        return StoredSummary(
            rows=centre.rows,
            weight=centre.weight,
            log_weights=centre.log_weights,
            mean_high=centre.mean.high,
            mean_low=centre.mean.low,
            factor_rows=len(factor),
            factor=np.concatenate([np.empty(0), *_upper_parts(factor)]),
        )

    def summary(self) -> Summary:
        factor = np.zeros((self.factor_rows, len(self.mean_high)))
        end = 0
        for part in _upper_parts(factor):
            part[:], end = self.factor[end : end + len(part)], end + len(part)
        mean = Pair(self.mean_high, self.mean_low)
        return Summary(Centre(self.rows, self.weight, self.log_weights, mean), factor)


class Sample(Stored):
    """Some training rows, for plots. A category's column holds indices into `levels`."""

    values: Packed
    levels: dict[int, list[str]]
    target: Packed

    @staticmethod
    def of(chunk: Chunk) -> "Sample":
        levels = {position: list(labels) for position, labels in chunk.levels.items()}
        return Sample(values=chunk.values.ravel(), levels=levels, target=chunk.y)

    def chunk(self) -> Chunk:
        return Chunk(self.values.reshape(len(self.target), -1), self.levels, self.target)


class Statistics(Stored):
    """What intervals, the summary, append and the report need."""

    squared_error: float = Field(ge=0)
    summary: StoredSummary | None = None
    # With half_life: the rows under the squares of the fading weights.
    squared: StoredSummary | None = None
    # With robust_errors, cluster or hac_lags: the meat of the sandwich covariance.
    robust: StoredSummary | None = None
    # With cluster: their count, or the smaller of two.
    clusters: int | None = Field(None, ge=2, lt=2**62)
    # With cv and a penalty or bounds: of the sizes of the out-of-fold residuals, evenly spaced.
    residual_quantiles: Packed | None = None
    # With one absorbed column. Under absorb, `summary` is of the rows less their effects.
    level_means: LevelMeans | None = None
    sample: Sample | None = None
    loss: LossStatistics | None = None
    groups: GroupStatistics | None = None
    # The features themselves, unless `summary` has a column for each.
    spread: Spread | None = None
    # With half_life and time_column: an append may not go back before it.
    latest_time: float | None = None

    def _with_factors(self, factors: list[Floats]) -> Self:
        changes = zip(self._summaries().items(), factors, strict=True)
        return self.model_copy(
            update={name: each.model_copy(update={"factor": new}) for (name, each), new in changes}
        )

    def _summaries(self) -> dict[str, StoredSummary]:
        return {name: each for name in _SUMMARIES if (each := getattr(self, name)) is not None}

    def json_bytes(self) -> bytes:
        factors = [each.factor for each in self._summaries().values()]
        if all(len(factor) <= _PIECE_VALUES for factor in factors):
            return to_json(self)
        head, *tails = to_json(self._with_factors([np.empty(0)] * len(factors))).split(_FACTOR_KEY)
        pieces = [head]
        for factor, tail in zip(factors, tails, strict=True):
            text = (pack(factor[span]).encode() for span in spans(len(factor), _PIECE_VALUES))
            pieces += [_FACTOR_KEY, *text, tail]
        return b"".join(pieces)

    @classmethod
    def model_validate_json(cls, json_data: Any, **options: Any) -> Self:
        """For the bytes that `json_bytes` gave."""
        if len(json_data) <= _PIECE_TEXT:
            return super().model_validate_json(json_data, **options)
        rest, factors, end = [], [], 0
        while (key := json_data.find(_FACTOR_KEY, end)) >= 0:
            start = key + len(_FACTOR_KEY)
            rest.append(json_data[end:start])
            end = json_data.index(b'"', start)
            text = memoryview(json_data)[start:end]
            factor = np.empty(len(text) * 3 // 32)
            for index, span in enumerate(spans(len(text), _PIECE_TEXT)):
                factor[index * _PIECE_VALUES :][:_PIECE_VALUES] = unpack(str(text[span], "ascii"))
            factors.append(factor)
        shell = super().model_validate_json(b"".join([*rest, json_data[end:]]), **options)
        return shell._with_factors(factors)
