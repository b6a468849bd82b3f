"""Training as the options ask, with errors on rows not seen: a held-out set, or each fold."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial, reduce
from typing import Any

from fitline.options import FitOptions
from service.design.rows.chunks import Chunk
from service.design.rows.dataset import Dataset
from service.design.rows.ordering import in_time_order
from service.model.kinds import kind_named
from service.model.predictor import Predictor
from service.model.scoring import Fitted, Tally, claim_errors, undefined_notices
from service.model.spec import kind_for
from service.model.splitting import folds_of, hold_out, needs_time_order
from service.model.training import Trained, new_spec, solver_options
from service.runtime.errors import ServiceError, UnusableError
from service.runtime.notices import Notice
from solvers.errors import InvalidDataError
from solvers.rows.splits import Folds

# These kinds can cross-validate from one summary for each fold.
_SUMMARIZED = ("least_squares", "penalized")
# A hold-out has these, and the folds leave them out as the training metrics do.
_NOT_POOLED = {
    *("mae", "median_absolute_error", "max_error", "msle", "explained_variance", "bias", "mape"),
    *("mean_poisson_deviance", "mean_gamma_deviance"),
}


def train_and_validate(rows: Dataset, options: FitOptions) -> tuple[Trained, Dataset]:
    """The model to store, and the rows that it was trained on."""
    rows = in_time_order(rows) if needs_time_order(options) else rows
    if options.test_size is None:
        return _cross_validated(rows, options), rows
    training, held, notices = hold_out(rows, options)
    if options.refit:
        with closing(rows.workspace.apart()) as workspace:
            trial = training.using(workspace)
            folds = folds_of(trial, options) if options.tune_lasso else None
            metrics, warnings = _held_out_metrics(_trained(trial, options, folds), held)
        trained, training = _cross_validated(rows, options), rows
    else:
        trained = _cross_validated(training, options)
        metrics, warnings = _held_out_metrics(trained, held)
    trained.reply.setdefault("metrics", {})["test"] = metrics
    trained.notices = [*trained.notices, *notices, *warnings]
    return trained, training


def _trained(dataset: Dataset, options: FitOptions, folds: Folds | None = None) -> Trained:
    solving = solver_options(options, dataset.workspace.settings)
    spec = new_spec(options, dataset, solving)
    return kind_named(spec.kind).train(spec, dataset, solving, folds=folds)


def _held_out_metrics(trained: Trained, held: Dataset) -> tuple[dict[str, Any], list[Notice]]:
    tally = _tally(trained, held, in_folds=False)
    metrics = tally.metrics()
    undefined = undefined_notices(metrics) if metrics["r2"] is None else []
    return metrics, tally.notices("held-out row") + undefined


def _tally(trained: Trained, held: Dataset, *, in_folds: bool) -> Tally:
    predictor = kind_named(trained.parameters.spec.kind).predictor("", 0, trained.parameters)
    return held.reduce_chunks(partial(_chunk_tally, predictor, in_folds), Tally.add)


def _chunk_tally(predictor: Predictor, in_folds: bool, start: int, chunk: Chunk) -> Tally:
    chunk = chunk.first_columns(len(predictor.schema.columns))
    in_logs = in_folds and predictor.schema.log_target  # As the training metrics are.
    return Tally.of(predictor, chunk, Fitted.of(predictor, chunk), in_logs=in_logs)


def _cross_validated(dataset: Dataset, options: FitOptions) -> Trained:
    folds = folds_of(dataset, options)
    if folds is None or kind_for(options)[0] in _SUMMARIZED:
        return _trained(dataset, options, folds)
    trained = _trained(dataset, options)
    tallies = _refitted(dataset, folds, options)
    each = [tally.metrics()["rmse"] for tally in tallies]
    pooled = reduce(Tally.add, tallies)
    metrics = {name: value for name, value in pooled.metrics().items() if name not in _NOT_POOLED}
    trained.cv = metrics | {"folds": each}
    return trained


def _refitted(dataset: Dataset, folds: Folds, options: FitOptions) -> list[Tally]:
    """Train on each fold's own training rows, so that nothing is learnt from those it predicts."""
    claim_errors(dataset.workspace, dataset.count, weighted=True)
    tallies = []
    for number, fold in enumerate(folds.scored, 1):
        with closing(dataset.workspace.apart()) as workspace, _naming(number):
            rows = dataset.using(workspace)
            training = rows.subset(partial(folds.mask, folds.training(fold)))
            held = rows.subset(partial(folds.mask, [fold]), profiled=False)
            tallies.append(_tally(_trained(training, options), held, in_folds=True))
    return tallies


@contextmanager
def _naming(fold: int) -> Iterator[None]:
    place = f"In the training rows of cv's fold {fold}"
    try:
        yield
    except ServiceError as error:
        raise error.within(place) from None
    except InvalidDataError as error:
        raise UnusableError(error.code, f"{place}: {error}") from None
