"""What an owner costs Temporal in an hour, counted in histories with time sped up."""

import datetime
import time
from collections.abc import Iterator
from typing import Any

from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent

from lab.bench.figures import Figure
from lab.bench.stage import Stage
from lab.capi import owners
from lab.clouds import aws, azure, capa, capz
from lab.scene import Scene
from lab.support import objects
from tokenkeeper import settings

_SPEED = 15
_BILLED = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
    EventType.EVENT_TYPE_TIMER_STARTED,
    EventType.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES,
}


def actions(on: Stage) -> Iterator[Figure]:
    """Beside a healthy upstream, which rotates each pool six times in the hour."""
    seconds = {
        name: value.total_seconds() / _SPEED
        for name, value in settings.Settings()
        if isinstance(value, datetime.timedelta)
    }
    with (
        Scene(on.lab, ttl=seconds["ttl"]) as scene,
        aws.AwsCloud() as amazon,
        azure.AzureCloud() as microsoft,
    ):
        joined = scene.cluster.add_machine("joined")
        joined.set_node_ref()
        on.workload.delete_token(joined.token())
        limits: dict[str, tuple[owners.Owner, int]] = {
            "joined Machine": (joined, 0),
            "waiting Machine": (scene.cluster.add_machine("waiting"), 15),
            "AWS pool": (
                capa.AwsPool(scene, amazon, "aws", cluster=scene.add_cluster("a")).pool,
                60,
            ),
            "Azure pool": (
                capz.AzurePool(scene, microsoft, "azure", cluster=scene.add_cluster("z")).pool,
                60,
            ),
            "other pool": (scene.cluster.add_pool("other"), 60),
        }
        scaled: dict[str, Any] = {name: f"{value:g}s" for name, value in seconds.items()}
        scene.start_worker(env={**amazon.env, **microsoft.env}, **scaled)
        time.sleep(seconds["ttl"] * 1.5)
        since = objects.now()
        time.sleep(3600 / _SPEED)
        for name, (owner, limit) in limits.items():
            events = _events(scene, owner, since)
            billed = sum(event.event_type in _BILLED for event in events)
            size = sum(event.ByteSize() for event in events) / 1024
            value = f"{billed}, in {len(events)} events of {size:.0f} KiB"
            yield Figure(f"Actions an hour per {name}", value, f"at most {limit}", billed <= limit)


def _events(scene: Scene, owner: owners.Owner, since: datetime.datetime) -> list[HistoryEvent]:
    if scene.temporal.describe(owner.workflow_id) is None:
        return []
    events = scene.temporal.events(owner.workflow_id)
    return [event for event in events if event.event_time.ToDatetime(datetime.UTC) >= since]
