"""Ending uploads and downloads that have gone silent.

One regular sweep serves every connection; a timer for each read would cost more than a
one-row prediction.
"""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any, TypeVar

from service.runtime.errors import StalledError

Result = TypeVar("Result")


class Watchdog:
    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._waiting: dict[Any, float] = {}

    async def guard(self, transfer: Awaitable[Result]) -> Result:
        task = asyncio.current_task()
        self._waiting[task] = monotonic()
        try:
            return await transfer
        except asyncio.CancelledError:
            if task is None or task in self._waiting:
                raise
            task.uncancel()
            raise StalledError(
                "upload_stalled", f"No data came for {self._idle_seconds:g} seconds. Send it again."
            ) from None
        finally:
            self._waiting.pop(task, None)

    def sweep(self) -> None:
        cutoff = monotonic() - self._idle_seconds
        for task in [task for task, since in self._waiting.items() if since < cutoff]:
            del self._waiting[task]
            task.cancel()
