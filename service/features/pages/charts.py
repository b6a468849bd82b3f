"""Charts as SVG. Matplotlib is slow to load, so import this only when one is wanted."""

import io
import logging
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator

from fitline.tables import labelled
from service.features.pages import figures
from service.features.pages.effects import Effect
from solvers.linalg.arrays import Floats
from solvers.linalg.threads import checkpoint

_BLUE, _ORANGE, _DARK_ORANGE, _GREY = "#2563a8", "#d9700a", "#a34f00", "#667085"
_STYLE: Any = {
    # Text stays text, drawn by the reader's browser, and a `$` in a name is not mathematics.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "axes.edgecolor": "#b4bcca",
    "xtick.color": "#b4bcca",
    "ytick.color": "#b4bcca",
    **dict.fromkeys(["axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], "#3d475a"),
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_SOLVERS = {
    "gradient_descent_loop": "Row-by-row loop",
    "gradient_descent": "Vectorized descent",
    "closed_form": "Closed form",
}
_LONGEST_LABEL, _LONGEST_TICK = 30, 20
_SIZE = (5, 3.4)

_lock = threading.Lock()  # Matplotlib's settings are process-wide.
logging.getLogger("matplotlib").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", message="Glyph .* missing from font")


class _Ticks(Formatter):
    """As the page writes numbers, and so with no offset or exponent in a corner."""

    def format_ticks(self, values: list[float]) -> list[str]:
        noise = 1e-9 * np.ptp(values) if len(values) else 0
        return figures.distinct([each * (abs(each) >= noise) for each in values], figures.short)


def render(
    draw: Callable[[Axes], object], x: str, y: str, size: tuple[float, float] = _SIZE
) -> str:
    # A report's plots are shown smaller than they are drawn.
    in_report = size[0] == _SIZE[0]
    with _lock, matplotlib.rc_context(_STYLE | {"font.size": 13 if in_report else 11}):
        checkpoint.get()()
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.subplots()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
            axis.set_major_formatter(_Ticks())
        draw(axes)
        if _longest_tick(axes) > 6:
            axes.locator_params(axis="x", nbins=3 if _longest_tick(axes) < 11 else 2)
        axes.set(xlabel=shortened(x) if in_report else x, ylabel=shortened(y))
        stream = io.StringIO()
        figure.savefig(
            stream, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    svg = stream.getvalue()
    return svg[svg.index("<svg") :]


def _longest_tick(axes: Axes) -> int:
    automatic = isinstance(axes.xaxis.get_major_locator(), MaxNLocator)
    return max((len(tick.get_text()) for tick in axes.get_xticklabels() if automatic), default=0)


def shortened(text: str, longest: int = _LONGEST_LABEL) -> str:
    text = "".join(filter(str.isprintable, text))
    # Long names often differ only at their ends.
    return text if len(text) <= longest else text[: longest // 2] + "…" + text[1 - longest // 2 :]


def _points(axes: Axes, x: Floats, y: Floats) -> None:
    alpha = min(0.8, 6 / max(len(x), 1) ** 0.5)
    axes.plot(
        _drawable(x), _drawable(y), "o", ms=4.5, mew=0, alpha=alpha, color=_BLUE, gid="points"
    )


def _plain_log_ticks(axis: Any) -> None:
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(lambda value, _: "")


def _drawable(values: Floats) -> Floats:
    """Matplotlib's own arithmetic overflows near the end of float64."""
    return np.where(np.abs(values) < 1e300, values, np.nan)


def _dots_and_bars(axes: Axes, names: Sequence[str], values: Floats) -> None:
    """One line for each name. The rows of `values` are estimates, lower ends and upper ends."""
    places, (middle, lower, upper) = range(len(names)), _drawable(values)
    axes.hlines(places, lower, upper, color=_ORANGE, alpha=0.6, lw=4, zorder=3, gid="band")
    axes.plot(middle, places, "o", ms=8, mec="white", color=_DARK_ORANGE, zorder=4, gid="fitted")
    axes.set_yticks(places, [shortened(name, _LONGEST_TICK) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)


def _size_for(lines: int) -> tuple[float, float]:
    return _SIZE[0], max(_SIZE[1], 0.8 + 0.24 * lines)


def coefficients(names: Sequence[str], values: Floats, scale: str) -> str:
    def draw(axes: Axes) -> None:
        axes.axvline(0, color=_GREY, lw=1)
        _dots_and_bars(axes, names, values)

    return render(draw, labelled("Change per unit", scale), "", _size_for(len(names)))


def spread(values: Floats, scale: str) -> str:
    """A box plot of the lowest value, percentiles 5, 25, 50, 75 and 95, and the highest."""

    def draw(axes: Axes) -> None:
        shown = _drawable(values)
        axes.hlines(0, shown[1], shown[5], color=_BLUE, lw=2)
        axes.hlines(0, shown[2], shown[4], color=_BLUE, lw=16, alpha=0.35)
        axes.plot(shown[[0, 6]], [0, 0], "o", color=_BLUE, ms=4)
        axes.plot(shown[3], 0, "|", color=_DARK_ORANGE, ms=18, mew=3)
        axes.yaxis.set_visible(False)
        axes.spines["left"].set_visible(False)

    return render(draw, scale, "", (_SIZE[0], 1.1))


def effect(shown: Effect, feature: str, target: str, is_date: bool) -> str:
    def draw_levels(axes: Axes) -> None:
        if shown.points is not None:
            places, values = shown.points
            _points(axes, values, places + np.random.default_rng(0).uniform(-0.3, 0.3, len(places)))
        _dots_and_bars(axes, shown.labels or (), shown.curves)

    def draw_curve(axes: Axes) -> None:
        fitted, lower, upper = _drawable(shown.curves)
        if shown.points is not None:
            _points(axes, *shown.points)
        axes.fill_between(shown.x, lower, upper, color=_ORANGE, alpha=0.25, lw=0, gid="band")
        axes.plot(shown.x, fitted, color=_DARK_ORANGE, lw=2, gid="fitted")
        if is_date:
            days = np.linspace(shown.x[0], shown.x[-1], 3)
            axes.set_xticks(days, _dates(days))

    if shown.labels:
        return render(draw_levels, target, "", _size_for(len(shown.labels)))
    return render(draw_curve, feature, target)


def _dates(days: Floats) -> list[str]:
    """Over a short span the time of day is shown too."""
    texts = figures.dates(days.tolist(), "D" if np.ptp(days) >= 4 else "s")
    return [text.replace("T", "\n") for text in texts]


def against_actual(actual: Floats, predicted: Floats, target: str) -> str:
    def draw(axes: Axes) -> None:
        _points(axes, actual, predicted)
        ends = [actual.min(), actual.max()]
        axes.plot(ends, ends, color=_ORANGE, label="Exact")
        axes.legend(frameon=False)

    return render(draw, f"Actual {target}", "Predicted")


def residuals(predicted: Floats, errors: Floats, target: str) -> str:
    def draw(axes: Axes) -> None:
        _points(axes, predicted, errors)
        axes.axhline(0, color=_ORANGE)

    return render(draw, f"Predicted {target}", "Actual minus predicted")


def loss_curve(steps: Sequence[int], loss: Floats) -> str:
    def draw(axes: Axes) -> None:
        axes.plot(steps, loss, color=_BLUE)
        if loss.min() > 0 and loss.max() > 100 * loss.min():
            axes.set_yscale("log")
            _plain_log_ticks(axes.yaxis)

    return render(draw, "Step", "Loss (SSE / 2n)")


def lasso_path(lassos: Floats, errors: Floats, chosen: float) -> str:
    def draw(axes: Axes) -> None:
        axes.plot(np.where(lassos > 0, _drawable(lassos), np.nan), _drawable(errors), color=_BLUE)
        axes.axvline(chosen, color=_ORANGE, label="Chosen")
        axes.set_xscale("log")
        _plain_log_ticks(axes.xaxis)
        axes.legend(frameon=False)

    return render(draw, "Lasso", "Cross-validated RMSE")


def time_chart(comparison: dict[str, Any]) -> str:
    times = {result["solver"]: result["compute_ms"] for result in comparison["results"]}
    skipped = {each["solver"]: each["code"].replace("_", " ") for each in comparison["skipped"]}
    labels = [f"{times[s]:,.2f} ms" if s in times else f"skipped: {skipped[s]}" for s in _SOLVERS]
    shown = [time for time in times.values() if time > 0] or [1.0]
    floor = 10 ** np.floor(np.log10(min(shown) / 2))

    def draw(axes: Axes) -> None:
        places, lengths = range(len(_SOLVERS)), [max(times.get(s, 0) - floor, 0) for s in _SOLVERS]
        bars = axes.barh(places, lengths, left=floor, color=_BLUE)
        axes.bar_label(bars, labels, padding=4, color=_GREY)
        axes.set_yticks(places, list(_SOLVERS.values()))
        axes.set_xscale("log")
        axes.set_xlim(floor, max(shown) * (max(shown) / floor) ** 0.3)
        _plain_log_ticks(axes.xaxis)
        axes.invert_yaxis()
        axes.set_title(f"Time to fit {comparison['rows']:,} rows")

    return render(draw, "Milliseconds (log scale)", "", (6.4, 2.6))
