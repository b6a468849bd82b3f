"""Progress bars on standard error, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def bar(label: str) -> Iterator[Callable[[float, float | None], None]]:
    """Gives a function of (done, total). The bar appears at its first call."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    display = Progress(console=Console(stderr=True), transient=True)
    task = display.add_task(label, total=None)

    def update(done: float, total: float | None) -> None:
        display.start()
        display.update(task, completed=done, total=total)

    try:
        yield update
    finally:
        if display.live.is_started:
            display.stop()


@contextmanager
def job_bar(progress: bool | Callable[[float], None]) -> Iterator[Callable[[float], None]]:
    if progress is True:
        with bar("Fitting") as update:
            yield lambda share: update(share, 1.0)
    else:
        yield progress or (lambda share: None)
