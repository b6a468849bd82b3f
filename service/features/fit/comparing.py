"""The three solvers on the same rows, with the same descent settings. Nothing is stored."""

from time import perf_counter
from typing import Any, get_args

import numpy as np

from fitline.options import CompareOptions
from service.design.language.shorthand import with_formula_options
from service.design.rows.reading import training_rows
from service.model.describing import solution_notices
from service.model.scoring import defined
from service.model.training import new_spec, solver_options, train
from service.runtime.workspace import Workspace
from service.tables.payload import Payload
from service.tables.request import decode
from solvers.errors import DivergedError, TooMuchWorkError
from solvers.solution import SolverName


def compare(payload: Payload, workspace: Workspace) -> dict[str, Any]:
    request = with_formula_options(decode(payload.unwrapped(workspace), CompareOptions, workspace))
    results: list[dict[str, Any]] = []
    skipped, exact = [], None
    with training_rows(request, workspace) as rows:
        solving = solver_options(request.options, workspace.settings)
        spec = new_spec(request.options, rows, solving)
        notices = rows.notices + rows.profile.dropped.notices()
        for solver in get_args(SolverName):
            start = perf_counter()
            try:
                trained = train(spec, rows, solving.changed(solver=solver))
            except (DivergedError, TooMuchWorkError) as error:
                if solver == "closed_form":  # The others are measured against it.
                    raise
                skipped.append({"solver": solver, "code": error.code, "reason": str(error)})
                continue
            elapsed, solution, design = perf_counter() - start, trained.solution, trained.design
            theta = np.append(solution.intercept, solution.coefficients)
            exact = theta if exact is None else exact
            notices += [each for each in solution_notices(solution, design) if each not in notices]
            with np.errstate(all="ignore"):
                difference = np.linalg.norm(theta - exact) / (np.linalg.norm(exact) or 1.0)
            results.append(
                {
                    "solver": solver,
                    "intercept": solution.intercept,
                    "coefficients": solution.coefficients.tolist(),
                    "loss": defined(solution.loss),
                    "iterations": solution.iterations,
                    "converged": solution.converged,
                    "compute_ms": round(1000 * elapsed, 3),
                    "difference": defined(float(difference)),
                }
            )
            del solution, trained  # Or its summary would be held while the next solver builds one.
    return {
        "terms": design.names,
        "rows": rows.count,
        "results": results[::-1],
        "skipped": skipped[::-1],
        "warnings": notices,
    }
