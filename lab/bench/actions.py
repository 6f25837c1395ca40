"""What an owner costs Temporal in an hour, counted in histories with time sped up."""

import datetime
import statistics
import time
from collections.abc import Iterator
from typing import Any

from temporalio import worker
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.contrib.pydantic import pydantic_data_converter

from lab import objects, owners, temporal
from lab.bench.figures import Figure
from lab.bench.stage import Stage
from lab.clouds import aws, azure, capa, capz
from lab.scene import Scene
from tokenkeeper import settings
from worker import service
from workflows import keeper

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
        yield _replay(scene, limits["AWS pool"][0])


def _events(scene: Scene, owner: owners.Owner, since: datetime.datetime) -> list[HistoryEvent]:
    if scene.temporal.describe(owner.workflow_id) is None:
        return []
    events = scene.temporal.history(owner.workflow_id).events
    return [event for event in events if event.event_time.ToDatetime(datetime.UTC) >= since]


def _replay(scene: Scene, owner: owners.Owner) -> Figure:
    """What a round costs on top when its workflow is not in the cache."""
    history = scene.temporal.history(owner.workflow_id)
    replayer = worker.Replayer(
        workflows=[keeper.TokenKeeper],
        data_converter=pydantic_data_converter,
        workflow_runner=service.workflow_runner(),
    )
    seconds = []
    for _ in range(5):
        started = time.monotonic()
        temporal.call(replayer.replay_workflow(history))
        seconds.append(time.monotonic() - started)
    value = f"{statistics.median(seconds):.2f} s for {len(history.events)} events"
    return Figure("Replay of a pool's history", value)
