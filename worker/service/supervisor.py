"""The running worker: one workflow worker, and for each management cluster a watcher and two
activity workers.
"""

import asyncio
import contextlib
import datetime as dt
import hashlib
import signal
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import prometheus_client
import structlog
from temporalio import service, worker
from temporalio.worker import workflow_sandbox

from activities import guard, jobs, keeper, payloads
from activities.kube import management_cluster
from tokenkeeper import reasons, settings
from worker.embedded import dev_server
from worker.environment import kubeconfigs, temporal
from worker.service import endpoints, metrics, watcher
from workflows import client
from workflows import keeper as workflows

_GRACE = dt.timedelta(seconds=5)
_RECONCILES_AT_ONCE = 200
_JOBS_AT_ONCE = 50
# Replays share one core. A hundred at once, the SDK's default, would all time out together.
_WORKFLOW_TASKS_AT_ONCE = 10

log = structlog.get_logger()


def workflow_runner() -> worker.WorkflowRunner:
    """Passing our modules through spares each cached workflow its own copy of the models."""
    restrictions = workflow_sandbox.SandboxRestrictions.default
    ours = restrictions.with_passthrough_modules("tokenkeeper", "activities", "workflows")
    return workflow_sandbox.SandboxedWorkflowRunner(restrictions=ours)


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
        self._watchers: list[watcher.Watcher] = []
        self._workers: list[worker.Worker] = []
        self._temporal_answers = False
        self._tasks: list[asyncio.Task[Any]] = []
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
        if target is None:
            server = await stack.enter_async_context(dev_server.serve())
            self._spawn(server.supervise())
            log.info("Embedded Temporal is running", address=server.address, ui=server.ui)
            target = temporal.Target(server.address)
        fleet = client.Fleet(
            await temporal.connect(target, self._endpoints.runtime), self._settings
        )
        if not await fleet.register_search_attributes():
            log.info("Search attributes are not registered, so the UI cannot filter by state")

        self._work(fleet, fleet.task_queue, workflows=[workflows.TokenKeeper])
        for access, each in zip(self._accesses, opened, strict=True):
            if isinstance(each, management_cluster.ManagementCluster):
                self._serve(each, fleet)
            else:
                log.warning(str(each), reason=each.finding.reason)
                self._spawn(self._serve_later(access, fleet, stack))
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
        self, access: kubeconfigs.Access, fleet: client.Fleet, stack: contextlib.AsyncExitStack
    ) -> None:
        while True:
            await asyncio.sleep(self._settings.retry_delay.total_seconds())
            with contextlib.suppress(reasons.KnownError):
                if isinstance(
                    management := await self._try_open(access, stack),
                    management_cluster.ManagementCluster,
                ):
                    self._serve(management, fleet)
                    return

    def _serve(self, management: management_cluster.ManagementCluster, fleet: client.Fleet) -> None:
        if any(each.management.id == management.id for each in self._watchers):
            return  # Two kubeconfigs lead to the same cluster.
        queue = self._queue(fleet, management)
        watching = watcher.Watcher(management, queue, fleet)
        reconciler = keeper.Keeper(
            management, searchable=lambda: fleet.searchable, on_reconcile=watching.served
        )
        self._work(fleet, queue, activities=[reconciler.keep], slots=_RECONCILES_AT_ONCE)
        job = jobs.Jobs(management, reconciler).job
        self._work(fleet, payloads.job_queue(queue), activities=[job], slots=_JOBS_AT_ONCE)
        self._spawn(management.follow())
        self._spawn(watching.run())
        self._watchers.append(watching)
        self._metrics.management_clusters.append(management)
        version = management.resources["Cluster"].version
        log.info(f"Watching the {management.api.name}", home=management.id, api_version=version)

    def _queue(self, fleet: client.Fleet, management: management_cluster.ManagementCluster) -> str:
        """Workers that see different parts of one management cluster must not take each other's
        reconciles.
        """
        queue = f"{fleet.task_queue}/{management.id}"
        if self._scope == management_cluster.Scope():
            return queue
        scope = f"{sorted(self._scope.namespaces)} {self._scope.cluster_selector}"
        return f"{queue}/{hashlib.sha256(scope.encode()).hexdigest()[:8]}"

    def _work(
        self,
        fleet: client.Fleet,
        queue: str,
        *,
        workflows: Sequence[type] = (),
        activities: Sequence[Callable[..., Any]] = (),
        slots: int | None = None,
    ) -> None:
        polling = worker.Worker(
            fleet.temporal,
            task_queue=queue,
            workflows=workflows,
            activities=activities,
            workflow_runner=workflow_runner(),
            interceptors=[guard.Guard()],
            max_concurrent_activities=slots,
            max_concurrent_workflow_tasks=_WORKFLOW_TASKS_AT_ONCE,
            max_cached_workflows=self._settings.cached_workflows,
            # How long a reconcile waits for a replica that has died with its workflow in the cache.
            sticky_queue_schedule_to_start_timeout=min(self._settings.retry_delay, _GRACE),
            graceful_shutdown_timeout=_GRACE,
        )
        self._workers.append(polling)
        self._spawn(polling.run())

    async def _take_census(self, fleet: client.Fleet) -> None:
        """One listing feeds readiness, the metrics, and the watchers' check on their own work."""
        interval = self._settings.intervals.workflow_listing.total_seconds()
        while True:
            try:
                running = await fleet.running()
            except service.RPCError as error:
                if self._temporal_answers:
                    message = "Temporal does not answer, so no token is renewed. Check its health."
                    log.warning(message, code=error.status.name)
                self._temporal_answers = False
                await asyncio.sleep(min(interval, 5))
                continue
            self._temporal_answers = True
            fleet.searchable = fleet.searchable or await fleet.has_search_attributes()
            self._metrics.update(each.status for each in running if each.status)
            for watching in self._watchers:
                watching.compare(running)
            await asyncio.sleep(interval)

    def _unready(self) -> str | None:
        if self._ended.done() or not self._watchers:
            return "The worker is starting or stopping."
        if not self._temporal_answers:
            return "Temporal has not answered."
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
        """Reconciles that have begun may finish. If Temporal is gone, we do not wait for it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2 * _GRACE.total_seconds()):
                await asyncio.gather(
                    *(each.shutdown() for each in self._workers if each.is_running)
                )
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks, timeout=_GRACE.total_seconds())
