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

from solvers.arrays import Floats

_BLUE, _ORANGE, _GREY = "#2563a8", "#d9700a", "#667085"
_STYLE: Any = {
    # Text stays text, drawn by the reader's browser, and a `$` in a name is not mathematics.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_SOLVERS = {
    "gradient_descent_loop": "Row-by-row loop",
    "gradient_descent": "Vectorized descent",
    "closed_form": "Closed form",
}
_LONGEST_LABEL = 45

_lock = threading.Lock()  # Matplotlib's settings are process-wide.
logging.getLogger("matplotlib").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", message="Glyph .* missing from font")


def render(
    draw: Callable[[Axes], object], x: str, y: str, size: tuple[float, float] = (5, 3.6)
) -> str:
    with _lock, matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.subplots()
        draw(axes)
        axes.set(xlabel=_label(x), ylabel=_label(y))
        stream = io.StringIO()
        figure.savefig(
            stream, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    svg = stream.getvalue()
    return svg[svg.index("<svg") :]


def _label(text: str) -> str:
    text = "".join(filter(str.isprintable, text))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _points(axes: Axes, x: Floats, y: Floats) -> None:
    axes.plot(x, y, "o", markersize=3.5, markeredgewidth=0, alpha=0.5, color=_BLUE)


def _plain_log_ticks(axis: Any) -> None:
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(lambda value, _: "")


def fitted_line(
    points: tuple[Floats, Floats],
    curve: tuple[Floats, Floats],
    band: tuple[Floats, Floats] | None,
    feature: str,
    target: str,
) -> str:
    def draw(axes: Axes) -> None:
        _points(axes, *points)
        axes.plot(*curve, color=_ORANGE, label="Fitted")
        if band is not None:
            axes.fill_between(
                curve[0], *band, color=_ORANGE, alpha=0.25, lw=0, label="95% band of the mean"
            )
        axes.legend(frameon=False)

    return render(draw, feature, target)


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


def labelled_bars(
    axes: Axes, names: Sequence[str], values: Sequence[float], labels: Sequence[str]
) -> None:
    """Horizontal bars on a log scale. A value of 0 shows only its label."""
    shown = [value for value in values if value > 0] or [1.0]
    floor = 10 ** np.floor(np.log10(min(shown) / 2))
    bars = axes.barh(
        range(len(names)), [max(value - floor, 0) for value in values], left=floor, color=_BLUE
    )
    axes.bar_label(bars, labels, padding=4, color=_GREY)
    axes.set_yticks(range(len(names)), names)
    axes.set_xscale("log")
    axes.set_xlim(floor, max(shown) * (max(shown) / floor) ** 0.3)
    _plain_log_ticks(axes.xaxis)
    axes.invert_yaxis()


def time_chart(comparison: dict[str, Any]) -> str:
    times = {result["solver"]: result["compute_ms"] for result in comparison["results"]}
    skipped = {each["solver"]: each["code"].replace("_", " ") for each in comparison["skipped"]}
    labels = [f"{times[s]:,.2f} ms" if s in times else f"skipped: {skipped[s]}" for s in _SOLVERS]

    def draw(axes: Axes) -> None:
        labelled_bars(axes, list(_SOLVERS.values()), [times.get(s, 0) for s in _SOLVERS], labels)
        axes.set_title(f"Time to fit {comparison['rows']:,} rows")

    return render(draw, "Milliseconds (log scale)", "", (6.4, 2.6))
