"""Figures and verdicts as text, for the console and the page alike."""


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figure_text(figure, unit):
    parts = []
    if figure.value is not None:
        brief = unit == "s" and figure.value < 1
        parts.append(
            f"{number(figure.value * 1e3)} ms" if brief else f"{number(figure.value)} {unit}"
        )
    if figure.p99_ms is not None:
        parts.append(f"p99 {number(figure.p99_ms)} ms")
    if figure.peak_mib is not None:
        parts.append(f"peak {figure.peak_mib:,.0f} MiB")
    if figure.extra_mib is not None:
        parts.append(f"extra {figure.extra_mib:,.0f} MiB")
    if figure.error is not None:
        parts.append(f"error {figure.error:.0e}" if figure.error else "error 0")
    return ", ".join(filter(None, [*parts, figure.note]))


def verdict_text(verdict, met="met", missed="MISSED"):
    return f"{verdict.target}: {verdict.reached}, {met if verdict.met else missed}"


def console_lines(name, cell, seconds):
    lines = [f"{name}  [{seconds:.0f} s]" + (f"  FAILED: {cell.failure}" if cell.failure else "")]
    lines += [f"    {who:<24} {figure_text(f, cell.unit)}" for who, f in cell.figures.items()]
    lines += [f"    -> {verdict_text(verdict)}" for verdict in cell.verdicts]
    return "\n".join(lines)
