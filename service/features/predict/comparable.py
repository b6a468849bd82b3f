"""What several models must have in common for their errors to be compared."""

from fitline.options import EvaluateModelsOptions
from service.model.predictor import Predictor
from service.runtime.errors import UnusableError, quote
from service.runtime.notices import Notice, notice
from service.tables.names import folded
from service.tables.request import RowRequest

# A model fitted on `X` and `y`, or imported with no target, does not say what it predicts.
_UNNAMED = "y"
_RANKED_BY = {"squared": "rmse", "huber": "rmse", "logistic": "deviance", "poisson": "deviance"}


def _not_comparable(first: Predictor, second: Predictor, why: str) -> UnusableError:
    detail = f"{first.reference} and {second.reference} cannot be ranked together: {why}"
    return UnusableError("not_comparable", detail)


def common_measure(predictors: list[Predictor]) -> str:
    first, *others = predictors
    loss = first.parameters.spec.loss
    for other in others:
        its = other.parameters.spec.loss
        if its != loss and (_RANKED_BY[its], _RANKED_BY[loss]) != ("rmse", "rmse"):
            why = f"loss={loss} and loss={its} are scored differently. Use /evaluate for each."
            raise _not_comparable(first, other, why)
    return _RANKED_BY[loss]


def common_target(
    predictors: list[Predictor], request: RowRequest[EvaluateModelsOptions]
) -> tuple[str, list[Notice]]:
    named = {folded(each.schema.target): each for each in predictors}
    first, *others = [each for name, each in named.items() if name != _UNNAMED] or predictors[:1]
    target = request.options.target or first.schema.target
    if not others:
        return target, []
    targets = f"one predicts {quote(first.schema.target)}, and one {quote(others[0].schema.target)}"
    if request.options.target is None:
        why = f"{targets}. If those are the same thing, name its column with target."
        raise _not_comparable(first, others[0], why)
    message = f"Of these models {targets}. All are scored against {quote(target)}."
    return target, [notice("different_targets", message)]


def common_weights(
    predictors: list[Predictor], request: RowRequest[EvaluateModelsOptions]
) -> tuple[str | None, list[Notice]]:
    """Errors under different weights cannot be compared."""
    options, columns = request.options, {each.schema.weight_column for each in predictors}
    if options.weight_column or options.weights_last or "weights" in request.lists:
        return options.weight_column, []
    if len(columns) == 1:
        return columns.pop(), []
    message = (
        "The models were not all fitted with the same weights, so every row counts alike. To "
        f"weight them, give weight_column, such as {quote(min(filter(None, columns)))}."
    )
    return None, [notice("different_weights", message)]


def check_positions(predictors: list[Predictor]) -> None:
    """In rows without names, a column cannot be in two places."""
    places: dict[str, tuple[int, Predictor]] = {}
    for each in predictors:
        for place, name in enumerate(each.schema.inputs):
            first_place, first = places.setdefault(name, (place, each))
            if first_place != place:
                why = f"they take {quote(name)} in different places. Name the rows' columns."
                raise _not_comparable(first, each, why)
