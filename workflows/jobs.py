"""Runs the `job` activity in the background, so that rounds go on while a cloud is slow."""

import asyncio

from temporalio import common, exceptions, workflow

from activities import payloads
from tokenkeeper import reasons
from workflows import story
from workflows.messages import Carried

_ATTEMPTS = 3
_UNFINISHED = {
    "reason": reasons.Reason.INTERNAL_ERROR.value,
    "message": "No worker finished the job.",
    "remedy": "It is tried again. If it lasts, check that the worker is not being restarted.",
}


class Job:
    """Starts at once, in the home that has this `queue`. A failure is an outcome too."""

    def __init__(self, queue: str, carried: Carried, job: payloads.Opaque, summary: str) -> None:
        self.queue = queue
        request = payloads.JobRequest(owner=carried.owner, job=job, memory=carried.memory)
        self._task = asyncio.create_task(self._run(request, carried.pace, summary))

    def done(self) -> bool:
        return self._task.done()

    def outcome(self) -> payloads.Opaque:
        return self._task.result()

    def cancel(self) -> None:
        self._task.cancel()

    async def _run(
        self, request: payloads.JobRequest, pace: payloads.Pace, summary: str
    ) -> payloads.Opaque:
        try:
            outcome: payloads.Opaque = await workflow.execute_activity(
                payloads.JOB,
                request,
                task_queue=payloads.job_queue(self.queue),
                start_to_close_timeout=pace.job_timeout,
                schedule_to_close_timeout=_ATTEMPTS * pace.job_timeout,
                heartbeat_timeout=3 * pace.patience,
                retry_policy=common.RetryPolicy(maximum_attempts=_ATTEMPTS),
                summary=story.summary(summary),
            )
        except exceptions.ActivityError:
            return {"job": request.job, "trouble": _UNFINISHED}
        return outcome
