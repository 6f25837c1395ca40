"""Keeps needed tokens valid when their workflows do not, whatever the reason.

It steps in for an owner whose token is overdue, and at once for those that Temporal is known not to
serve. It decides by the workflow's own rules, and carries out only the writes that keep a token
alive: it never ends, rotates or publishes. Every write is conditional on the Secret that was
observed, so any number of replicas and workflows may try the same one.
"""

import asyncio
import dataclasses
import datetime as dt
import enum
import time
from collections.abc import Collection, Container

import prometheus_client
import structlog

from activities import jobs, keeper, payloads, seals
from activities.kube.management_cluster import ManagementCluster
from tokenkeeper import plans, reasons, tokens
from tokenkeeper.observation import Presence
from tokenkeeper.owner_state import OwnerState
from tokenkeeper.owners import OwnerKey
from tokenkeeper.status import Status
from worker.service import link, overdue, predicates
from workflows import client, failover, messages

_LOOKS_AT_ONCE = 50
_INSPECTIONS_AT_ONCE = 20
_OWNERS_PER_TURN = 200
_ROUTINE = "the safety net stands in"

log = structlog.get_logger()


class Cause(enum.StrEnum):
    TEMPORAL_UNREACHABLE = "TemporalUnreachable"
    WORKFLOW_REFUSED = "WorkflowRefused"
    WORKFLOW_LATE = "WorkflowLate"


_writes = prometheus_client.Counter(
    "tokenkeeper_safety_net_writes", "Writes that the safety net made for a workflow.", ["cause"]
)
_last_write = prometheus_client.Gauge(
    "tokenkeeper_safety_net_last_write_timestamp_seconds",
    "When the safety net last wrote.",
    ["cause"],
)
_owners = prometheus_client.Gauge(
    "tokenkeeper_safety_net_owners", "Owners for which the safety net stands in.", ["home", "cause"]
)
for _cause in Cause:
    _writes.labels(_cause)
    _last_write.labels(_cause)


@dataclasses.dataclass(slots=True)
class _Tracked:
    """What this replica knows of one owner, from its workflow or from a look of our own."""

    status: Status | None = None
    state: payloads.Opaque | None = None
    """None unless it is as new as the status."""
    other_copies: dict[str, str] = dataclasses.field(default_factory=dict)
    late: bool = False
    """We had to write, and the workflow has not been heard from since."""
    overdue_since: float | None = None
    looked_at: object = None
    """What our last look saw. The next is due when that changes, or at `look_again`."""
    look_again: float = 0.0
    inspected: float = -float("inf")
    outcome: plans.Outcome | None = None
    found: tokens.Token | None = None


