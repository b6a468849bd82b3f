"""Figures and tables for people to read: as text, as HTML or as a frame."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from math import nan
from typing import Any, NamedTuple

ESTIMATE_COLUMNS = ("estimate", "std_error", "t", "p_value", "lower", "upper", "vif")
SUMMARY_FIGURES = (
    *("r2", "adjusted_r2", "f_statistic", "f_p_value", "sigma", "df_residual"),
    *("log_likelihood", "aic", "bic", "condition_number"),
)
_ERROR_WORDS = {"hc3": "HC3", "hc0": "HC0", "cluster": "clustered", "hac": "Newey-West"}
# In a console or a notebook. `to_frame` and the command line give every row.
_SHOWN_ROWS = 60


def figure(value: Any, digits: int = 6) -> str:
    """A number for reading, or text with nothing in it that a terminal would act on."""
    if value is None or value != value:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def scale_of(options: Mapping[str, Any], part: str = "train") -> str:
    """What sets one part's metrics apart from the usual ones, for a model with these options."""
    notes, has_r2 = [], options.get("loss") not in ("logistic", "poisson")
    if options.get("log_target"):
        notes.append("target's units" if part == "test" else "log units")
    if part == "train" and options.get("fit_intercept") is False and has_r2:
        notes.append("uncentred R²")
    return ", ".join(notes)


def labelled(text: str, label: str) -> str:
    return f"{text} ({label})" if label else text


def error_words(summary: Mapping[str, Any]) -> str:
    """The kind of standard errors."""
    return _ERROR_WORDS.get(summary["error_type"], str(summary["error_type"]))


class Table(NamedTuple):
    """Each column is a name with a list or an array. `note` is shown beside the first name."""

    columns: Sequence[tuple[str, Any]]
    note: str = ""
    digits: int = 6

    @staticmethod
    def of(names: Sequence[str], rows: Iterable[Sequence[Any]], note: str = "") -> "Table":
        columns = [*zip(*rows, strict=True)] or [()] * len(names)
        return Table(list(zip(names, columns, strict=True)), note)

    def cells(self, limit: int | None) -> list[list[str]]:
        """The names, and then the rows."""
        columns = []
        for name, values in self.columns:
            shown = values[:limit].tolist() if hasattr(values, "tolist") else values[:limit]
            columns.append([figure(name), *(figure(value, self.digits) for value in shown)])
        columns[0][0] = labelled(columns[0][0], self.note)
        rows = list(map(list, zip(*columns, strict=True)))
        if hidden := len(self.columns[0][1]) + 1 - len(rows):
            rows.append([f"... {hidden:,} more", *[""] * (len(columns) - 1)])
        return rows

    def text(self, limit: int | None = None) -> str:
        """The first column is aligned left and the rest right."""
        cells = self.cells(limit)
        first_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        lines = (
            [first.ljust(first_width), *map(str.rjust, rest, widths)] for first, *rest in cells
        )
        return "".join("  ".join(line).rstrip() + "\n" for line in lines)

    def html(self, limit: int) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        names, *rows = self.cells(limit)
        body = "".join(line("td", row) for row in rows)
        return f"<table><thead>{line('th', names)}</thead><tbody>{body}</tbody></table>"


class View(NamedTuple):
    """What a reply shows. Its first table is its frame."""

    title: str
    tables: list[Table]
    warnings: Sequence[str] = ()

    def text(self, limit: int | None = None) -> str:
        title = [f"{figure(self.title)}\n"] if self.title else []
        warnings = (f"warning: {figure(message)}\n" for message in self.warnings)
        return "\n".join([*title, *(table.text(limit) for table in self.tables), *warnings])

    def html(self, limit: int) -> str:
        tables = "".join(table.html(limit) for table in self.tables)
        warnings = "".join(f"<p>Warning: {escape(message)}</p>" for message in self.warnings)
        # The classes stop Jupyter from typesetting what lies between two dollar signs.
        body = f"<p><b>{escape(self.title)}</b></p>{tables}{warnings}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


class Viewable:
    """A reply that prints as tables, shows them in Jupyter, and converts to a frame."""

    def view(self) -> View:
        from fitline.views import view_of

        return view_of(self)

    def __repr__(self) -> str:
        return self.view().text(_SHOWN_ROWS).rstrip()

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return self.view().html(_SHOWN_ROWS)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def to_frame(self) -> Any:
        """Its main table, as a pandas frame. Fitline does not install pandas."""
        import pandas as pd

        names, columns = zip(*self.view().tables[0].columns, strict=True)
        known = map(_frame_column, columns)
        # By position, since a kept column may share its name with another.
        return pd.DataFrame(dict(enumerate(known))).set_axis(list(names), axis="columns")


def _frame_column(values: Sequence[Any]) -> Any:
    import pandas as pd

    if all(value is None for value in values):
        return [nan] * len(values)  # Figures that are all unknown are still numbers.
    column = pd.Series(values)
    # Beside a gap or a fraction, pandas would round a long id to a float.
    long = column.dtype.kind == "f" and (column.abs() >= 2.0**53).any()
    return pd.Series(values, dtype=object) if long and int in map(type, values) else column
