"""Looks at owners with the caller's own credentials, by the worker's rules, and writes nothing."""

import contextlib
import dataclasses
import datetime as dt
from collections.abc import AsyncIterator

from temporalio import service

from activities import jobs, keeper
from activities.kube import home as homes
from activities.kube.workload import Workload
from tokenkeeper import memory, observation, owners, plans, reasons, settings, tokens
from worker import kubeconfigs, logs, temporal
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
async def open_home(
    access: kubeconfigs.Access, namespace: str | None, configured: settings.Settings
) -> AsyncIterator[homes.Home]:
    logs.configure(configured, quiet=True)
    scope = homes.Scope(namespaces=(namespace,) if namespace else ())
    home = await homes.Home.open(await access.connect(configured), scope, configured)
    try:
        yield home
    finally:
        await home.close()


def require_owner(home: homes.Home, key: owners.OwnerKey) -> observation.Owner:
    owner = home.owner(key)
    if owner is None:
        raise reasons.UsageError(
            f"{key.title} does not exist, or has no KubeadmConfig. Check the name and -n; "
            "a pool's own Machines share the pool's token."
        )
    return owner


async def recall(key: owners.OwnerKey, configured: settings.Settings) -> memory.Memory | None:
    """The workflow's memory, if Temporal and a worker are there to give it."""
    try:
        connected = await temporal.connect(temporal.find(), timeout=_TEMPORAL_PATIENCE)
        carried = await client.Fleet(connected, configured).carried(key, _TEMPORAL_PATIENCE)
    except (reasons.UsageError, service.RPCError):
        return None
    return memory.Memory.model_validate(carried.memory) if carried else None


class Surveyor:
    def __init__(self, home: homes.Home, *, clouds: bool = True) -> None:
        self._keeper = keeper.Keeper(home)
        self.jobs = jobs.Jobs(home, self._keeper)
        self._clouds = clouds

    async def look(self, key: owners.OwnerKey, remembered: memory.Memory | None = None) -> Look:
        """Runs the inspections that the rules ask for, and no other job."""
        hints = plans.Hints(spare_token=tokens.new_id())
        seen, workload, plan = await self._keeper.look(key, remembered or memory.Memory(), hints)
        values = dict(seen.values)
        for _ in range(_PLACES if self._clouds else 0):
            if plan.job is None or plan.job.task != plans.Task.INSPECT:
                break
            outcome, found = await self.jobs.run(key, plan.job)
            told = dataclasses.replace(hints, outcome=outcome)
            seen, workload, plan = await self._keeper.look(key, plan.memory, told, found)
            values |= seen.values
        return Look(seen, workload, plan, values)
