"""Adding rows to a model without its old rows: summarise the new ones, merge, and solve."""

from fitline.options import AppendOptions
from service.design.rows.appended import appended_rows, appended_schema
from service.design.rows.dataset import Dataset
from service.features.fit.saving import Saved, Write
from service.model.describing import described
from service.model.history import after, remember
from service.model.kinds import kind_named
from service.model.model import Model
from service.model.training import Trained
from service.runtime.notices import Notice, notice
from service.tables.payload import Payload
from service.tables.request import decode
from solvers.solution import Options

_CLOSED_FORM = Options(solver="closed_form")
# What describes the first fit only.
_FIT_ONLY = {
    *("test_size", "split", "seed", "refit", "cv", "history"),
    *("learning_rate", "max_iterations", "tolerance"),
}
_NEEDS_OLD_ROWS = {"robust_errors": "HC3 errors", "test_size": "test metrics", "cv": "cv metrics"}
# Past this, errors that refinement would have removed can exceed 1e-9.
_UNREFINED_CONDITION = 1e6


def append(name: str, payload: Payload, write: Write) -> Saved:
    """Stores nothing if no row is usable, and then describes the version it found."""
    request = decode(payload, AppendOptions, write.workspace)
    rows: Dataset | None = None

    def extend(parent: Model) -> Model | None:
        nonlocal rows
        kind = kind_named(parent.spec.kind)
        kind.check_append(parent.spec)
        formula = parent.spec.formula
        if rows is None or rows.schema != appended_schema(formula):
            keep_sample = bool(parent.options.get("keep_sample"))
            rows = appended_rows(request, formula, write.workspace, keep_sample=keep_sample)
        write.watch.lap("parse_ms")
        if not rows.count:
            return None
        ordered, dropped = after(parent, rows), rows.profile.dropped
        trained = kind.train(parent.spec, ordered, _CLOSED_FORM, parent=parent)
        remember(trained, ordered, parent)
        model = described(
            trained,
            requested="closed_form",
            options={key: value for key, value in parent.options.items() if key not in _FIT_ONLY},
            dropped=parent.description["rows_dropped"] + dropped.rows,
            notices=dropped.notices() + _left_out(parent, trained),
        )
        write.watch.lap("compute_ms")
        return model

    def why_not() -> list[Notice]:
        assert rows is not None
        dropped = rows.profile.dropped
        return [*dropped.notices(), notice("nothing_appended", dropped.nothing_left().detail)]

    return write.append(name, request.options, extend, why_not)


def _left_out(parent: Model, trained: Trained) -> list[Notice]:
    lost = [what for option, what in _NEEDS_OLD_ROWS.items() if parent.options.get(option)]
    if parent.statistics.residual_quantiles is not None:
        lost.append("prediction intervals")
    if (system := trained.solution.system) and system.condition > _UNREFINED_CONDITION:
        lost.append("refinement, which these ill-conditioned terms need for their last digits")
    message = f"Left out what needs the old rows: {', '.join(lost)}. Fit afresh to get it."
    return [notice("needs_old_rows", message)] if lost else []
