"""Runs the parts of the process side by side, so that a failure in one ends no other."""

import asyncio
import datetime as dt
from collections.abc import Awaitable, Callable
from typing import Self

from activities import guard

_STOP_SECONDS = 15


class Supervisor:
    """A context manager. Leaving it cancels the parts, and gives them a while to end."""

    def __init__(self, retry_delay: dt.timedelta) -> None:
        self._retry_delay = retry_delay
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_STOP_SECONDS)

    def start(
        self, part: str, work: Callable[[], Awaitable[object]], every: dt.timedelta | None = None
    ) -> None:
        """Runs `work` again whenever it ends: after `every`, or sooner if it has failed."""

        async def repeat() -> None:
            while True:
                delay = self._retry_delay
                with guard.contained(part):
                    await work()
                    delay = every or delay
                await asyncio.sleep(delay.total_seconds())

        self._tasks.append(asyncio.create_task(repeat(), name=part))
