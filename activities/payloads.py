"""What passes between the workflow and its activities, and so stands in histories for good.

The owner's state, its status and jobs are opaque JSON here. The workflow never decodes them, so no
change to their models can stop it. Add fields only, with defaults.
"""

import datetime as dt
from typing import Any, Self

from pydantic import Field, model_validator
from temporalio import exceptions

from tokenkeeper import reasons, records, settings

KEEP = "keep"
JOB = "job"
REMEMBERED_ACTIONS = 8

Opaque = dict[str, Any]


class JobFailedError(exceptions.ApplicationError):
    """Its text is ours, and its one detail is the job's outcome, so it may stand in a history."""


def is_spent(reason: object) -> bool:
    """Release 0.1.0 asks this of a result's status, and must get the same answer in a rollback."""
    return reason in (reasons.Reason.OWNER_DELETED, reasons.Reason.NODE_JOINED)


def job_queue(queue: str) -> str:
    """Jobs have a queue of their own, so that a slow cloud takes no slot from a renewal."""
    return f"{queue}/jobs"


class Timeouts(records.Record):
    """The workflow's timeouts, which follow the worker's settings."""

    failover_after: dt.timedelta = Field(default=dt.timedelta(seconds=30), alias="patience")
    """How long one management cluster may take before the next is asked."""
    keep_timeout: dt.timedelta = dt.timedelta(seconds=30)
    job_timeout: dt.timedelta = dt.timedelta(minutes=20)

    @classmethod
    def of(cls, configured: settings.Settings) -> Self:
        return cls(
            failover_after=max(configured.retry_delay, dt.timedelta(seconds=2)),
            keep_timeout=configured.intervals.reconcile,
            job_timeout=2 * configured.job_timeout,
        )


class KeepRequest(records.Record):
    owner: str
    state: Opaque = Field(default_factory=dict, alias="memory")
    signal: str | None = None
    other_copies: dict[str, str] = Field(default_factory=dict, alias="other_homes")
    outcome: Opaque | None = None
    job_running: bool = False
    spare_token: str | None = None


class KeepResult(records.Record):
    state: Opaque = Field(default_factory=dict, alias="memory")
    status: Opaque = Field(default_factory=dict)
    presence: str = "active"
    workload_unreachable: bool = Field(default=False, alias="blind")
    """This management cluster cannot reach the workload cluster, so another should be asked."""
    job: Opaque | None = None
    job_summary: str = ""
    wake_after: dt.timedelta = dt.timedelta(minutes=1)
    wake_for: str = ""
    did: str = ""
    done: bool = False
    spent: bool = False
    """The owner has joined or is deleted, so its tokens must never come back."""
    timeouts: Timeouts = Field(default=Timeouts(), alias="pace")
    searchable: bool = False
    """Our search attributes are registered."""

    @model_validator(mode="before")
    @classmethod
    def _derive_spent(cls, data: Opaque) -> Opaque:
        """Release 0.1.0 recorded no such field."""
        return {"spent": is_spent(data.get("status", {}).get("reason")), **data}


class JobRequest(records.Record):
    owner: str
    job: Opaque
    state: Opaque = Field(default_factory=dict, alias="memory")
