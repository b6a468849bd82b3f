"""The stored form of absorbed effects."""

from service.design.columns.schema import Stored
from service.model.packed import Packed


class AbsorbedColumn(Stored):
    labels: list[str]
    # For each label. Over the training rows they average zero.
    effects: Packed
    # For each label, if some rows are not estimable: its part in `Effects.null`'s sum.
    checks: Packed | None = None


class Effects(Stored):
    """A row is estimable if (terms - their means) @ null is within `slack` of its checks' sum."""

    columns: list[AbsorbedColumn]
    null: Packed | None = None
    slack: float = 0.0


class LevelMeans(Stored):
    """What an append needs of one absorbed column."""

    weights: Packed
    # For each label in turn: how far its mean of each term, and of the target, is from the mean.
    offsets: Packed
