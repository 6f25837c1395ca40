"""An exception's text, and its chain of causes, never reach a workflow's history."""

from typing import Any

import structlog
from temporalio import activity, exceptions, worker

from activities import payloads
from tokenkeeper import reasons

log = structlog.get_logger()


class Guard(worker.Interceptor):
    def intercept_activity(
        self, next: worker.ActivityInboundInterceptor
    ) -> worker.ActivityInboundInterceptor:
        return _Sanitizer(next)


class _Sanitizer(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:
        try:
            return await super().execute_activity(input)
        except payloads.JobFailedError:
            raise
        except Exception as error:
            finding = reasons.finding_of(error, f"The {activity.info().activity_type} activity")
        # Raised outside the handler, so that it has no context either.
        log.error(str(finding), workflow=activity.info().workflow_id, reason=finding.reason)
        raise exceptions.ApplicationError(str(finding), type=finding.reason)
