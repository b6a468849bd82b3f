"""The performance page and its chart, from the saved results."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined

from benchmarks.harness import results
from benchmarks.harness.cells import OURS
from benchmarks.harness.environments import ROOT
from benchmarks.harness.wording import figure_text, verdict_text
from service.features.pages.charts import labelled_bars, render

_TEMPLATE = Path(__file__).with_name("page.md.jinja")
_MISSES = ROOT / "benchmarks" / "misses.md"
_BAR_INCHES = 0.23


def _row(name, cell):
    if cell.failure:
        return [name, f"**failed** ({cell.failure})", "", ""]
    texts = {who: figure_text(figure, cell.unit) for who, figure in cell.figures.items()}
    others = [f"{who}: {text}" for who, text in texts.items() if who != OURS]
    verdicts = [verdict_text(verdict, missed="**missed**") for verdict in cell.verdicts]
    return [name, texts[OURS], "<br>".join(others), "<br>".join(verdicts)]


def _chart(cells):
    """Every cell that has a peer, against the fastest one."""
    ratios = {
        name: min(against_peers)
        for name, cell in cells.items()
        if (against_peers := [each.peer_ratio for each in cell.verdicts if each.peer_ratio])
    }

    def draw(axes):
        labels = [f"{ratio:.1f}x" for ratio in ratios.values()]
        labelled_bars(axes, list(ratios), list(ratios.values()), labels)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.margins(y=0.005)

    size = (10, 1.2 + _BAR_INCHES * len(ratios))
    return render(draw, "Times the fastest peer's speed (log scale)", "", size)


def write(place, groups):
    saved = {group: found for name, group in groups.items() if (found := results.load(place, name))}
    cells = {name: cell for each in saved.values() for name, cell in each.cells.items()}
    verdicts = [verdict for cell in cells.values() for verdict in cell.verdicts]
    runs = [each.run for each in saved.values()]
    engine = Environment(undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    text = engine.from_string(_TEMPLATE.read_text()).render(
        saved=saved,
        row=_row,
        cell_count=len(cells),
        failed_count=sum(bool(cell.failure) for cell in cells.values()),
        target_count=len(verdicts),
        met_count=sum(verdict.met for verdict in verdicts),
        runs=runs,
        versions={name: text for run in runs for name, text in run["versions"].items()},
        misses=_MISSES.read_text().strip() if _MISSES.exists() else "",
    )
    (place.docs / "performance.svg").write_text(_chart(cells))
    (path := place.docs / "performance.md").write_text(text)
    return path.relative_to(ROOT)
