"""The workflow's one durable timer."""

import asyncio
import datetime as dt
from collections.abc import Callable

from temporalio import workflow

_JITTER = dt.timedelta(milliseconds=500)
"""Two reconciles that mean the same deadline differ by the time that their answers took."""


class Timer:
    """Temporal counts each timer that is started, so this one runs on when a sleep is cut short.

    It starts again only for an earlier deadline, or when it has fired before a later one.
    """

    def __init__(self) -> None:
        self._running: asyncio.Task[None] | None = None
        self._fires_at = workflow.now()

    async def sleep_until(
        self, deadline: dt.datetime, woken: Callable[[], bool], summary: str
    ) -> None:
        while not woken() and workflow.now() < deadline:
            if self._has_fired() or deadline < self._fires_at - _JITTER:
                self._start(deadline, summary)
            await workflow.wait_condition(lambda: woken() or self._has_fired())
            if self._fires_at >= deadline:
                return

    def _has_fired(self) -> bool:
        return self._running is None or self._running.done()

    def _start(self, deadline: dt.datetime, summary: str) -> None:
        if self._running:
            self._running.cancel()
        self._fires_at = deadline
        self._running = asyncio.create_task(
            workflow.sleep(deadline - workflow.now(), summary=summary)
        )
