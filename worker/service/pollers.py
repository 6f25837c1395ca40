"""The SDK's workers, one for each task queue."""

import asyncio
import contextlib
import datetime as dt
import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import structlog
from temporalio import client as temporal
from temporalio import worker
from temporalio.worker import workflow_sandbox

from activities import guard
from tokenkeeper import settings
from workflows import client

GRACE = dt.timedelta(seconds=5)
_SHUTDOWN_SECONDS = 2 * GRACE.total_seconds()
# Replays share one core. A hundred at once, the SDK's default, would all time out together.
_WORKFLOW_TASKS_AT_ONCE = 10

log = structlog.get_logger()


def workflow_runner() -> worker.WorkflowRunner:
    """Passing our modules through spares each cached workflow its own copy of the models."""
    restrictions = workflow_sandbox.SandboxRestrictions.default
    ours = restrictions.with_passthrough_modules("tokenkeeper", "activities", "workflows")
    return workflow_sandbox.SandboxedWorkflowRunner(restrictions=ours)


class Pollers:
    def __init__(
        self, configured: settings.Settings, reconnect: Callable[[], Awaitable[temporal.Client]]
    ) -> None:
        self._settings = configured
        self._reconnect = reconnect
        self._workers: dict[str, worker.Worker] = {}
        self._stopping = False

    async def poll(
        self,
        fleet: client.Fleet,
        queue: str,
        *,
        workflows: Sequence[type] = (),
        activities: Sequence[Callable[..., Any]] = (),
        interceptors: Sequence[worker.Interceptor] = (),
        slots: int | None = None,
    ) -> None:
        """Until `stop`. The SDK gives up on a namespace that is gone or on credentials that are
        rejected, and that must not end the process, which would take the safety net with it.

        Each new attempt has a new connection. A worker that fails to start keeps its queue's place
        on its connection for good, and the SDK refuses to make a second one there.
        """
        connection = fleet.temporal
        while not self._stopping:
            deadline = asyncio.timeout(None)
            self._workers[queue] = worker.Worker(
                connection,
                task_queue=queue,
                workflows=workflows,
                activities=activities,
                workflow_runner=workflow_runner(),
                interceptors=[*interceptors, guard.Guard()],
                max_concurrent_activities=slots,
                max_concurrent_workflow_tasks=_WORKFLOW_TASKS_AT_ONCE,
                max_cached_workflows=self._settings.cached_workflows,
                # How long a reconcile waits for a replica that died with its workflow cached.
                sticky_queue_schedule_to_start_timeout=min(self._settings.retry_delay, GRACE),
                graceful_shutdown_timeout=GRACE,
                on_fatal_error=functools.partial(_limit_shutdown, deadline),
            )
            try:
                async with deadline:
                    await self._workers[queue].run()
            except (RuntimeError, TimeoutError):
                log.warning("Temporal does not let us poll; trying again", task_queue=queue)
            del self._workers[queue]
            if not self._stopping:
                await asyncio.sleep(self._settings.intervals.health_check.total_seconds())
                connection = await self._reconnect()

    async def stop(self) -> None:
        """Reconciles that have begun may finish. If Temporal is gone, we do not wait for it."""
        self._stopping = True
        running = [each for each in self._workers.values() if each.is_running]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                await asyncio.gather(*(each.shutdown() for each in running))


async def _limit_shutdown(deadline: asyncio.Timeout, _error: BaseException) -> None:
    """A worker that the SDK has given up on shuts itself down, and that often never returns."""
    deadline.reschedule(asyncio.get_running_loop().time() + _SHUTDOWN_SECONDS)
