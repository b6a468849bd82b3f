"""Metrics on rows that a fit has not seen: a held-out set, or each fold in turn."""

from functools import partial, reduce

import numpy as np

from service.encoding.dataset import Dataset, Share
from service.encoding.line import Line
from service.encoding.terms import Terms
from service.models.describing import fit_metrics
from service.models.model import Model
from service.models.predictor import Predictor, averaged_notices
from service.models.scoring import Tally, undefined_notices
from solvers.arrays import Mask
from solvers.cross_validation import FoldSummaries
from solvers.fading import Fading
from solvers.solution import Options
from solvers.splits import Folds

# A level with a smaller share of the weight than this is absent, up to rounding.
_NO_SHARE = 1e-13
_SCORED_ROWS = 1 << 14


def add_test_metrics(model: Model, dataset: Dataset, held: list[Share]) -> None:
    task = partial(_score_share, Predictor("", 0, model.parameters))
    tally = reduce(Tally.add, dataset.run(task, held))
    metrics = model.description["metrics"]["test"] = tally.metrics()
    model.description["warnings"] += averaged_notices(tally.averaged, "held-out row")
    if metrics["r2"] is None:
        model.description["warnings"] += undefined_notices(metrics)


def _score_share(predictor: Predictor, share: Share) -> Tally:
    tally = Tally()
    for chunk in share.chunks():
        tally.see(predictor, chunk, allow_unseen=True)
    return tally


def cross_validate(
    summaries: FoldSummaries,
    folds: Folds,
    options: Options,
    terms: Terms,
    dataset: Dataset,
    fading: Fading | None,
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
        task = partial(_averaged_error, folds, lacking, fading)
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
