"""Least squares with a lasso, with bounds, or with a standardised ridge."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fitline.options import FitOptions
from service.design.matrix import Design
from service.design.rows.dataset import Dataset
from service.model.bad_export import bad_export, require
from service.model.conflicts import conflict
from service.model.kinds.least_squares import Kind
from service.model.kinds.penalized.bounds import check_terms, limits_of, parsed_bounds
from service.model.kinds.penalized.coding import coding_of
from service.model.model import Model
from service.model.scoring import defined
from service.model.spec import Spec, kind_for
from service.model.training import Trained, train, with_basis
from service.runtime.errors import UnusableError
from solvers.rows.splits import Folds
from solvers.solution import LassoPath, Options


class Penalized(Kind):
    takes = frozenset(
        {
            *("lasso", "tune_lasso", "non_negative", "bounds", "standardize", "ridge"),
            *("tune_ridge", "half_life", "cv", "log_target", "device", "solver", "history"),
            "cluster",
        }
    )

    def check_options(self, options: FitOptions) -> None:
        _, name = kind_for(options)
        if options.solver not in ("auto", "closed_form"):
            raise conflict(name, f"solver={options.solver}")
        if options.tune_ridge and name != "standardize":
            raise conflict(name, "tune_ridge", "give ridge a value instead")
        parsed_bounds(options.bounds or [], options.non_negative)

    def train(
        self,
        spec: Spec,
        dataset: Dataset,
        solving: Options,
        *,
        folds: Folds | None = None,
        parent: Model | None = None,
    ) -> Trained:
        design = Design(spec.formula.with_levels(dataset.profile))
        design.check_width(dataset.workspace.settings)
        check_terms(spec, design)
        solving = replace(
            solving, lasso=spec.lasso, standardize=spec.standardize, non_negative=spec.non_negative
        )
        for_design = partial(_for_design, spec)
        solving = for_design(solving, design)
        trained = train(spec, dataset, solving, folds=folds, parent=parent, for_design=for_design)
        echo = trained.reply.setdefault("options", {})
        if spec.standardize:
            echo["standardize"] = True
        if (path := trained.solution.path) is not None and folds is not None:
            echo |= {"lasso": path.best, "cv": folds.folds}
            trained.reply["path"] = _described(path)
        return trained

    def check_import(self, model: Model) -> None:
        spec, path = model.spec, model.description.get("path")
        design = Design(spec.formula)
        try:
            check_terms(spec, design)
        except UnusableError:
            raise bad_export("its bounds do not match its terms") from None
        low, high = limits_of(spec, design)
        found = np.array(model.description["coefficients"])
        require(bool(((low <= found) & (found <= high)).all()), "it does not keep to its bounds")
        require(spec.has_statistics, "its options do not match its contents")
        require(path is None or len({*map(len, path.values())}) == 1, "its path is cut")


def _for_design(spec: Spec, solving: Options, design: Design) -> Options:
    return replace(
        with_basis(solving, design),
        coding=coding_of(design) if spec.standardize else None,
        bounds=limits_of(spec, design) if spec.bounds else None,
    )


def _described(path: LassoPath) -> dict[str, Any]:
    return {
        "lasso": path.lassos.tolist(),
        "mse": list(map(defined, path.errors)),
        "rmse": list(map(defined, np.sqrt(path.errors))),
    }


KIND = Penalized()
