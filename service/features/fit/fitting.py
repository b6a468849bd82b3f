"""Fitting a new version of a model."""

from typing import Any

from fitline.options import FitOptions
from service.design.language.shorthand import with_formula_options
from service.design.rows.reading import training_rows
from service.features.fit.saving import Saved, Write
from service.model.conflicts import check_options
from service.model.describing import described
from service.model.history import remember
from service.model.validation import train_and_validate
from service.tables.payload import Payload
from service.tables.request import decode
from solvers.algorithms.textbook import DEFAULT_RATE
from solvers.solution import Solution

# These are reported elsewhere in the reply, or say only where the rows were.
_NOT_ECHOED = {
    *("name", "solver", "target", "features", "columns", "source", "device", "weights_last"),
}


def fit(payload: Payload, write: Write) -> Saved:
    request = with_formula_options(decode(payload, FitOptions, write.workspace))
    options = request.options
    check_options(options)
    with training_rows(request, write.workspace) as rows:
        write.watch.lap("parse_ms")
        trained, training = train_and_validate(rows, options)
        remember(trained, training)
        model = described(
            trained,
            requested=options.solver,
            options=_echo(options, trained.solution),
            dropped=rows.profile.dropped.rows,
            notices=rows.notices + rows.profile.dropped.notices(),
        )
    write.watch.lap("compute_ms")
    return write.save(options.name, model)


def _echo(options: FitOptions, solution: Solution) -> dict[str, Any]:
    """The options in force: the model's form, descent's settings, and whatever else was changed."""
    echo: dict[str, Any] = {"fit_intercept": options.fit_intercept, "ridge": options.ridge}
    if solution.solver != "closed_form":
        echo |= {"max_iterations": options.max_iterations, "tolerance": options.tolerance}
    if solution.solver == "gradient_descent_loop":
        echo["learning_rate"] = DEFAULT_RATE
    given = options.model_fields_set - _NOT_ECHOED
    return echo | options.model_dump(include=given, exclude_defaults=True) if given else echo
