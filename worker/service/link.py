"""The worker's connection to Temporal, and whether Temporal answers on it."""

import asyncio
import time

import structlog
from temporalio import runtime

from tokenkeeper import settings
from worker.environment import temporal
from workflows import client

log = structlog.get_logger()


class Link:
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
        while True:
            try:
                connected = await temporal.connect(
                    target, telemetry, self._settings.request_timeout, identity=identity
                )
            except temporal.UnreachableError as error:
                self._note(str(error))
                await asyncio.sleep(self._interval)
            else:
                self._note(None)
                self.fleet = client.Fleet(connected, self._settings)
                return self.fleet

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
