"""What an owner's workflow has cost Temporal since some time."""

import dataclasses
import datetime
from typing import Self

from temporalio.api.enums.v1 import EventType

from lab import temporal

_BILLED = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
    EventType.EVENT_TYPE_TIMER_STARTED,
    EventType.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES,
}


@dataclasses.dataclass(frozen=True)
class Cost:
    actions: int
    reconciles: int
    kibibytes: float
    largest_event: int
    """In bytes."""

    @classmethod
    def of(cls, namespace: temporal.Namespace, workflow: str, since: datetime.datetime) -> Self:
        every = namespace.events(workflow) if namespace.describe(workflow) else []
        events = [event for event in every if event.event_time.ToDatetime(datetime.UTC) >= since]
        activities = [e.activity_task_scheduled_event_attributes.activity_type for e in events]
        return cls(
            actions=sum(event.event_type in _BILLED for event in events),
            reconciles=sum(activity.name == "keep" for activity in activities),
            kibibytes=sum(event.ByteSize() for event in events) / 1024,
            largest_event=max((event.ByteSize() for event in events), default=0),
        )
