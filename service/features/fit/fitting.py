"""Fitting a new version of a model."""

from dataclasses import replace
from typing import Any

from fitline.options import FitOptions
from service.design.recentring import recentred
from service.features.fit.saving import Saved, Write
from service.model import validation
from service.model.claims import claiming
from service.model.describing import build_model
from service.model.model import Model
from service.model.preparing import Prepared, naming_terms, prepare, solver_options
from service.tables.payload import Payload
from service.tables.request import decode
from solvers.algorithms.textbook import DEFAULT_RATE
from solvers.fitting import fit_rows
from solvers.inference.estimates import hc3_summary
from solvers.inference.intervals import Inference
from solvers.linalg.threads import blas_threads
from solvers.plan import plan
from solvers.rows.fading import Fading
from solvers.rows.source import Rows
from solvers.solution import Solution
from solvers.summary.summarize import summarize
from solvers.summary.summary import Summary

# These are reported elsewhere in the reply, or say only where the rows were.
_NOT_ECHOED = {
    "name",
    "solver",
    "target",
    "features",
    "columns",
    "source",
    "device",
    "weights_last",
}


def fit(payload: Payload, write: Write) -> Saved:
    request = decode(payload, FitOptions, write.workspace)
    with prepare(request, write.workspace) as prepared:
        write.watch.lap("parse_ms")
        model = _train(prepared, request.options)
    write.watch.lap("compute_ms")
    return write.save(request.options.name, model)


def _train(prepared: Prepared, options: FitOptions) -> Model:
    workspace, held = prepared.dataset.workspace, None
    if options.test_size is not None:
        held = validation.hold_out(prepared, options.test_size, options)
    solving = solver_options(options, workspace)
    raw_powers = solving.textbook and options.solver != "closed_form"
    terms, plain_rows = prepared.plan(options, raw_powers=raw_powers)
    fading = None if options.half_life is None else Fading(options.half_life)
    if fading is not None and not raw_powers:
        terms, plain_rows = prepared.encode(recentred(terms, fading.apply(plain_rows)))
    need_summary = bool(options.cv or fading or options.robust_errors or terms.powered)
    solving = replace(solving, basis=terms.basis, fading=fading, need_summary=need_summary)
    rows = plain_rows if fading is None else fading.apply(plain_rows)
    sandwiches = options.robust_errors + (fading is not None)
    chosen = plan(rows, solving, folds=options.cv or 0, sandwiches=sandwiches)
    size, lean = chosen.peak_bytes, options.solver == "auto" and chosen.summarizes
    lean = lean and not plan(rows, replace(solving, solver="gradient_descent")).summarizes
    hint = ", unless it has solver=gradient_descent," if lean else ""

    metrics: dict[str, Any] = {}
    with claiming(workspace, rows.terms, size, hint), naming_terms(terms), blas_threads(1):
        if options.cv is None:
            solution = fit_rows(rows, solving)
        else:
            solution, metrics["cv"] = validation.fit_with_cv(
                rows, options.cv, options, solving, terms, prepared.dataset
            )
        squared = None if fading is None else summarize(fading.squared.apply(plain_rows))[0]
        robust = _robust(solution, rows, fading, squared) if options.robust_errors else None
    profile = prepared.dataset.profile
    model = build_model(
        solution,
        terms,
        requested=options.solver,
        options=_echo(options, solution),
        ranges=(profile.low, profile.high),
        dropped=profile.dropped.rows,
        notices=prepared.notices,
        metrics=metrics,
        sample=profile.sample,
        squared=squared,
        robust=robust,
    )
    if held is not None:
        validation.add_test_metrics(model, prepared.dataset, held)
    return model


def _robust(
    solution: Solution, rows: Rows, fading: Fading | None, squared: Summary | None
) -> Summary | None:
    if solution.system is None or solution.ridge or not solution.converged:
        return None
    sigma = Inference(solution.system, solution.squared_error, fading, squared).sigma
    return hc3_summary(solution.system, sigma, rows, solution.working)


def _echo(options: FitOptions, solution: Solution) -> dict[str, Any]:
    """The options in force: the model's form, descent's solving, and whatever else was changed."""
    always = {"fit_intercept", "ridge"}
    if solution.solver != "closed_form":
        always |= {"max_iterations", "tolerance"}
    echo = options.model_dump(include=always)
    if solution.solver == "gradient_descent_loop":
        echo["learning_rate"] = DEFAULT_RATE
    return echo | options.model_dump(exclude=_NOT_ECHOED, exclude_defaults=True)
