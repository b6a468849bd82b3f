"""The performance page, its chart and each group's set-up, from the saved results."""

import re
from pathlib import Path
from statistics import median

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.ticker import NullLocator

from benchmarks.harness import results
from benchmarks.harness.environments import ROOT
from benchmarks.harness.wording import quantity
from service.features.pages.charts import render

_ENGINE = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_ROW_INCHES, _TICKS = 0.32, (0.5, 1, 2, 5, 10, 20, 50, 100, 500)
_FASTER, _SLOWER = "#1f6fb2", "#c0392b"


def _targets(cell):
    """The ratio's own target, and every miss. A cell with no peer shows all of its targets."""
    for verdict in cell.verdicts:
        own = bool(cell.peer) and verdict.peer == cell.peer
        text = verdict.target.split()[0] if own else f"{verdict.target}: {verdict.reached}"
        if not verdict.met:
            yield f"**missed {text}**"
        elif own or not cell.peer:
            yield text


def _row(name, cell):
    if cell.failure:
        return [name, f"**failed** ({cell.failure})", "", "", ""]
    ratio = ""
    if cell.ratio is not None:
        ratio = f"{cell.ratio:.{2 if cell.ratio < 10 else 0}f}x{'' if cell.rounds else ' †'}"
    return [name, quantity(cell.ours.value, cell.unit), cell.peer, ratio, "; ".join(_targets(cell))]


def _chart(ratios):
    """A row for each group, and a dot for each cell."""

    def draw(axes):
        for row, values in enumerate(ratios.values()):
            colours = [_FASTER if value >= 1 else _SLOWER for value in values]
            axes.scatter(values, [row] * len(values), c=colours, alpha=0.6, linewidths=0)
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        ticks = [tick for tick in _TICKS if min(low, 1) <= tick <= high]
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_yticks(range(len(ratios)), list(ratios))
        axes.invert_yaxis()
        axes.grid(color="0.9")
        axes.set_axisbelow(True)
        axes.axvline(1, color="black", linewidth=0.8)

    size = (8, 1.2 + _ROW_INCHES * len(ratios))
    return render(draw, "Times the fastest peer's speed (log scale)", "", size)


def _anchor(title):
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def write(place, groups):
    saved = {group: found for name, group in groups.items() if (found := results.load(place, name))}
    cells = [cell for each in saved.values() for cell in each.cells.values()]
    ratios = {
        group.TITLE: found
        for group, each in saved.items()
        if (found := [cell.ratio for cell in each.cells.values() if cell.ratio])
    }
    every_ratio = [ratio for found in ratios.values() for ratio in found]
    runs = [each.run for each in saved.values()]
    facts = {
        "saved": saved,
        "unmeasured": [group.TITLE for group in groups.values() if group not in saved],
        "row": _row,
        "anchor": _anchor,
        "ratios": every_ratio,
        "typical": median(every_ratio or [0]),
        "failed_count": sum(bool(cell.failure) for cell in cells),
        "verdicts": [verdict for cell in cells for verdict in cell.verdicts],
        "runs": runs,
        "versions": {name: text for run in runs for name, text in run["versions"].items()},
    }
    (place.results / "README.md").write_text(_ENGINE.get_template("setups.md.jinja").render(facts))
    (place.docs / "performance.svg").write_text(_chart(ratios))
    path = place.docs / "performance.md"
    path.write_text(_ENGINE.get_template("page.md.jinja").render(facts))
    return path.relative_to(ROOT)
