"""Importing quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Modules are never garbage, and walking them takes a fifth of the time to start and exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
