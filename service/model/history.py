"""What a model of any kind remembers of its rows, besides its fit."""

from service.design.rows.dataset import Dataset
from service.design.rows.ordering import in_time_order
from service.model.model import Model
from service.model.spread import spread_to_store
from service.model.training import Trained
from service.runtime.errors import ConflictError, quote


def remember(trained: Trained, rows: Dataset, parent: Model | None = None) -> None:
    changes: dict[str, object] = {}
    if (spread := spread_to_store(trained, rows, parent)) is not None:
        changes["spread"] = spread
    spec = trained.parameters.spec
    if spec.fading and spec.kind != "grouped":  # Each group keeps its own time.
        for position in rows.schema.positions("time_column"):
            changes["latest_time"] = float(rows.profile.high[position])
    if changes:
        trained.statistics = trained.statistics.model_copy(update=changes)


def after(parent: Model, rows: Dataset) -> Dataset:
    """An append's rows, in the order in which they fade."""
    if parent.spec.fading is None:
        return rows
    latest = parent.statistics.latest_time
    for position in rows.schema.positions("time_column"):
        if latest is not None and rows.profile.low[position] < latest:
            raise ConflictError(
                "out_of_order",
                f"Some rows have an earlier {quote(rows.schema.columns[position])} than the "
                "model's newest row, and half_life cannot fade them in among the old ones. "
                "Leave them out, use from_version, or fit afresh on all the rows.",
            )
    return in_time_order(rows)
