"""Events on an owner, when it enters or leaves a state that someone might be looking for."""

import asyncio

import structlog

from activities import audit_log
from activities.kube import api as apis
from activities.kube.management_cluster import ManagementCluster
from tokenkeeper import durations, observation, owner_state, owners, plans, reasons, status
from tokenkeeper.reasons import State
from tokenkeeper.settings import Mode

_WARNINGS = (State.BLOCKED, State.UNKNOWN)
_NOTABLE = (*_WARNINGS, State.PAUSED, State.MOVING)
_MAX_MESSAGE = 1024

log = structlog.get_logger()


class Recorder:
    def __init__(self, management: ManagementCluster) -> None:
        self._management = management
        self._posting: set[asyncio.Task[None]] = set()

    def announce(
        self, seen: observation.Observation, before: owner_state.OwnerState, plan: plans.Plan
    ) -> None:
        """Logs what a reconcile has found that is new, and posts an Event for it."""
        now = plan.status
        if plan.mode is Mode.OBSERVE and now.pending:
            log.info("Would write", owner=str(seen.key), pending=list(now.pending))
        if (now.state, now.reason) == (before.state, before.reason):
            return
        _log_transition(seen.key, now, done=plan.done)
        if seen.owner and plan.mode is Mode.FULL and not plan.done:
            self._transition(seen.owner, before.state, now)

    def _transition(self, owner: observation.Owner, before: str | None, now: status.Status) -> None:
        """Returns at once: a slow management cluster must not hold up a reconcile."""
        if before in _NOTABLE or now.state in _NOTABLE:
            self._posting.add(task := asyncio.create_task(self._post(owner, now)))
            task.add_done_callback(self._posting.discard)

    async def _post(self, owner: observation.Owner, now: status.Status) -> None:
        key, time = owner.key, durations.moment(self._management.api.clock.now())
        event = {
            "metadata": {"generateName": f"{key.name[:200].rstrip('-.')}-"},
            "involvedObject": {
                "apiVersion": self._management.resources[key.kind].api_version,
                "kind": key.kind,
                "namespace": key.namespace,
                "name": key.name,
                "uid": owner.uid,
            },
            "type": "Warning" if now.state in _WARNINGS else "Normal",
            "reason": now.reason,
            "message": f"{now.message} {now.remedy}".strip()[:_MAX_MESSAGE],
            "source": {"component": apis.FIELD_MANAGER},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        }
        try:
            await self._management.api.create(apis.path("/api/v1", key.namespace, "events"), event)
        except reasons.KnownError as problem:
            log.warning(f"An Event was not recorded. {problem}", owner=str(key))
        else:
            audit_log.record("Event", owner=key, target=self._management.api.name, why=now.reason)


def _log_transition(key: owners.OwnerKey, now: status.Status, *, done: bool) -> None:
    routine = done or now.reason == reasons.Reason.OWNER_DELETED
    worrying = now.state in _WARNINGS and not routine
    (log.warning if worrying else log.info)(
        f"{now.message} {now.remedy}".strip(), owner=str(key), state=now.state, reason=now.reason
    )
