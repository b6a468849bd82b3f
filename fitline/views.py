"""What each reply shows: in Python, on the command line, and as the summary's plain text."""

from collections.abc import Iterable, Sequence
from functools import singledispatch
from typing import Any

from fitline import replies
from fitline.results import Models, Prediction
from fitline.tables import (
    ESTIMATE_COLUMNS,
    SUMMARY_FIGURES,
    Table,
    View,
    error_words,
    figure,
    labelled,
    scale_of,
)

_HEADLINES = ("r2", "rmse", "deviance", "log_loss", "auc")
_OTHER_FIGURES = ("within_r2", "deviance", "null_deviance", "pseudo_r2", "dispersion")
_SPREAD_COLUMNS = ("term", "groups", "mean", "std", "min", "p05", "median", "p95", "max")
_TITLED_OPTIONS = ("loss", "ridge", "lasso", "half_life")
_LISTED_SCORES = (
    *("pseudo_r2", "test_auc", "cv_auc"),
    *("test_rmse", "test_units", "cv_rmse", "cv_units"),
)
_OVERALL, _EACH = "overall fit", "each group by its own fit"
_NO_MODELS = "No models. Fit one with: fitline fit FILE --target COLUMN"


@singledispatch
def view_of(reply: Any) -> View:
    raise NotImplementedError(type(reply))


def _fields(rows: Sequence[Any], names: Iterable[str], note: str = "") -> Table:
    return Table([(name, [getattr(row, name) for row in rows]) for name in names], note)


def _known(rows: Sequence[Any], names: Iterable[str]) -> list[str]:
    return [name for name in names if any(getattr(row, name) is not None for row in rows)]


def _messages(*warned: Any) -> list[str]:
    return [each.message for reply in warned for each in reply.warnings]


def _notes(*notes: str) -> str:
    return ", ".join(filter(None, notes))


def _units(scale: str | None, positive: str | None, log_target: bool) -> str:
    units = scale or ("log units" if log_target else "")
    return f"{units} of {positive}" if positive else units


def _model_title(model: replies.Model) -> str:
    options = model.options
    if model.solver.used == "none":
        return f"{model.model}: {model.target}, from imported coefficients"
    parts = [f"{model.model}: {model.target} from {model.rows:,} rows, by {model.solver.used}"]
    parts += [f"{key}={figure(options[key])}" for key in _TITLED_OPTIONS if options.get(key)]
    if model.groups is not None:
        parts.append(f"with a fit for each of {model.groups:,} groups")
    for column, count in (model.absorbed or {}).items():
        parts.append(f"with an intercept for each {column} ({count:,})")
    return ", ".join(parts)


@view_of.register
def _model(model: replies.Model) -> View:
    options = model.options
    terms = [
        ("term", ["intercept", *model.terms]),
        ("coefficient", [model.intercept, *model.coefficients]),
    ]
    units = _units(model.scale, options.get("positive"), bool(options.get("log_target")))
    parts = {labelled(part, scale_of(options, part)): m for part, m in model.metrics if m}
    metrics = [*parts.values()]
    scores = [("rows", [*parts]), *_fields(metrics, _known(metrics, _HEADLINES)).columns]
    if model.groups is None:
        tables = [Table(terms, units), Table(scores)]
    else:
        tables = [Table(terms, _notes(_OVERALL, units)), Table(scores, _EACH)]
    return View(_model_title(model), tables if scores[1:] else tables[:1], _messages(model))


@view_of.register
def _summary(summary: replies.Summary) -> View:
    name = summary.model + (f", group {', '.join(summary.group)}" if summary.group else "")
    title = f"{name}: {summary.rows:,} rows, "
    if _known(summary.estimates, ["std_error"]):
        title += f"{error_words(vars(summary))} standard errors, {100 * summary.level:g}% intervals"
    else:
        title += "no standard errors"
    whose = _OVERALL if summary.spread else ""
    shrunk = _known(summary.spread or [], ["true_std"])
    units = _units(summary.scale, summary.positive, summary.log_target)
    tables = [_fields(summary.estimates, ("term", *ESTIMATE_COLUMNS), _notes(whose, units))]
    # For a feature of one term, the table above has the same test.
    if any(test.df > 1 for test in summary.feature_tests):
        tables.append(_fields(summary.feature_tests, replies.FeatureTest.model_fields))
    usual = _known([summary], SUMMARY_FIGURES) if summary.loss else SUMMARY_FIGURES
    note = _notes(_EACH if shrunk else whose, scale_of(vars(summary)))
    figures = ((key, getattr(summary, key)) for key in (*_known([summary], _OTHER_FIGURES), *usual))
    tables.append(Table.of(["statistic", "value"], figures, note))
    if summary.covariance:
        terms = [each.term for each in summary.estimates]
        tables.append(Table([("covariance", terms), *zip(terms, summary.covariance, strict=True)]))
    if summary.spread:
        columns = (*_SPREAD_COLUMNS, *shrunk)
        tables.append(_fields(summary.spread, columns, _notes("over the groups", units)))
    return View(title, tables, _messages(summary))


