"""Claiming a fit's memory from the request's budget."""

from collections.abc import Iterator
from contextlib import contextmanager

from service.runtime.workspace import Workspace
from solvers.linalg.threads import reserve


@contextmanager
def claiming(workspace: Workspace, terms: int, size: int, hint: str = "") -> Iterator[None]:
    """Claims `size` now, and what the solvers' fallbacks ask for until the block ends."""
    purpose = f"A fit of {terms:,} terms"
    workspace.reserve_at_least(size, purpose + hint)
    token = reserve.set(lambda more, way: workspace.reserve_at_least(more, f"{purpose} by {way}"))
    try:
        yield
    finally:
        reserve.reset(token)
