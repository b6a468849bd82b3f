"""The one way that a model is trained: for a fit, its folds, an append, a comparison or a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fitline.options import DesignOptions
from service.design.building import new_formula
from service.design.matrix import Design
from service.design.recentring import moved, recentred, refilled
from service.design.rows.dataset import Dataset
from service.design.rows.sample import appended_sample
from service.model.fold_errors import cross_validated_error
from service.model.fold_fits import FoldFitter
from service.model.model import Model
from service.model.residual_quantiles import residual_quantiles
from service.model.sandwiches import cluster_keys, least_squares_sandwich
from service.model.spec import Spec
from service.model.stored import Parameters, Sample, Statistics, StoredRelations, StoredSummary
from service.runtime.notices import Notice
from service.runtime.settings import Settings
from solvers.errors import OutOfRangeError
from solvers.fitting import fit_rows, fit_summary
from solvers.linalg.threads import blas_threads, reserve
from solvers.plan import plan
from solvers.rows.fading import Fading
from solvers.rows.source import Rows
from solvers.rows.splits import Folds
from solvers.solution import Options, Solution
from solvers.summary.summarize import check_summary_range, summarize
from solvers.summary.summary import Summary

_SOLVER_OPTIONS = (
    *("solver", "learning_rate", "max_iterations", "tolerance", "history", "device"),
    *("tune_ridge", "tune_lasso"),
)


@dataclass
class Trained:
    design: Design
    solution: Solution
    parameters: Parameters
    statistics: Statistics
    # With folds: `metrics.cv`.
    cv: dict[str, Any] | None = None
    # What a kind of model adds to the fit reply or replaces in it. Dicts are merged, one deep.
    reply: dict[str, Any] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


def solver_options(options: DesignOptions, settings: Settings) -> Options:
    """How to solve. What to solve is the spec's to say."""
    values = vars(options)
    given = {name: values[name] for name in _SOLVER_OPTIONS if name in values}
    return Options(**given, large_cells=settings.large_cells)


def takes_raw_powers(solving: Options) -> bool:
    """Textbook descent is defined on the terms as the caller wrote them, not about centres."""
    return solving.textbook and solving.solver != "closed_form"


def new_spec(options: DesignOptions, dataset: Dataset, solving: Options) -> Spec:
    return Spec.of(new_formula(options, dataset, raw_powers=takes_raw_powers(solving)), options)


def with_basis(solving: Options, design: Design) -> Options:
    return solving.changed(basis=design.basis)


def train(
    spec: Spec,
    dataset: Dataset,
    solving: Options,
    *,
    folds: Folds | None = None,
    parent: Model | None = None,
    for_design: Callable[[Options, Design], Options] = with_basis,
) -> Trained:
    """With a `parent`, its rows count too, through the statistics that it stores.

    `for_design` suits the options to a fold's terms, which may be more or fewer than the model's.
    """
    clusters, fading = cluster_keys(dataset), spec.fading
    rows = dataset.encoded(Design(spec.formula.with_levels(dataset.profile)), clusters)
    solving = solving.changed(
        fit_intercept=spec.formula.intercept,
        ridge=spec.ridge,
        basis=rows.design.basis,
        need_summary=bool(folds or fading or spec.covariance != "ordinary"),
    )
    with guarded(rows, spec, solving, folds, parent), blas_threads(1):
        earlier, earlier_squared = _inherited(parent, rows)
        first = rows.design
        if parent or (fading and not takes_raw_powers(solving)):
            design = recentred(first, _faded(rows, fading), earlier)
            design = refilled(design, dataset) if parent else design
            if design is not first:
                rows, solving = dataset.encoded(design), with_basis(solving, design)

        def merged(summary: Summary | None, by: Fading | None) -> Summary:
            new = summarize(_faded(rows, by))[0]
            if summary is not None:
                new = moved(summary, first, rows.design).merge(new)
                check_summary_range(rows, new)
            return new

        cv = quantiles = squared = None
        if fading is not None:
            squared = merged(earlier_squared, fading.squared)
            solving = solving.changed(squared=squared)
        if parent is not None:
            reason = f"Appended to {parent.description['model']}."
            solution = fit_summary(merged(earlier, fading), solving, reason)
        elif folds is None:
            solution = fit_rows(_faded(rows, fading), solving)
        else:
            fitter = FoldFitter(rows, folds, fading, partial(for_design, solving))
            solution = fitter.fit_whole()
            fits = fitter.fit_folds(solution)
            cv = cross_validated_error(rows, fitter.summaries, fits, fitter.scoring_fading)
            if spec.biased or solving.has_penalty:
                quantiles = residual_quantiles(rows, folds, fits, fading)
        outcome = {"converged": solution.converged, "has_statistics": solution.system is not None}
        tuned = {"ridge": solution.ridge, "lasso": solution.lasso}
        spec = spec.model_copy(update={"formula": rows.design.formula, **tuned, **outcome})
        sandwich = (
            {}
            if parent
            else least_squares_sandwich(spec, solution, _faded(rows, fading), clusters, squared)
        )
    statistics = Statistics(
        squared_error=solution.squared_error,
        summary=StoredSummary.of(solution.summary),
        squared=StoredSummary.of(squared),
        **sandwich,
        residual_quantiles=quantiles if spec.biased else None,
        sample=sample_of(rows, parent),
    )
    return Trained(
        rows.design, solution, parameters_of(spec, solution, rows, parent), statistics, cv
    )


