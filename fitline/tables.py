"""Replies as plain-text tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

ESTIMATE_COLUMNS = ("estimate", "std_error", "t", "p_value", "lower", "upper", "vif")
SUMMARY_FIGURES = (
    *("r2", "adjusted_r2", "f_statistic", "f_p_value", "sigma", "df_residual"),
    *("log_likelihood", "aic", "bic", "condition_number"),
)
_LOSS_FIGURES = ("deviance", "null_deviance", "pseudo_r2", "dispersion")
_TEST_COLUMNS = ("feature", "df", "f_statistic", "p_value")
_SPREAD_COLUMNS = ("groups", "mean", "std", "min", "p05", "median", "p95", "max")
_ERROR_WORDS = {"hc3": "HC3", "hc0": "HC0", "cluster": "clustered", "hac": "Newey-West"}


def figure(value: Any, digits: int = 6) -> str:
    """A number for reading, or text with nothing in it that a terminal would act on."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], digits: int = 6) -> str:
    """The first column is aligned left and the rest right."""
    cells = [[figure(value, digits) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])] for first, *others in cells
    )
    return "".join("  ".join(line).rstrip() + "\n" for line in lines)


def scale_of(options: Mapping[str, Any], part: str = "train") -> str:
    """What sets one part's metrics apart from the usual ones, for a model with these options."""
    notes, loss = [], options.get("loss")
    if options.get("log_target"):
        notes.append("target's units" if part == "test" else "log units")
    if (
        part == "train"
        and options.get("fit_intercept") is False
        and loss not in ("logistic", "poisson")
    ):
        notes.append("uncentred R²")
    return ", ".join(notes)


def labelled(text: str, label: str) -> str:
    return f"{text} ({label})" if label else text


def error_words(summary: Mapping[str, Any]) -> str:
    """The kind of standard errors."""
    kind = summary.get("error_type", "hc3" if summary["robust_errors"] else "ordinary")
    return _ERROR_WORDS.get(kind, str(kind))


def summary_text(summary: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    """`options` are the model's."""
    errors = error_words(summary)
    figures = [*["within_r2"] * bool(options.get("absorb")), *SUMMARY_FIGURES]
    if summary.get("loss"):
        figures = [key for key in (*_LOSS_FIGURES, *figures) if summary.get(key) is not None]
    units = summary.get("scale") or ("log units" if options.get("log_target") else "")
    if summary.get("positive"):
        units += f" of {summary['positive']}"
    tests = summary.get("feature_tests", [])
    name, spread = summary["model"], summary.get("spread") or []
    if summary.get("group"):
        name += f", group {figure(', '.join(summary['group']))}"
    parts = [
        f"{name}: {summary['rows']:,} rows, {errors} standard errors, "
        f"{100 * summary['level']:g}% intervals\n",
        table(
            [labelled("term", units), *ESTIMATE_COLUMNS],
            ([row[key] for key in ("term", *ESTIMATE_COLUMNS)] for row in summary["estimates"]),
        ),
        # For a feature of one term, the table above has the same test.
        *[table(_TEST_COLUMNS, ([row[key] for key in _TEST_COLUMNS] for row in tests))]
        * any(row["df"] > 1 for row in tests),
        table(
            [labelled("statistic", scale_of(options)), "value"],
            ((key, summary[key]) for key in figures),
        ),
        *[
            table(
                ["over the groups", *_SPREAD_COLUMNS],
                ([row[key] for key in ("term", *_SPREAD_COLUMNS)] for row in spread),
            )
        ]
        * bool(spread),
        *(f"warning: {figure(each['message'])}\n" for each in summary["warnings"]),
    ]
    return "\n".join(parts)
