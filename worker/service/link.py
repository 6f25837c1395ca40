"""The worker's connection to Temporal, and whether Temporal answers on it."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable

import structlog
from temporalio import runtime
from temporalio.client import Client

from tokenkeeper import settings
from worker.environment import temporal
from workflows import client

log = structlog.get_logger()


class Link:
    _dial: Callable[[], Awaitable[Client]]

    def __init__(self, configured: settings.Settings) -> None:
        self.fleet: client.Fleet | None = None
        """None until the first connection."""
        self.problem: str | None = None
        """Why the last attempt to reach Temporal failed, and what to check."""
        self.answered_at = 0.0
        self._settings = configured
        self._interval = configured.intervals.health_check.total_seconds()

    async def connect(
        self, target: temporal.Target, telemetry: runtime.Runtime, identity: str
    ) -> client.Fleet:
        """Waits for as long as it takes. Only a malformed setting is an error."""
        self._dial = functools.partial(
            temporal.connect, target, telemetry, self._settings.request_timeout, identity=identity
        )
        self.fleet = client.Fleet(await self.new_connection(), self._settings)
        return self.fleet

    async def new_connection(self) -> Client:
        """To where `connect` was told, once Temporal answers there for our namespace."""
        while True:
            try:
                connected = await self._dial()
            except temporal.UnreachableError as error:
                if self.fleet is None:  # Afterwards, `monitor` says what is wrong.
                    self._note(str(error))
                await asyncio.sleep(self._interval)
            else:
                self._note(None)
                return connected

    async def monitor(self, target: temporal.Target, fleet: client.Fleet) -> None:
        """The SDK reconnects by itself, and does not say when it has to."""
        while True:
            await asyncio.sleep(self._interval)
            try:
                await temporal.probe(target, fleet.temporal, self._settings.request_timeout)
            except temporal.UnreachableError as error:
                self._note(str(error))
            else:
                self._note(None)

    def _note(self, problem: str | None) -> None:
        if problem is None:
            self.answered_at = time.time()
        if problem and problem != self.problem:
            log.warning(f"{problem} Meanwhile the safety net keeps needed tokens valid.")
        elif self.problem and not problem:
            log.info("Temporal answers again")
        self.problem = problem
