"""The checks that a stranger's absorbed effects must pass."""

from service.model.bad_export import require
from service.model.model import Model
from solvers.summary.summarize import LARGEST_SQUARE


def check_effects(model: Model) -> None:
    spec, parameters, means = model.spec, model.parameters, model.statistics.level_means
    effects, terms = parameters.effects, len(parameters.means)
    assert effects is not None
    require(
        spec.formula.intercept
        and spec.has_statistics
        and spec.half_life is None
        and spec.covariance in ("ordinary", "hc3", "cluster", "hac")
        and parameters.relations is None
        and not parameters.spanned,
        "its options do not go with absorb",
    )
    require(
        len(effects.columns) == len(spec.formula.reading.positions("absorb"))
        and (effects.null is None or len(effects.null) == terms)
        and all(
            0 < len(set(column.labels)) == len(column.labels) == len(column.effects)
            and (column.checks is None) == (effects.null is None)
            and (column.checks is None or len(column.checks) == len(column.labels))
            for column in effects.columns
        ),
        "its effects do not match its absorbed columns",
    )
    require((means is None) == (len(effects.columns) > 1), "its levels' means are out of place")
    if means is not None:
        weights, levels = means.weights, len(effects.columns[0].labels)
        assert model.statistics.summary is not None
        require(
            (len(weights), len(means.offsets)) == (levels, levels * (terms + 1))
            and weights.min() > 0
            and abs(weights.sum() / model.statistics.summary.weight - 1) < 1e-6
            and weights.max() * (means.offsets @ means.offsets) < LARGEST_SQUARE,
            "its levels' means do not match its summary",
        )
