"""A report's tables, as text. A column that has no figure for this kind of model is left out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from fitline.tables import labelled, scale_of
from service.features.pages.figures import UNKNOWN, distinct, number, p_value, score
from service.features.pages.wording import Scores
from service.model.model import Model

Figures: TypeAlias = Mapping[str, Any]
# For each key of a reply, its label and how it is written.
Columns: TypeAlias = Mapping[str, tuple[str, Callable[[Any], str]]]

SHOWN_TERMS = 500


def _span(ends: tuple[float, float] | None) -> str:
    return " to ".join(distinct(ends)) if ends else UNKNOWN


def _whole(value: float) -> str:
    return number(round(value))


_ESTIMATES: Columns = {
    "estimate": ("Estimate", number),
    "span": ("95% interval", _span),
    "std_error": ("Std. error", number),
    "p_value": ("p value", p_value),
    "vif": ("VIF", partial(number, digits=3)),
}
_TESTS: Columns = {
    "df": ("Terms tested", number),
    "f_statistic": ("F", number),
    "p_value": ("p value", p_value),
}
_SPREAD: Columns = {
    "median": ("Median", number),
    "span": ("Middle 90% of groups", _span),
    "min": ("Lowest", number),
    "max": ("Highest", number),
    "std": ("Std. deviation", number),
    "true_std": ("Estimated true std. deviation", number),
    "groups": ("Groups", number),
}
_METRICS: Columns = {
    "r2": ("R²", score),
    "auc": ("AUC", score),
    "brier": ("Brier score", score),
    "log_loss": ("Log loss", score),
    "deviance": ("Deviance", number),
    "rmse": ("RMSE", number),
    "mse": ("MSE", number),
    "mae": ("MAE", number),
}
_STATISTICS: Columns = {
    "within_r2": ("Within R²", score),
    "adjusted_r2": ("Adjusted R²", score),
    "pseudo_r2": ("Share of deviance explained", score),
    "dispersion": ("Dispersion", number),
    "sigma": ("Residual std. deviation", number),
    "df_residual": ("Degrees of freedom", _whole),
    "f_statistic": ("F", number),
    "f_p_value": ("p value of F", p_value),
    "aic": ("AIC", number),
    "bic": ("BIC", number),
}
_PARTS = {"train": "Training", "test": "Held out", "cv": "Cross-validated"}


class Table(NamedTuple):
    labels: list[str]
    rows: list[list[str]]


def _table(heading: str, columns: Columns, named: Iterable[tuple[str, Figures]]) -> Table | None:
    rows = list(named)
    used = {k: v for k, v in columns.items() if any(row.get(k) is not None for _, row in rows)}
    cells = [[name, *(form(row.get(k)) for k, (_, form) in used.items())] for name, row in rows]
    return Table([heading, *(label for label, _ in used.values())], cells) if used else None


def _by_term(rows: Sequence[Figures], low: str, high: str) -> Iterable[tuple[str, Figures]]:
    for row in rows[:SHOWN_TERMS]:
        span = None if None in (row.get(low), row.get(high)) else (row[low], row[high])
        yield row["term"], {**row, "span": span}


def coefficients(estimates: Sequence[Figures]) -> Table | None:
    return _table("Term", _ESTIMATES, _by_term(estimates, "lower", "upper"))


def feature_tests(summary: Figures) -> Table | None:
    """For a feature of one term, the coefficients have the same test."""
    tests = [row for row in summary.get("feature_tests", ()) if row["df"] > 1][:SHOWN_TERMS]
    return _table("Feature", _TESTS, ((row["feature"], row) for row in tests))


def spread(summary: Figures) -> Table | None:
    return _table("Term", _SPREAD, _by_term(summary.get("spread", []), "p05", "p95"))


def metrics(model: Model) -> Table | None:
    found = model.description["metrics"]
    titles = {
        part: labelled(title, scale_of(model.options, part)) for part, title in _PARTS.items()
    }
    return _table("Rows", _METRICS, ((titles[p], found[p]) for p in _PARTS if found.get(p)))


def outliers(summary: Figures, scale: str) -> Table | None:
    columns: Columns = {
        "residual": (labelled("Actual minus fitted", scale), number),
        "weight": ("Weight", score),
    }
    rows = summary.get("outliers", ())[:SHOWN_TERMS]
    return _table("Row", columns, ((labelled(number(r["row"]), r.get("file")), r) for r in rows))


def statistics(summary: Figures) -> Scores:
    known = (item for item in _STATISTICS.items() if summary.get(item[0]) is not None)
    return [(label, form(summary[key])) for key, (label, form) in known]
