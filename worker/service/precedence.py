"""Replicas in different modes share one task queue, as in a stuck rollout or a trial beside an
installation. The one that may write more gets the work, since the other would leave it undone.
"""

import asyncio
import contextlib
import datetime as dt
from typing import Any

import structlog
from temporalio import activity, exceptions, service, worker

from activities import payloads
from tokenkeeper import plans, settings
from tokenkeeper.settings import Mode
from worker.service import replicas
from workflows import client

_RANKS = (Mode.OFF, Mode.OBSERVE, Mode.KEEP, Mode.FULL)
# Temporal gives a task to the poller that has waited longest, and a replica has five.
_HAND_BACKS = 10
_SOON = dt.timedelta(milliseconds=50)

log = structlog.get_logger()


class Precedence(worker.Interceptor):
    """Hands an activity back to Temporal while a replica in a higher mode polls for it."""

    def __init__(self, fleet: client.Fleet, queue: str, configured: settings.Settings) -> None:
        self._fleet, self._queue, self._settings = fleet, queue, configured
        self._polled_at: dt.datetime | None = None
        """When such a replica last polled, by Temporal's clock."""
        self._given_up_on: dt.datetime | None = None

    async def follow(self) -> None:
        while self._settings.mode is not Mode.FULL:
            with contextlib.suppress(service.RPCError):
                self._note(await self._fleet.pollers(self._queue))
            await asyncio.sleep(self._settings.intervals.health_check.total_seconds())

    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _Inbound(next, self)

    def hands_back(self, info: activity.Info) -> bool:
        """Temporal lists a poller for minutes after its end, so one that takes nothing is gone."""
        if self._polled_at in (None, self._given_up_on):
            return False
        if info.attempt > _HAND_BACKS:
            self._given_up_on = self._polled_at
            return False
        last = info.retry_policy.maximum_attempts if info.retry_policy else 0
        return info.attempt != last

    def forbids(self, request: payloads.JobRequest) -> bool:
        """A replica in a higher mode asked for this job."""
        mode = request.state.get("annotated_mode") or self._settings.mode
        return mode in (Mode.OBSERVE, Mode.KEEP) and request.job.get("task") != plans.Task.INSPECT

    def _note(self, pollers: dict[str, dt.datetime]) -> None:
        ours, newest = _RANKS.index(self._settings.mode), max(pollers.values(), default=None)
        higher = {
            name: at
            for name, at in pollers.items()
            if _RANKS.index(replicas.mode_of(name)) > ours
            and newest
            and newest - at < replicas.GONE_AFTER
        }
        if higher and self._polled_at is None:
            log.info("Leaving the work to a replica in a higher mode", replicas=sorted(higher))
        self._polled_at = max(higher.values(), default=None)


class _Inbound(worker.ActivityInboundInterceptor):
    def __init__(self, next: worker.ActivityInboundInterceptor, precedence: Precedence) -> None:
        super().__init__(next)
        self._precedence = precedence

    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        if self._precedence.hands_back(activity.info()):
            raise exceptions.ApplicationError(
                "Left to a replica in a higher mode.",
                type="HandedBack",
                next_retry_delay=_SOON,
                category=exceptions.ApplicationErrorCategory.BENIGN,
            )
        (request,) = input.args
        if isinstance(request, payloads.JobRequest) and self._precedence.forbids(request):
            return {"job": request.job}  # As if overtaken, so the rules ask for it again.
        return await super().execute_activity(input)