@view_of.register
def _test(test: replies.HypothesisTest) -> View:
    title = f"{test.model}: {error_words(vars(test))} errors, {100 * test.level:g}% intervals"
    tables = [_fields(test.estimates, replies.HypothesisEstimate.model_fields)]
    if len(test.estimates) > 1:
        tables.append(_fields([test], ("df", "f_statistic", "p_value"), "all together"))
    return View(title, tables, _messages(test))


@view_of.register
def _coefficients(reply: replies.Coefficients) -> View:
    names = [*reply.rows[0]] if reply.rows else ["term"]
    return View("", [Table([(name, [row[name] for row in reply.rows]) for name in names])])


@view_of.register
def _prediction(reply: Prediction) -> View:
    rows = len(reply.predictions)
    columns: list[tuple[str, Any]] = [("prediction", reply.predictions)]
    columns += [
        (key, getattr(reply, key)) for key in _known([reply], ("lower", "upper", "extrapolated"))
    ]
    if reply.contributions is not None:
        columns.append(("baseline", [reply.baseline] * rows))
    columns[:0] = _apart(reply.kept or {"row": [*range(1, rows + 1)]}, columns, "kept")
    columns += _apart(reply.contributions or {}, columns, "contribution")
    return View("", [Table(columns, digits=10)], _messages(reply))


def _apart(new: dict[str, Any], columns: list[tuple[str, Any]], role: str) -> list[tuple[str, Any]]:
    """The new columns, renamed as in `kept[lower]` where their names are taken."""
    taken, renamed = {name for name, _ in columns}, []
    for name, column in new.items():
        title = name
        while title in taken or (title != name and title in new):
            title = f"{role}[{title}]"
        taken.add(title)
        renamed.append((title, column))
    return renamed


@view_of.register
def _evaluation(reply: replies.Evaluation) -> View:
    scores = [(key, value) for key, value in reply.metrics if key in reply.metrics.model_fields_set]
    rows = [("rows", reply.rows), *scores, ("coverage", reply.coverage)]
    shift = [Table.of(["feature", "shift"], reply.shift.items())] if reply.shift else []
    return View("", [Table.of(["metric", "value"], rows), *shift], _messages(reply))


@view_of.register
def _ranking(reply: replies.Ranking) -> View:
    metrics = [result.metrics for result in reply.results]
    names = _known(metrics, dict.fromkeys((reply.ranked_by, *_HEADLINES, "mae", "bias")))
    model, lost = _fields(reply.results, ("model", "rows_unpredictable")).columns
    table = Table([model, *_fields(metrics, names).columns, lost])
    title = f"Lowest {reply.ranked_by} first, on the {reply.rows:,} rows that all can predict"
    return View(title, [table], _messages(reply, *reply.results))


@view_of.register
def _comparison(reply: replies.Comparison) -> View:
    figures = ("loss", "difference", "iterations", "compute_ms")
    columns: list[tuple[str, Any]] = [
        ("", ["intercept", *reply.terms, *(f"({key})" for key in figures)])
    ]
    for result in reply.results:
        values = [result.intercept, *result.coefficients, *(getattr(result, k) for k in figures)]
        columns.append((result.solver, values))
    skipped = [f"{each.solver} was skipped: {each.reason}" for each in reply.skipped]
    return View("", [Table(columns, digits=8)], skipped + _messages(reply))


def _briefs(briefs: Sequence[replies.ModelBrief]) -> Table:
    scored = _known(briefs, _LISTED_SCORES)
    table = _fields(briefs, ("model", "target", "rows", "term_count", "r2", *scored, "created_at"))
    notes = ["" if brief.r2 is None else scale_of(vars(brief)) for brief in briefs]
    return (
        Table([*table.columns, ("r2_scale", [note and f"({note})" for note in notes])])
        if any(notes)
        else table
    )


@view_of.register
def _models(models: Models) -> View:
    return View("" if models else _NO_MODELS, [_briefs(models)])


@view_of.register
def _versions(reply: replies.VersionList) -> View:
    aliases = [Table.of(["alias", "version"], reply.aliases.items())] if reply.aliases else []
    return View("", [_briefs(reply.versions), *aliases])
