"""Turns one management cluster's changes into signals, nearest expiry first, as fast as they are
served.
"""

import asyncio
import contextlib
import dataclasses
import heapq
import itertools
import time
from collections.abc import Collection, Iterable, Mapping

import structlog
from temporalio import service

from activities.kube.management_cluster import ManagementCluster
from tokenkeeper.owners import OwnerKey
from tokenkeeper.settings import Mode
from worker.service import link, predicates, throttle
from workflows import client, messages

_SENDERS = 8
# Reconciles that we have asked for and not yet seen run. A backlog stays here, where it is ordered,
# and out of Temporal's queues, where it would hold up timers that are due.
_WINDOW = 24
_WINDOW_SECONDS = 3.0  # after which we take it that another replica ran the reconcile
_STRIKES = 3
_URGENT = float("-inf")
_UNKNOWN: Mapping[str, object] = {}

log = structlog.get_logger()


@dataclasses.dataclass(frozen=True, slots=True)
class _Failure:
    at: float
    retry_at: float
    strikes: int
    """Failures in a row between which Temporal was up."""


class Watcher:
    def __init__(
        self, management: ManagementCluster, queue: str, fleet: client.Fleet, temporal: link.Link
    ) -> None:
        self.management = management
        self.refused: set[OwnerKey] = set()
        """The owners whose signals Temporal refuses, though it is up."""
        self._queue, self._fleet, self._link = queue, fleet, temporal
        self._touched: dict[OwnerKey, bool] = {}
        self._told: dict[OwnerKey, Mapping[str, object]] = {}
        """Of the owners that may have a workflow: what it was last told, by aspect."""
        self._throttle = throttle.Throttle(management.settings.retry_delay)
        self._deferred: dict[OwnerKey, float] = {}
        self._failures: dict[OwnerKey, _Failure] = {}
        self._due: list[tuple[float, int, OwnerKey]] = []
        self._queued: dict[OwnerKey, float] = {}
        self._sending: set[OwnerKey] = set()
        self._asked: dict[OwnerKey, float] = {}
        self._surveyed = False
        self._failing = False
        self._order = itertools.count()
        self._stirred = asyncio.Event()
        management.touch = self._touch
        self._touch(management.keys(), False)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as senders:
            while True:
                self._stirred.clear()
                self._review()
                while key := self._next():
                    self._sending.add(key)
                    senders.create_task(self._send(key))
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.25 if self._due or self._deferred else None):
                        await self._stirred.wait()

    def served(self, key: OwnerKey) -> None:
        if self._asked.pop(key, None) and self._due:
            self._stirred.set()

    def expected(self) -> set[OwnerKey]:
        """The owners that should have a workflow by now."""
        return self._told.keys() - self._queued.keys() - self._sending - self._failures.keys()

    def compare(self, running: Iterable[client.Running], expected: Collection[OwnerKey]) -> None:
        """Wakes workflows whose owner changed unwatched, and replaces those that went missing."""
        found = {each.key: each for each in running}
        for key, each in found.items():
            unknown = not self._surveyed and key not in self._told
            if (unknown and self._concerns_us(each)) or self.overdue(each):
                self._told[key] = _UNKNOWN
                self._touch([key], False)
        self._surveyed = True
        for key in self.expected().intersection(expected) - found.keys():
            del self._told[key]
            self._touch([key], False)
        self._throttle.tidy(time.monotonic())

    def overdue(self, running: client.Running) -> bool:
        """It has missed a renewal, perhaps because it was sent to a queue that nobody serves."""
        status = running.status
        if status is None or not status.can_join or status.mode == Mode.OBSERVE:
            return False
        expires = status.renewal_deadline()
        margin = self.management.settings.intervals.missed_renewal
        late = expires is not None and expires - self.management.api.clock.now() < margin
        return late and self._concerns_us(running)

    def _concerns_us(self, running: client.Running) -> bool:
        """Another worker may serve other namespaces or other Clusters of this management
        cluster.
        """
        key, scope = running.key, self.management.scope
        if key.namespace not in (scope.namespaces or (key.namespace,)):
            return False
        if (
            scope.cluster_selector
            and (key.namespace, running.cluster) not in self.management.clusters.items
        ):
            return False
        served_here = (
            running.status is not None and running.status.management_id == self.management.id
        )
        return served_here or self.management.owner(key) is not None

    def _touch(self, keys: Iterable[OwnerKey], forced: bool) -> None:
        for key in keys:
            self._touched[key] = forced or self._touched.get(key, False)
        self._stirred.set()

    def _review(self) -> None:
        now = time.monotonic()
        for key in [key for key, until in self._deferred.items() if until <= now]:
            del self._deferred[key]
            self._touched.setdefault(key, False)
        # One signal at a time for an owner, so that they arrive in order.
        touched = {key: forced for key, forced in self._touched.items() if key not in self._sending}
        for key, forced in touched.items():
            del self._touched[key]
            if predicates.pending(self.management, key):
                continue
            if key not in self._told and not predicates.wanted(self.management, key):
                continue
            if (free_at := self._free_at(key, forced)) is None:
                continue
            if free_at > now:
                self._deferred[key] = free_at
            elif forced:
                self._enqueue(key, _URGENT)
            else:
                secret = predicates.token_secret(self.management, key)
                self._enqueue(key, secret.expires.timestamp() if secret and secret.expires else 0)

    def _free_at(self, key: OwnerKey, forced: bool) -> float | None:
        """When its workflow may next be signalled. None if there is nothing to tell it."""
        if failure := self._failures.get(key):
            return failure.retry_at
        if forced:
            return 0
        changed = self._changed(key, self._aspects(key))
        return min((self._throttle.free_at((key, aspect)) for aspect in changed), default=None)

    def _aspects(self, key: OwnerKey) -> dict[str, object]:
        """Each is throttled apart, so that Nodes that keep joining delay no pause or rotation."""
        owner = self.management.owner(key)
        return {
            "presence": self.management.presence(key),
            "config": hash(owner and self.management.config_of(owner)),
            "anything": predicates.digest(self.management, key),
        }

    def _changed(self, key: OwnerKey, aspects: Mapping[str, object]) -> list[str]:
        told = self._told.get(key, _UNKNOWN)
        return [name for name, value in aspects.items() if told.get(name) != value]

    def _enqueue(self, key: OwnerKey, rank: float) -> None:
        if rank < self._queued.get(key, float("inf")):
            self._queued[key] = rank
            heapq.heappush(self._due, (rank, next(self._order), key))

    def _next(self) -> OwnerKey | None:
        stale = time.monotonic() - _WINDOW_SECONDS
        self._asked = {key: at for key, at in self._asked.items() if at > stale}
        while self._due and len(self._sending) < _SENDERS:
            rank, _, key = self._due[0]
            if self._queued.get(key) != rank:
                heapq.heappop(self._due)
            elif rank != _URGENT and len(self._asked) >= _WINDOW:
                return None
            else:
                heapq.heappop(self._due)
                del self._queued[key]
                self._asked[key] = time.monotonic()
                return key
        return None

    async def _send(self, key: OwnerKey) -> None:
        try:
            await self._signal(key)
        except service.RPCError as error:
            self._failed(key, error)
        else:
            self._failing = False
            self._failures.pop(key, None)
            self.refused.discard(key)
        finally:
            self._sending.discard(key)
            self._stirred.set()

    def _failed(self, key: OwnerKey, error: service.RPCError) -> None:
        """The owner waits its turn outside the queue, so that nobody else waits for it.

        A database that cannot store a workflow's ID reports an outage, so an owner also counts as
        refused when it keeps failing while Temporal is up.
        """
        earlier, settings = self._failures.get(key), self.management.settings
        strikes = earlier.strikes if earlier and not self._link.problem else 0
        strikes += earlier is not None and earlier.at < self._link.answered_at
        invalid = error.status == service.RPCStatusCode.INVALID_ARGUMENT
        if (invalid or strikes >= _STRIKES) and key not in self.refused:
            self.refused.add(key)
            log.error(
                f"Temporal refuses the workflow of {key.title}, so only the safety net keeps its "
                f"tokens. Its ID has {len(key.workflow_id(settings.fleet))} bytes: if that is "
                "beyond Temporal's limit.maxIDLength or its database's limit, use a shorter name.",
                owner=str(key),
                code=error.status.name,
            )
        elif key not in self.refused and not self._failing:
            self._failing = True
            log.warning("Temporal did not take a signal; trying again", code=error.status.name)
        wait = settings.intervals.resync if key in self.refused else settings.intervals.health_check
        self._failures[key] = _Failure(
            time.time(), time.monotonic() + wait.total_seconds(), strikes
        )
        self._told[key] = _UNKNOWN
        self._asked.pop(key, None)
        self._touch([key], False)

    async def _signal(self, key: OwnerKey) -> None:
        aspects = self._aspects(key)
        report = messages.OwnerCopy(
            id=self.management.id,
            name=self.management.api.name,
            queue=self._queue,
            presence=self.management.presence(key),
        )
        for aspect in self._changed(key, aspects) if self._told.get(key) else ():
            self._throttle.use((key, aspect), time.monotonic())
        self._told[key] = aspects
        if predicates.wanted(self.management, key):
            await self._fleet.ensure(key, predicates.cluster_name(self.management, key), report)
        elif not await self._fleet.signal(key, messages.OBSERVED, report):
            self._told.pop(key, None)
            self._asked.pop(key, None)
