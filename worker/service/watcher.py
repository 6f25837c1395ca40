"""Turns one management cluster's changes into signals, nearest expiry first, as fast as they are
served.
"""

import asyncio
import contextlib
import heapq
import itertools
import time
from collections.abc import Iterable

import structlog
from temporalio import service

from activities.kube.management_cluster import ManagementCluster
from tokenkeeper.owners import OwnerKey
from tokenkeeper.settings import Mode
from worker.service import predicates
from workflows import client, messages

_SENDERS = 8
# Reconciles that we have asked for and not yet seen run. A backlog stays here, where it is ordered,
# and out of Temporal's queues, where it would hold up timers that are due.
_WINDOW = 24
_WINDOW_SECONDS = 3.0  # after which we take it that another replica ran the reconcile
_URGENT = float("-inf")

log = structlog.get_logger()


class Watcher:
    def __init__(self, management: ManagementCluster, queue: str, fleet: client.Fleet) -> None:
        self.management = management
        self._queue, self._fleet = queue, fleet
        self._touched: dict[OwnerKey, bool] = {}
        self._digests: dict[OwnerKey, int | None] = {}
        """Of the owners that may have a workflow: what it was last told."""
        self._due: list[tuple[float, int, OwnerKey]] = []
        self._queued: dict[OwnerKey, float] = {}
        self._sending: set[OwnerKey] = set()
        self._asked: dict[OwnerKey, float] = {}
        self._unlisted: set[OwnerKey] = set()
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
                    async with asyncio.timeout(0.5 if self._due else None):
                        await self._stirred.wait()

    def served(self, key: OwnerKey) -> None:
        if self._asked.pop(key, None) and self._due:
            self._stirred.set()

    def compare(self, running: Iterable[client.Running]) -> None:
        """Wakes workflows whose owner changed unwatched, and replaces those that went missing."""
        listed = {each.key: each for each in running}
        for key, each in listed.items():
            unknown = not self._surveyed and key not in self._digests
            if self._concerns_us(each) and (unknown or self._overdue(each)):
                self._digests[key] = None
                self._touch([key], False)
        self._surveyed = True
        # A listing lags, so a workflow must be missing from two in a row.
        unlisted = self._digests.keys() - listed.keys() - self._queued.keys() - self._sending
        for key in unlisted & self._unlisted:
            del self._digests[key]
            self._touch([key], False)
        self._unlisted = unlisted - self._unlisted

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

    def _overdue(self, running: client.Running) -> bool:
        """It has missed a renewal, perhaps because it was sent to a queue that nobody serves."""
        status = running.status
        if status is None or not status.can_join or status.mode == Mode.OBSERVE:
            return False
        expires, margin = (
            status.renewal_deadline(),
            self.management.settings.intervals.missed_renewal,
        )
        return expires is not None and expires - self.management.api.clock.now() < margin

    def _touch(self, keys: Iterable[OwnerKey], forced: bool) -> None:
        for key in keys:
            self._touched[key] = forced or self._touched.get(key, False)
        self._stirred.set()

    def _review(self) -> None:
        touched, self._touched = self._touched, {}
        for key, forced in touched.items():
            if predicates.pending(self.management, key):
                continue
            if key not in self._digests and not predicates.wanted(self.management, key):
                continue
            if forced:
                self._enqueue(key, _URGENT)
            elif self._digests.get(key) != predicates.digest(self.management, key):
                secret = predicates.token_secret(self.management, key)
                self._enqueue(key, secret.expires.timestamp() if secret and secret.expires else 0)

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
            elif key in self._sending or (rank != _URGENT and len(self._asked) >= _WINDOW):
                return None  # One signal at a time for an owner, so that they arrive in order.
            else:
                heapq.heappop(self._due)
                del self._queued[key]
                self._asked[key] = time.monotonic()
                return key
        return None

    async def _send(self, key: OwnerKey) -> None:
        try:
            await self._signal(key)
            self._failing = False
        except service.RPCError as error:
            if not self._failing:
                log.warning("Temporal did not take a signal; trying again", code=error.status.name)
            self._failing = True
            await asyncio.sleep(min(self.management.settings.retry_delay.total_seconds(), 2))
            self._digests[key] = None
            self._touch([key], False)
        finally:
            self._sending.discard(key)
            self._stirred.set()

    async def _signal(self, key: OwnerKey) -> None:
        report = messages.OwnerCopy(
            id=self.management.id, queue=self._queue, presence=self.management.presence(key)
        )
        self._digests[key] = predicates.digest(self.management, key)
        if predicates.wanted(self.management, key):
            await self._fleet.ensure(key, predicates.cluster_name(self.management, key), report)
        elif not await self._fleet.signal(key, messages.OBSERVED, report):
            self._digests.pop(key, None)
            self._asked.pop(key, None)
