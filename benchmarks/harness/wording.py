"""Figures and verdicts as text, for the console and the page alike."""


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def quantity(value, unit):
    return f"{number(value * 1e3)} ms" if unit == "s" and value < 1 else f"{number(value)} {unit}"


def figure_text(figure, unit):
    parts = [] if figure.value is None else [quantity(figure.value, unit)]
    if figure.p99_ms is not None:
        parts.append(f"p99 {number(figure.p99_ms)} ms")
    if figure.peak_mib is not None:
        parts.append(f"peak {figure.peak_mib:,.0f} MiB")
    if figure.extra_mib is not None:
        parts.append(f"extra {figure.extra_mib:,.0f} MiB")
    if figure.error is not None:
        parts.append(f"error {figure.error:.0e}" if figure.error else "error 0")
    return ", ".join(filter(None, [*parts, figure.note]))


def _verdict_text(verdict):
    return f"{verdict.target}: {verdict.reached}, {'met' if verdict.met else 'MISSED'}"


def console_lines(name, cell, seconds):
    lines = [f"{name}  [{seconds:.0f} s]" + (f"  FAILED: {cell.failure}" if cell.failure else "")]
    lines += [f"    {who:<24} {figure_text(f, cell.unit)}" for who, f in cell.figures.items()]
    lines += [f"    {cell.ratio:.2f}x {cell.peer}, in {cell.rounds} rounds"] if cell.peer else []
    lines += [f"    -> {_verdict_text(verdict)}" for verdict in cell.verdicts]
    return "\n".join(lines)
