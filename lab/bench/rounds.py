"""Makes workflows run reconciles, and counts them."""

import asyncio
from collections.abc import Sequence

from lab import temporal, worker
from lab.bench import stage

_ROUNDS = "temporal_activity_execution_latency_seconds_count"


def wake(running: worker.Worker, namespace: temporal.Namespace, workflows: Sequence[str]) -> None:
    """Wakes each workflow once, and waits for as many reconciles."""
    client, before = namespace.client, _count(running)

    async def signal() -> None:
        await asyncio.gather(*(client.get_workflow_handle(id).signal("wake") for id in workflows))

    temporal.call(signal())
    wait_for(running, before + len(workflows))


def wait_for(running: worker.Worker, count: float) -> None:
    stage.wait_for(lambda: _count(running) >= count, "the reconciles", every=0.2)


def _count(running: worker.Worker) -> float:
    return running.metric(_ROUNDS, activity_type="reconcile_tokens")