def _faded(rows: Rows, fading: Fading | None) -> Rows:
    return rows if fading is None else fading.apply(rows)


@contextmanager
def guarded(
    rows: Dataset, spec: Spec, solving: Options, folds: Folds | None, parent: Model | None
) -> Iterator[None]:
    """Claim the solver's memory before it starts, and name the column in any refusal of its."""
    chosen = plan(
        rows,
        solving,
        folds=folds.parts if folds else 0,
        sandwiches=(spec.covariance != "ordinary") + (spec.half_life is not None),
        earlier=parent.description["rows"] if parent else 0,
    )
    lean = chosen.fallback is not None and chosen.summarizes
    lean = lean and not plan(rows, solving.changed(solver="gradient_descent")).summarizes
    claim, purpose = rows.workspace.reserve_at_least, f"A fit of {rows.terms:,} terms"
    claim(chosen.peak_bytes, purpose + ", unless it has solver=gradient_descent," * lean)
    token = reserve.set(lambda more, way: claim(more, f"{purpose} by {way}"))
    try:
        yield
    except OutOfRangeError as error:
        names = [*rows.design.names, rows.schema.target]
        raise OutOfRangeError(names[int(error.column)][:100], error.size) from None
    finally:
        reserve.reset(token)


def _inherited(parent: Model | None, rows: Dataset) -> tuple[Summary | None, Summary | None]:
    """The parent's summary and its squared twin, with room for new levels and aged by the rows."""
    if parent is None:
        return None, None
    design, fading, places = rows.design, parent.spec.fading, np.arange(rows.terms)
    if len(parent.parameters.means) != design.width:
        places = design.places_of(Design(parent.spec.formula))

    def aged(stored: StoredSummary | None, by: Fading | None) -> Summary | None:
        if stored is None:
            return None
        summary = stored.summary().widened(places, design.width)
        return summary if by is None else summary.faded(by.share(rows.count))

    statistics = parent.statistics
    return aged(statistics.summary, fading), aged(statistics.squared, fading and fading.squared)


def parameters_of(
    spec: Spec, solution: Solution, rows: Dataset, parent: Model | None
) -> Parameters:
    columns = len(rows.schema.for_prediction().columns)
    low, high = rows.profile.low[:columns], rows.profile.high[:columns]
    if parent is not None:
        low, high = np.minimum(parent.parameters.low, low), np.maximum(parent.parameters.high, high)
    return Parameters(
        spec=spec,
        theta=solution.working,
        means=solution.means,
        low=low,
        high=high,
        relations=StoredRelations.of(solution.relations),
        spanned=[] if solution.system is None else solution.system.spanned.tolist(),
    )


def sample_of(rows: Dataset, parent: Model | None) -> Sample | None:
    new, kept = rows.profile.sample, parent.statistics.sample if parent else None
    if new is not None:
        new = new.first_columns(len(rows.schema.for_prediction().columns))
    if new is not None and parent and kept:
        new = appended_sample(kept.chunk(), parent.description["rows"], new, rows.count)
    return kept if new is None else Sample.of(new)
