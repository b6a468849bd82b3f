"""Metrics on rows that a fit has not seen: a held-out set, or each fold in turn."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from fitline.options import FitOptions
from service.design.line import Line
from service.design.matrix import Terms
from service.design.rows.dataset import Dataset, Share
from service.model.describing import fit_metrics
from service.model.model import Model
from service.model.predictor import Predictor
from service.model.preparing import Prepared
from service.model.scoring import Tally, undefined_notices
from service.runtime.errors import UnusableError
from solvers.fitting import fit_rows
from solvers.inference.cross_validation import FoldSummaries, summarize_folds
from solvers.linalg.arrays import Mask
from solvers.rows.fading import Fading
from solvers.rows.source import Rows
from solvers.rows.splits import Folds, Holdout
from solvers.solution import Options, Solution

# A level with a smaller share of the weight than this is absent, up to rounding.
_NO_SHARE = 1e-13
_SCORED_ROWS = 1 << 14


def _seed(options: FitOptions) -> int | None:
    return options.seed if options.split == "random" else None


def hold_out(prepared: Prepared, size: float, options: FitOptions) -> list[Share]:
    """Take the test rows out of `prepared`, and return them."""
    rows = prepared.dataset.profile.rows
    # Rounded first, or 0.07 x 100 would come to 8.
    count = math.ceil(round(size * rows, 6)) if size < 1 else size
    if count != int(count) or not 0 < count < rows:
        raise UnusableError(
            "invalid_option",
            f"test_size must be a fraction below 1 or a whole count, and leave at least one of "
            f"the {rows:,} usable rows on each side.",
        )
    prepared.dataset, held = prepared.dataset.split(Holdout(rows, int(count), _seed(options)))
    return held


def add_test_metrics(model: Model, dataset: Dataset, held: list[Share]) -> None:
    task = partial(_score_share, Predictor("", 0, model.parameters))
    tally = reduce(Tally.add, dataset.run(task, held))
    metrics = model.description["metrics"]["test"] = tally.metrics()
    model.description["warnings"] += tally.notices("held-out row")
    if metrics["r2"] is None:
        model.description["warnings"] += undefined_notices(metrics)


def _score_share(predictor: Predictor, share: Share) -> Tally:
    tally = Tally()
    for chunk in share.chunks():
        tally.see(predictor, chunk, allow_unseen=True)
    return tally


def fit_with_cv(
    rows: Rows, count: int, options: FitOptions, solving: Options, terms: Terms, dataset: Dataset
) -> tuple[Solution, dict[str, float | None]]:
    """The fit and its `count`-fold metrics, from one pass over the rows."""
    if count > rows.count:
        raise UnusableError("invalid_option", f"cv cannot exceed the {rows.count:,} training rows.")
    folds = Folds(rows.count, count, _seed(options))
    summaries = summarize_folds(rows, folds)
    solution = fit_rows(rows, solving, summaries.whole)
    chosen = replace(solving, tune_ridge=False, ridge=solution.ridge)
    return solution, _cross_validate(summaries, folds, chosen, terms, dataset)


def _cross_validate(
    summaries: FoldSummaries,
    folds: Folds,
    options: Options,
    terms: Terms,
    dataset: Dataset,
) -> dict[str, float | None]:
    """The errors of all the out-of-fold predictions, pooled."""
    error = 0.0
    lacking: dict[int, tuple[Line, dict[int, Mask]]] = {}
    for fold, summary in enumerate(summaries.folds):
        solution = summaries.leave_out(fold, options)
        absent = {j: mix < _NO_SHARE for j, mix in terms.level_shares(solution.means).items()}
        if any(levels.any() for levels in absent.values()):
            lacking[fold] = Line(Terms(terms.encoding, solution.means), solution.working), absent
        else:
            error += summary.squared_error(solution.working[0], solution.working[1:])
    if lacking:
        task = partial(_averaged_error, folds, lacking, options.fading)
        error += sum(dataset.run(task, dataset.shares))
    whole, _ = summaries.whole
    total = float(whole.factor[:, -1] @ whole.factor[:, -1])
    return fit_metrics(error / whole.centre.weight, 1 - error / total if total else None)


def _averaged_error(
    folds: Folds,
    lacking: dict[int, tuple[Line, dict[int, Mask]]],
    fading: Fading | None,
    share: Share,
) -> float:
    """Score the folds that hold every row of some level, which a refit would not have seen."""
    error = 0.0
    for start, chunk in share.numbered(1, _SCORED_ROWS):
        labels = folds.labels(start, start + len(chunk))
        weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
        if fading is not None:
            weights = weights * fading.weights(folds.count, start, start + len(chunk))
        for fold, (line, absent) in lacking.items():
            rows = chunk.take(labels == fold)
            codes = line.terms.codes(rows)
            for j, levels in absent.items():
                codes[j][levels[codes[j]]] = len(levels)
            residuals = line.terms.target(rows) - line.predict(rows.values, codes)
            error += float(residuals**2 @ weights[labels == fold])
    return error
