"""Events on an owner, when it enters or leaves a state that someone might be looking for."""

import asyncio

import structlog

from activities import trail
from activities.kube import api as apis
from activities.kube.home import Home
from tokenkeeper import durations, observation, reasons, status
from tokenkeeper.reasons import State

_WARNINGS = (State.BLOCKED, State.UNKNOWN)
_NOTABLE = (*_WARNINGS, State.PAUSED, State.MOVING)
_MAX_MESSAGE = 1024

log = structlog.get_logger()


class Recorder:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._posting: set[asyncio.Task[None]] = set()

    def transition(self, owner: observation.Owner, before: str | None, now: status.Status) -> None:
        """Returns at once: a slow home must not hold up a round."""
        if before in _NOTABLE or now.state in _NOTABLE:
            self._posting.add(task := asyncio.create_task(self._post(owner, now)))
            task.add_done_callback(self._posting.discard)

    async def _post(self, owner: observation.Owner, now: status.Status) -> None:
        key, time = owner.key, durations.moment(self._home.api.clock.now())
        event = {
            "metadata": {"generateName": f"{key.name[:200].rstrip('-.')}-"},
            "involvedObject": {
                "apiVersion": self._home.resources[key.kind].api_version,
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
            await self._home.api.create(apis.path("/api/v1", key.namespace, "events"), event)
        except reasons.Trouble as trouble:
            log.warning(f"An Event was not recorded. {trouble}", owner=str(key))
        else:
            trail.record("Event", owner=key, target=self._home.api.name, why=now.reason)
