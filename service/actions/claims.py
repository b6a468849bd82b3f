"""Claiming a fit's memory from the request's budget."""

from collections.abc import Iterator
from contextlib import contextmanager

from service.runtime.scratch import Scratch
from solvers.lanes import reserve


class Claims:
    """Work of one kind reuses its memory, so each kind claims only the most that it has needed."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._most: dict[str, int] = {}

    @contextmanager
    def fitting(self, terms: int, size: int) -> Iterator[None]:
        """Claims `size` now, and what the solvers' fallbacks ask for until the block ends."""

        def claim(needed: int, kind: str) -> None:
            held = self._most.get(kind, 0)
            self._scratch.reserve(needed - held, f"A fit of {terms:,} terms")
            self._most[kind] = max(held, needed)

        claim(size, "fit")
        token = reserve.set(claim)
        try:
            yield
        finally:
            reserve.reset(token)