class SafetyNet:
    def __init__(self, management: ManagementCluster, temporal: link.Link) -> None:
        self.refused: Container[OwnerKey] = ()
        """The owners for which Temporal takes no signal."""
        self._management, self._settings, self._link = management, management.settings, temporal
        self._keeper = keeper.Keeper(management)
        self._jobs = jobs.Jobs(management, self._keeper)
        self._tracked: dict[OwnerKey, _Tracked] = {}
        self._looking: set[OwnerKey] = set()
        self._inspecting: set[OwnerKey] = set()
        self._looks = asyncio.Semaphore(_LOOKS_AT_ONCE)
        self._inspections = asyncio.Semaphore(_INSPECTIONS_AT_ONCE)
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            while True:
                await self._sweep()
                await asyncio.sleep(self._settings.intervals.safety_net_sweep.total_seconds())

    def statuses(self) -> dict[OwnerKey, Status]:
        """The newest that this replica knows, which is right when a memo is out of date."""
        return {key: each.status for key, each in self._tracked.items() if each.status}

    def reconciled(
        self, key: OwnerKey, request: payloads.KeepRequest, result: payloads.KeepResult
    ) -> None:
        """The workflow has run a reconcile on this replica. One that failed shows nothing."""
        status = Status.model_validate(result.status)
        if result.done:
            self._tracked[key] = _Tracked()
        elif status.reason != reasons.Reason.INTERNAL_ERROR:
            tracked = self._tracked[key] = _Tracked(status, result.state, request.other_copies)
            late = overdue.of(self._management, key, status)
            if not late.about_to_expire and not status.pending:  # It leaves those dead on purpose.
                rest = result.wake_after + self._settings.intervals.missed_restore
                tracked.looked_at = (None, late, None)
                tracked.look_again = time.monotonic() + rest.total_seconds()

    def compare(self, running: Collection[client.Running]) -> None:
        """Learns of the reconciles that other replicas ran, and of the workflows that ended."""
        for each in running:
            ours = each.status and each.status.management_id == self._management.id
            if each.status and (ours or each.key in self._tracked):
                known = self._tracked.setdefault(each.key, _Tracked()).status
                if known is None or known.checked_at < each.status.checked_at:
                    self._tracked[each.key] = _Tracked(each.status)
        for key in self._tracked.keys() - {each.key for each in running}:
            if not predicates.wanted(self._management, key) and not self._cause(key):
                del self._tracked[key]

    def _cause(self, key: OwnerKey) -> Cause | None:
        """Why we stand in for the workflow, without waiting for a token to be overdue."""
        if self._link.problem:
            return Cause.TEMPORAL_UNREACHABLE
        if key in self.refused:
            return Cause.WORKFLOW_REFUSED
        return Cause.WORKFLOW_LATE if self._tracked[key].late else None

    async def _sweep(self) -> None:
        counts = dict.fromkeys(Cause, 0)
        for number, key in enumerate({*self._management.keys(), *self._tracked}, 1):
            if number % _OWNERS_PER_TURN == 0:
                await asyncio.sleep(0)  # A large fleet's sweep must not hold up a repair.
            if not self._concerns_us(key):
                if self._link.problem:  # No census will tell us that its status is out of date.
                    self._tracked.pop(key, None)
                continue
            tracked = self._tracked.setdefault(key, _Tracked())
            if cause := self._cause(key):
                counts[cause] += 1
            if key not in self._looking and not predicates.pending(self._management, key):
                self._consider(key, tracked, cause)
        for cause, count in counts.items():
            _owners.labels(self._management.id, cause).set(count)

    def _concerns_us(self, key: OwnerKey) -> bool:
        """An owner that is gone may be on the move, and one that has joined has a status to end."""
        tracked = self._tracked.get(key)
        return bool(tracked and tracked.state) or predicates.wanted(self._management, key)

    def _consider(self, key: OwnerKey, tracked: _Tracked, cause: Cause | None) -> None:
        now = time.monotonic()
        late = overdue.of(self._management, key, tracked.status)
        tracked.overdue_since = (tracked.overdue_since or now) if late else None
        if cause is None:
            waited = dt.timedelta(seconds=now - (tracked.overdue_since or now))
            if not late.about_to_expire and waited < self._settings.intervals.missed_restore:
                return
        sight = (cause, late, cause and predicates.digest(self._management, key))
        if sight == tracked.looked_at and now < tracked.look_again and not tracked.outcome:
            return
        tracked.looked_at = sight
        self._looking.add(key)
        self._tasks.create_task(self._step_in(key, tracked, cause, late.ids))

    async def _step_in(
        self, key: OwnerKey, tracked: _Tracked, cause: Cause | None, late: Container[str]
    ) -> None:
        tracked.look_again = time.monotonic() + self._settings.retry_delay.total_seconds()
        try:
            async with self._looks:
                if cause is None:
                    await self._ask_workflow(key, tracked)
                state = await seals.Seals(self._management, key).state(tracked.state or {})
                if self._tracked.get(key) is tracked and not self._left_over(key, tracked, state):
                    await self._look(key, tracked, state, cause, late)
        except Exception as error:
            finding = reasons.finding_of(error, f"The safety net's look at {key.title}")
            log.error(str(finding), owner=str(key), reason=finding.reason)
        finally:
            self._looking.discard(key)

    async def _ask_workflow(self, key: OwnerKey, tracked: _Tracked) -> None:
        """It may let the token lapse on purpose, for a reason that only its state shows."""
        fleet, timeout = self._link.fleet, self._settings.intervals.safety_net_sweep
        if answer := fleet and await fleet.workflow_input(key, timeout):
            here = messages.OwnerCopy(id=self._management.id, queue="")
            tracked.state = answer.state
            tracked.other_copies = failover.Copies(answer.copies).others(here)

    def _left_over(self, key: OwnerKey, tracked: _Tracked, state: OwnerState) -> bool:
        """A paused copy names tokens that the management cluster in charge may have ended.

        While Temporal answers, that one's own safety net will do. Otherwise it may be dead, and we
        act if we know the workflow's state.
        """
        if self._management.presence(key) is Presence.ACTIVE:
            return False
        status = tracked.status
        elsewhere = status is not None and status.management_id != self._management.id
        outranked = Presence.ACTIVE in tracked.other_copies.values()
        stale = self._management.id in state.stale_copies
        stands_in = self._link.problem and tracked.state is not None
        return outranked or stale or (elsewhere and not stands_in)

    async def _look(
        self,
        key: OwnerKey,
        tracked: _Tracked,
        state: OwnerState,
        cause: Cause | None,
        late: Container[str],
    ) -> None:
        hints = plans.Hints(
            other_copies=tracked.other_copies, outcome=tracked.outcome, spare_token=tokens.new_id()
        )
        found, tracked.outcome, tracked.found = tracked.found, None, None
        named = cause or Cause.WORKFLOW_LATE
        with structlog.contextvars.bound_contextvars(safety_net=named.value):
            plan, written = await self._keeper.keep_alive(
                key, state, hints, found=found, only=None if cause else late
            )
        tracked.status = None if plan.done else plan.status
        tracked.state = None if plan.done else seals.Seals(self._management, key).seal(plan.state)
        tracked.late = not plan.done and (tracked.late or (cause is None and written > 0))
        rest = plan.wake_at - plan.status.checked_at
        tracked.look_again = time.monotonic() + rest.total_seconds()
        if written:
            _writes.labels(named).inc(written)
            _last_write.labels(named).set_to_current_time()
        if (cause or written) and (job := self._inspection(key, tracked, plan)):
            self._inspecting.add(key)
            self._tasks.create_task(self._inspect(key, tracked, job))

    def _inspection(self, key: OwnerKey, tracked: _Tracked, plan: plans.Plan) -> plans.Job | None:
        """Only the cloud knows which token it launches machines with. The rules count on a publish
        to tell them, so a read takes the place of one.
        """
        if plan.job is None or key in self._inspecting:
            return None
        if plan.job.task == plans.Task.INSPECT:
            return plan.job
        if time.monotonic() - tracked.inspected < self._settings.provider_resync.total_seconds():
            return None
        return plans.Job(task=plans.Task.INSPECT, issued_at=plan.job.issued_at, why=_ROUTINE)

    async def _inspect(self, key: OwnerKey, tracked: _Tracked, job: plans.Job) -> None:
        """Beside the looks, so that a slow cloud cannot delay a renewal."""
        try:
            async with self._inspections:
                tracked.outcome, tracked.found = await self._jobs.run(key, job)
        finally:
            tracked.inspected = time.monotonic()
            self._inspecting.discard(key)
