"""The three solvers on the same rows, with the same descent settings. Nothing is stored."""

from dataclasses import replace
from time import perf_counter
from typing import Any, get_args

import numpy as np

from fitline.options import CompareOptions
from service.model.claims import claiming
from service.model.describing import defined, solution_notices
from service.model.preparing import naming_terms, prepare, solver_options
from service.runtime.workspace import Workspace
from service.tables.payload import Payload
from service.tables.request import decode
from solvers.errors import DivergedError, TooMuchWorkError
from solvers.fitting import fit_rows
from solvers.plan import plan
from solvers.solution import SolverName


def compare(payload: Payload, workspace: Workspace) -> dict[str, Any]:
    request = decode(payload.unwrapped(workspace), CompareOptions, workspace)
    results: list[dict[str, Any]] = []
    skipped, exact = [], None
    with prepare(request, workspace) as prepared:
        terms, rows = prepared.plan(request.options, raw_powers=True)
        options, notices = solver_options(request.options, workspace), prepared.notices
        options = replace(options, basis=terms.basis)
        for solver in get_args(SolverName):
            start = perf_counter()
            try:
                size = plan(rows, replace(options, solver=solver)).peak_bytes
                with claiming(workspace, rows.terms, size), naming_terms(terms):
                    solution = fit_rows(rows, replace(options, solver=solver))
            except (DivergedError, TooMuchWorkError) as error:
                if solver == "closed_form":  # The others are measured against it.
                    raise
                skipped.append({"solver": solver, "code": error.code, "reason": str(error)})
                continue
            elapsed = perf_counter() - start
            theta = np.append(solution.intercept, solution.coefficients)
            exact = theta if exact is None else exact
            notices += [each for each in solution_notices(solution, terms) if each not in notices]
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
            del solution  # Or its summary would be held while the next solver builds one.
    return {
        "terms": terms.names,
        "rows": rows.count,
        "results": results[::-1],
        "skipped": skipped[::-1],
        "warnings": notices,
    }
