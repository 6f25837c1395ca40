"""What passes between the workflow and its activities, and so stands in histories for good.

Memory, status and jobs are opaque JSON here. The workflow never decodes them, so no change to
their models can stop it. Add fields only, with defaults.
"""

import datetime as dt
from typing import Any, Self

from pydantic import Field

from tokenkeeper import records, settings

KEEP = "keep"
JOB = "job"

Opaque = dict[str, Any]


def job_queue(queue: str) -> str:
    """Jobs have a queue of their own, so that a slow cloud takes no slot from a renewal."""
    return f"{queue}/jobs"


class Pace(records.Record):
    """The workflow's timeouts, which follow the worker's settings."""

    patience: dt.timedelta = dt.timedelta(seconds=30)
    """How long one home may take before the next is asked."""
    keep_timeout: dt.timedelta = dt.timedelta(seconds=30)
    job_timeout: dt.timedelta = dt.timedelta(minutes=20)

    @classmethod
    def of(cls, configured: settings.Settings) -> Self:
        return cls(
            patience=max(configured.retry_delay, dt.timedelta(seconds=2)),
            keep_timeout=min(max(configured.ttl / 3, dt.timedelta(seconds=4)), cls().keep_timeout),
            job_timeout=2 * configured.job_timeout,
        )


class KeepRequest(records.Record):
    owner: str
    memory: Opaque = Field(default_factory=dict)
    signal: str | None = None
    other_homes: dict[str, str] = Field(default_factory=dict)
    outcome: Opaque | None = None
    job_running: bool = False
    spare_token: str | None = None


class KeepResult(records.Record):
    memory: Opaque = Field(default_factory=dict)
    status: Opaque = Field(default_factory=dict)
    presence: str = "active"
    blind: bool = False
    """This home cannot reach the workload cluster, so another should be asked."""
    job: Opaque | None = None
    job_summary: str = ""
    wake_after: dt.timedelta = dt.timedelta(minutes=1)
    wake_for: str = ""
    did: str = ""
    done: bool = False
    pace: Pace = Pace()
    searchable: bool = False
    """Our search attributes are registered."""


class JobRequest(records.Record):
    owner: str
    job: Opaque
    memory: Opaque = Field(default_factory=dict)
