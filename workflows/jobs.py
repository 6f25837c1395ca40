"""Runs the `job` activity in the background, so that reconciles go on while a cloud is slow."""

import asyncio

from temporalio import common, exceptions, workflow

from activities import payloads
from tokenkeeper import reasons
from workflows import ui
from workflows.messages import WorkflowInput

_ATTEMPTS = 3
_UNFINISHED = {
    "reason": reasons.Reason.INTERNAL_ERROR.value,
    "message": "No worker finished the job.",
    "remedy": "It is tried again. If it lasts, check that the worker is not being restarted.",
}


class RunningJob:
    """Starts at once, in the management cluster that has this `queue`. A failure is an
    outcome too.
    """

    def __init__(
        self, queue: str, workflow_input: WorkflowInput, job: payloads.Opaque, summary: str
    ) -> None:
        self.queue = queue
        request = payloads.JobRequest(
            owner=workflow_input.owner, job=job, state=workflow_input.state
        )
        self._task = asyncio.create_task(self._run(request, workflow_input.timeouts, summary))

    def done(self) -> bool:
        return self._task.done()

    def outcome(self) -> payloads.Opaque:
        return self._task.result()

    def cancel(self) -> None:
        self._task.cancel()

    async def _run(
        self, request: payloads.JobRequest, timeouts: payloads.Timeouts, summary: str
    ) -> payloads.Opaque:
        try:
            outcome: payloads.Opaque = await workflow.execute_activity(
                payloads.JOB,
                request,
                task_queue=payloads.job_queue(self.queue),
                start_to_close_timeout=timeouts.job_timeout,
                schedule_to_close_timeout=_ATTEMPTS * timeouts.job_timeout,
                heartbeat_timeout=3 * timeouts.failover_after,
                retry_policy=common.RetryPolicy(maximum_attempts=_ATTEMPTS),
                summary=ui.summary(summary),
            )
        except exceptions.ActivityError as error:
            match error.cause:
                case exceptions.ApplicationError(details=[dict() as reported]):
                    return reported
            return {"job": request.job, "trouble": _UNFINISHED}
        return outcome
