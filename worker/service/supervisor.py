"""The running worker: one workflow worker, and for each management cluster a watcher, two activity
workers and a safety net. The safety net starts first, since it does not need Temporal.
"""

import asyncio
import contextlib
import hashlib
import signal
from collections.abc import Coroutine, Sequence
from typing import Any

import prometheus_client
import structlog

from activities import jobs, keeper, payloads
from activities.kube import management_cluster
from tokenkeeper import owners, reasons, settings, status
from worker.embedded import dev_server
from worker.environment import kubeconfigs, temporal
from worker.service import (
    census,
    endpoints,
    link,
    metrics,
    pollers,
    precedence,
    replicas,
    safety_net,
    watcher,
)
from workflows import client
from workflows import keeper as workflows

_RECONCILES_AT_ONCE = 200
_JOBS_AT_ONCE = 50

log = structlog.get_logger()


class Service:
    def __init__(
        self,
        accesses: Sequence[kubeconfigs.Access],
        scope: management_cluster.Scope,
        configured: settings.Settings,
    ) -> None:
        self._accesses, self._scope, self._settings = accesses, scope, configured
        self._endpoints = endpoints.Endpoints(self._unready)
        self._metrics = metrics.Collector()
        self._link = link.Link(configured)
        self._pollers = pollers.Pollers(configured, self._link.new_connection)
        self._nets: dict[str, safety_net.SafetyNet] = {}
        self._watchers: list[watcher.Watcher] = []
        self._tasks: list[asyncio.Task[Any]] = []
        self._fleet: asyncio.Future[client.Fleet] = asyncio.get_running_loop().create_future()
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Until SIGTERM or SIGINT, or until a part fails."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._end, None)
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus_client.REGISTRY.register(self._metrics)
        async with contextlib.AsyncExitStack() as stack:
            self._spawn(self._start(stack))
            try:
                await self._ended
            finally:
                await self._stop()
        log.info("Stopped")

    async def _start(self, stack: contextlib.AsyncExitStack) -> None:
        target = temporal.configured()
        if target is None and kubeconfigs.in_pod():
            raise reasons.UsageError(
                "TEMPORAL_ADDRESS is not set. In a Pod the embedded Temporal would lose its "
                "database, so set it to your Temporal frontend's host:port."
            )
        await stack.enter_async_context(self._endpoints.serve(self._settings.listen))
        opened = await asyncio.gather(*(self._try_open(each, stack) for each in self._accesses))
        if not any(isinstance(each, management_cluster.ManagementCluster) for each in opened):
            raise next(each for each in opened if isinstance(each, reasons.KnownError))
        for access, each in zip(self._accesses, opened, strict=True):
            if isinstance(each, management_cluster.ManagementCluster):
                self._serve(each)
            else:
                log.warning(str(each), reason=each.finding.reason)
                self._spawn(self._serve_later(access, stack))
        self._spawn(self._export_metrics())
        if target is None:
            server = await stack.enter_async_context(dev_server.serve())
            self._spawn(server.supervise())
            log.info("Embedded Temporal is running", address=server.address, ui=server.ui)
            target = temporal.Target(server.address)
        await self._connect(target)

    async def _connect(self, target: temporal.Target) -> None:
        identity = replicas.identity(self._settings.mode)
        fleet = await self._link.connect(target, self._endpoints.runtime, identity)
        self._spawn(self._link.monitor(target, fleet))
        if not await fleet.register_search_attributes():
            log.info("Search attributes are not registered, so the UI cannot filter by state")
        self._spawn(self._pollers.poll(fleet, fleet.task_queue, workflows=[workflows.TokenKeeper]))
        self._fleet.set_result(fleet)
        self._spawn(self._take_census(fleet))
        log.info("Started", mode=self._settings.mode.value, temporal=target.address)

    async def _try_open(
        self, access: kubeconfigs.Access, stack: contextlib.AsyncExitStack
    ) -> management_cluster.ManagementCluster | reasons.KnownError:
        """A management cluster that is down need not keep us from the others. Any other fault is a
        mistake.
        """
        try:
            management = await management_cluster.ManagementCluster.open(
                await access.connect(self._settings), self._scope, self._settings
            )
        except reasons.KnownError as problem:
            if problem.finding.reason != reasons.Reason.MANAGEMENT_UNREACHABLE:
                raise
            return problem
        stack.push_async_callback(management.close)
        return management

    async def _serve_later(
        self, access: kubeconfigs.Access, stack: contextlib.AsyncExitStack
    ) -> None:
        while True:
            await asyncio.sleep(self._settings.retry_delay.total_seconds())
            with contextlib.suppress(reasons.KnownError):
                management = await self._try_open(access, stack)
                if isinstance(management, management_cluster.ManagementCluster):
                    self._serve(management)
                    return

    def _serve(self, management: management_cluster.ManagementCluster) -> None:
        if management.id in self._nets:
            return  # Two kubeconfigs lead to the same cluster.
        net = self._nets[management.id] = safety_net.SafetyNet(management, self._link)
        self._spawn(management.follow())
        self._spawn(net.run())
        self._spawn(self._orchestrate(management, net))
        self._metrics.management_clusters.append(management)
        version = management.resources["Cluster"].version
        log.info(f"Watching the {management.api.name}", home=management.id, api_version=version)

    async def _orchestrate(
        self, management: management_cluster.ManagementCluster, net: safety_net.SafetyNet
    ) -> None:
        """The parts that wait for Temporal."""
        fleet = await asyncio.shield(self._fleet)
        queue = self._queue(fleet, management)
        watching = watcher.Watcher(management, queue, fleet, self._link)
        net.refused = watching.refused

        def reconciled(
            key: owners.OwnerKey, request: payloads.KeepRequest, result: payloads.KeepResult
        ) -> None:
            watching.served(key)
            net.reconciled(key, request, result)

        reconciler = keeper.Keeper(
            management, searchable=lambda: fleet.searchable, on_reconcile=reconciled
        )
        deferring = precedence.Precedence(fleet, queue, self._settings)
        for name, work, slots in (
            (queue, reconciler.keep, _RECONCILES_AT_ONCE),
            (payloads.job_queue(queue), jobs.Jobs(management, reconciler).job, _JOBS_AT_ONCE),
        ):
            self._spawn(
                self._pollers.poll(
                    fleet, name, activities=[work], interceptors=[deferring], slots=slots
                )
            )
        self._spawn(deferring.follow())
        self._spawn(replicas.attend(fleet, management.id))
        self._spawn(watching.run())
        self._watchers.append(watching)

    def _queue(self, fleet: client.Fleet, management: management_cluster.ManagementCluster) -> str:
        """Workers that see different parts of one management cluster must not take each other's
        reconciles.
        """
        queue = f"{fleet.task_queue}/{management.id}"
        if self._scope == management_cluster.Scope():
            return queue
        scope = f"{sorted(self._scope.namespaces)} {self._scope.cluster_selector}"
        return f"{queue}/{hashlib.sha256(scope.encode()).hexdigest()[:8]}"

    async def _take_census(self, fleet: client.Fleet) -> None:
        """It feeds the metrics, and the watchers' check on their own work."""
        intervals = self._settings.intervals
        counting = census.Census(fleet)
        while True:
            running = None
            if self._link.problem is None:
                expected = {key for each in self._watchers for key in each.expected()}
                running = await counting.take(
                    expected, lambda one: any(each.overdue(one) for each in self._watchers)
                )
            if running is not None:
                for net in self._nets.values():
                    net.compare(running)
                for watching in self._watchers:
                    watching.compare(running, expected)
                fleet.searchable = fleet.searchable or await fleet.has_search_attributes()
            rest = intervals.health_check if running is None else intervals.workflow_listing
            await asyncio.sleep(rest.total_seconds())

    async def _export_metrics(self) -> None:
        while True:
            newest: dict[owners.OwnerKey, status.Status] = {}
            for net in self._nets.values():
                for key, each in net.statuses().items():
                    if key not in newest or newest[key].checked_at < each.checked_at:
                        newest[key] = each
            self._metrics.update(newest.values())
            self._metrics.temporal_answered_at = self._link.answered_at
            await asyncio.sleep(self._settings.intervals.health_check.total_seconds())

    def _unready(self) -> str | None:
        if self._link.problem and not self._ended.done():
            return self._link.problem
        if self._ended.done() or not self._watchers:
            return "The worker is starting or stopping."
        problems = [watching.management.problem for watching in self._watchers]
        return str(problems[0]) if all(problems) else None

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        task.add_done_callback(self._finished)
        self._tasks.append(task)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._end(error)

    def _end(self, error: BaseException | None) -> None:
        if self._ended.done():
            return
        if error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    async def _stop(self) -> None:
        await self._pollers.stop()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=pollers.GRACE.total_seconds())
