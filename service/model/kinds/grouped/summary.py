"""The regression table of one group, or of the overall fit with the spread of the groups."""

from typing import Any

import numpy as np

from fitline.options import SummaryOptions
from fitline.tables import SUMMARY_FIGURES
from service.design.rows.keys import key_parts
from service.model.conflicts import conflict
from service.model.kinds.grouped import views
from service.model.kinds.grouped.table import GroupTable
from service.model.kinds.least_squares import KIND as LEAST_SQUARES
from service.model.model import Model
from service.model.scoring import defined
from service.model.summary import as_rows, estimate_columns
from service.runtime.notices import notice
from solvers.linalg.arrays import Floats

_NO_TESTS = notice("shrunk", "With shrink there are no joint tests.")


def summarize_grouped(model: Model, options: SummaryOptions) -> dict[str, Any]:
    table, plain = GroupTable.of(model), options.model_copy(update={"group": None})
    population, basis = table.population, table.design.basis
    if population is not None and options.covariance:
        raise conflict("shrink", "covariance")
    if options.group:
        key, own = views.find_group(model, options.group)
        alone, named = views.group_model(model, own), key_parts(key, len(options.group))
        if population is None:
            return LEAST_SQUARES.summary(alone, plain) | {"group": named}
        fits = table.solve(own)
        figures = {name: getattr(fits, name)[0] for name in ("r2", "sigma", "df_residual")}
        summary = _shrunk(alone, options.level, fits.estimates[0], fits.std_errors[0], figures)
        return summary | {"group": named}
    spread = views.spread(model)
    if population is None:
        summary = LEAST_SQUARES.summary(views.overall_model(model), plain)
    else:
        figures = {
            "r2": model.description["metrics"]["train"]["r2"],
            "sigma": population.sigma,
            # The mean line is an average over the groups, however many rows they have.
            "df_residual": min(population.groups - 1, population.df_residual),
        }
        if model.spec.half_life is None:
            figures["log_likelihood"] = population.log_likelihood
        errors = population.std_errors(basis)
        summary = _shrunk(model, options.level, population.estimates(basis), errors, figures)
        between = np.sqrt(population.covariance(basis).diagonal())[views.term_names(model)[1]]
        spread = [
            row | {"true_std": defined(each)} for row, each in zip(spread, between, strict=True)
        ]
    return summary | {"groups": model.description["groups"], "spread": spread}


def _shrunk(
    model: Model, level: float, estimates: Floats, errors: Floats, figures: dict[str, Any]
) -> dict[str, Any]:
    names, shown = views.term_names(model)
    with np.errstate(all="ignore"):
        columns = estimate_columns(figures["df_residual"], level, estimates[shown], errors[shown])
    columns["vif"] = np.full(len(names), np.nan)
    return {
        "model": model.description["model"],
        "rows": model.description["rows"],
        "level": level,
        "robust_errors": False,
        "error_type": "ordinary",
        "estimates": as_rows("term", names, columns),
        "feature_tests": [],
        **{name: defined(figures.get(name)) for name in SUMMARY_FIGURES},
        "warnings": [_NO_TESTS],
    }
