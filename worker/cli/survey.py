"""Looks at owners with the caller's own credentials, by the worker's rules, and writes nothing."""

import contextlib
import dataclasses
import datetime as dt
from collections.abc import AsyncIterator

from temporalio import service

from activities import jobs, keeper
from activities.kube import management_cluster
from activities.kube.workload import Workload
from tokenkeeper import observation, owner_state, owners, plans, reasons, settings, tokens
from worker.environment import kubeconfigs, logs, temporal
from workflows import client

_TEMPORAL_PATIENCE = dt.timedelta(seconds=3)
_PLACES = 2  # a pool's store and its template


@dataclasses.dataclass(frozen=True)
class Look:
    seen: observation.Observation
    workload: Workload | None
    plan: plans.Plan
    values: dict[str, tokens.Token]
    """Every value that we came upon, in the clouds too."""


@contextlib.asynccontextmanager
async def open_management(
    access: kubeconfigs.Access, namespace: str | None, configured: settings.Settings
) -> AsyncIterator[management_cluster.ManagementCluster]:
    logs.configure(configured, quiet=True)
    scope = management_cluster.Scope(namespaces=(namespace,) if namespace else ())
    management = await management_cluster.ManagementCluster.open(
        await access.connect(configured), scope, configured
    )
    try:
        yield management
    finally:
        await management.close()


def require_owner(
    management: management_cluster.ManagementCluster, key: owners.OwnerKey
) -> observation.Owner:
    owner = management.owner(key)
    if owner is None:
        raise reasons.UsageError(
            f"{key.title} does not exist, or has no KubeadmConfig. Check the name and -n; "
            "a pool's own Machines share the pool's token."
        )
    return owner


async def recall(
    key: owners.OwnerKey, configured: settings.Settings
) -> owner_state.OwnerState | None:
    """The workflow's memory, if Temporal and a worker are there to give it."""
    try:
        connected = await temporal.connect(temporal.find(), timeout=_TEMPORAL_PATIENCE)
        workflow_input = await client.Fleet(connected, configured).workflow_input(
            key, _TEMPORAL_PATIENCE
        )
    except (reasons.UsageError, service.RPCError):
        return None
    return owner_state.OwnerState.model_validate(workflow_input.state) if workflow_input else None


class Surveyor:
    def __init__(
        self, management: management_cluster.ManagementCluster, *, clouds: bool = True
    ) -> None:
        self._keeper = keeper.Keeper(management)
        self.jobs = jobs.Jobs(management, self._keeper)
        self._clouds = clouds

    async def look(
        self, key: owners.OwnerKey, remembered: owner_state.OwnerState | None = None
    ) -> Look:
        """Runs the inspections that the rules ask for, and no other job."""
        hints = plans.Hints(spare_token=tokens.new_id())
        seen, workload, plan = await self._keeper.look(
            key, remembered or owner_state.OwnerState(), hints
        )
        values = dict(seen.values)
        for _ in range(_PLACES if self._clouds else 0):
            if plan.job is None or plan.job.task != plans.Task.INSPECT:
                break
            outcome, found = await self.jobs.run(key, plan.job)
            told = dataclasses.replace(hints, outcome=outcome)
            seen, workload, plan = await self._keeper.look(key, plan.state, told, found)
            values |= seen.values
        return Look(seen, workload, plan, values)
