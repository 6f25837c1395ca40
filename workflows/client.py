"""Starts, signals and lists the workflows of one fleet."""

import asyncio
import contextlib
import dataclasses
import datetime as dt
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

import structlog
from temporalio import client, common, converter, service
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import IndexedValueType, TaskQueueType, WorkflowExecutionStatus
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import (
    CountWorkflowExecutionsRequest,
    DescribeTaskQueueRequest,
    DescribeWorkflowExecutionRequest,
    ListWorkflowExecutionsRequest,
    PollActivityTaskQueueRequest,
)

from activities import payloads
from tokenkeeper import owners, settings, status
from workflows import messages, ui

_RPC_TIMEOUT = dt.timedelta(seconds=10)
_LONG_POLL = dt.timedelta(seconds=60)
_PAGE = 1000
_AT_ONCE = 16
# The second is for an ID that is too long for this server, which no workflow can have.
_NO_WORKFLOW = (service.RPCStatusCode.NOT_FOUND, service.RPCStatusCode.INVALID_ARGUMENT)

T = TypeVar("T")

log = structlog.get_logger()


@dataclasses.dataclass(frozen=True, slots=True)
class Running:
    key: owners.OwnerKey
    cluster: str
    status: status.Status | None
    """None until its first reconcile is through."""
    first_run_id: str = dataclasses.field(default="", compare=False)
    """The same for all the runs that continue one another."""


class Fleet:
    def __init__(self, temporal: client.Client, configured: settings.Settings) -> None:
        self.temporal = temporal
        self.task_queue = messages.task_queue(configured.fleet)
        self.searchable = False
        self._settings = configured
        self._undecodable: set[str] = set()

    async def register_search_attributes(self) -> bool:
        """Temporal Cloud and locked-down servers refuse, and an operator may have added them."""
        with contextlib.suppress(TimeoutError):  # The visibility store may hang.
            async with asyncio.timeout(_RPC_TIMEOUT.total_seconds()):
                self.searchable = await self._register_search_attributes()
        return self.searchable

    async def _register_search_attributes(self) -> bool:
        if not await self.has_search_attributes():
            keyword = IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
            request = AddSearchAttributesRequest(
                namespace=self.temporal.namespace,
                search_attributes={key.name: keyword for key in messages.SEARCH_KEYS},
            )
            try:
                await self.temporal.operator_service.add_search_attributes(
                    request, timeout=_RPC_TIMEOUT
                )
            except service.RPCError:
                return False
        return await self._await_search_attributes()

    async def has_search_attributes(self) -> bool:
        query = " AND ".join(f"{key.name} = ''" for key in messages.SEARCH_KEYS)
        request = CountWorkflowExecutionsRequest(namespace=self.temporal.namespace, query=query)
        try:
            await self.temporal.workflow_service.count_workflow_executions(
                request, timeout=_RPC_TIMEOUT
            )
        except service.RPCError:
            return False
        return True

    async def _await_search_attributes(self) -> bool:
        """The server's caches take a moment. If it is longer, they are noticed later."""
        for _ in range(25):
            if await self.has_search_attributes():
                return True
            await asyncio.sleep(0.2)
        return False

    async def ensure(self, key: owners.OwnerKey, cluster: str, copy: messages.OwnerCopy) -> None:
        """Tells the owner's workflow of a change, and starts it if none is running."""
        searchable = self.searchable
        try:
            await self._signal_with_start(key, cluster, copy)
        except service.RPCError as error:
            invalid = error.status == service.RPCStatusCode.INVALID_ARGUMENT
            if not (invalid and searchable):
                raise
            # Temporal may have lost its database, and our attributes with it.
            self.searchable = await self.has_search_attributes()
            await self.register_search_attributes()
            await self._signal_with_start(key, cluster, copy)

    async def _signal_with_start(
        self, key: owners.OwnerKey, cluster: str, copy: messages.OwnerCopy
    ) -> None:
        timeouts = payloads.Timeouts.of(self._settings)
        attributes = [
            common.SearchAttributePair(messages.CLUSTER_KEY, f"{key.namespace}/{cluster}"),
            common.SearchAttributePair(messages.KIND_KEY, key.kind.value),
        ]
        await self.temporal.start_workflow(
            messages.WORKFLOW,
            messages.WorkflowInput(owner=str(key), timeouts=timeouts),
            id=key.workflow_id(self._settings.fleet),
            task_queue=self.task_queue,
            task_timeout=min(timeouts.keep_timeout, dt.timedelta(seconds=10)),
            start_signal=messages.OBSERVED,
            start_signal_args=[copy],
            memo={messages.CLUSTER_MEMO: cluster},
            search_attributes=common.TypedSearchAttributes(attributes if self.searchable else []),
            static_summary=ui.summary(f"Keeps the bootstrap tokens of {key.title}"),
            static_details=f"`tokenkeeper explain {key.arguments}`",
            rpc_timeout=_RPC_TIMEOUT,
        )

    async def signal(self, key: owners.OwnerKey, name: str, *arguments: object) -> bool:
        """False if the owner has no running workflow."""
        try:
            await self._handle(key).signal(name, args=arguments, rpc_timeout=_RPC_TIMEOUT)
        except service.RPCError as error:
            if error.status not in _NO_WORKFLOW:
                raise
            return False
        return True

    async def signal_all(self, keys: Iterable[owners.OwnerKey], name: str) -> int:
        return sum(await _for_each(keys, lambda key: self.signal(key, name)))

    async def workflow_input(
        self, key: owners.OwnerKey, timeout: dt.timedelta
    ) -> messages.WorkflowInput | None:
        """A running workflow's state. It takes a live worker to answer."""
        try:
            async with asyncio.timeout(timeout.total_seconds()):
                answer: messages.WorkflowInput = await self._handle(key).query(
                    messages.STATE,
                    result_type=messages.WorkflowInput,
                    reject_condition=common.QueryRejectCondition.NOT_OPEN,
                    rpc_timeout=timeout,
                )
        except (
            TimeoutError,
            service.RPCError,
            client.WorkflowQueryRejectedError,
            client.WorkflowQueryFailedError,
        ):
            return None
        return answer

    async def describe_all(self, keys: Iterable[owners.OwnerKey]) -> dict[owners.OwnerKey, Running]:
        """Those that are running. Unlike a listing it is never behind, and costs a call each."""
        infos = await _for_each(keys, self._describe)
        running = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING
        found = [await self._read(info) for info in infos if info and info.status == running]
        return {each.key: each for each in found if each}

    async def has_completed(self, key: owners.OwnerKey) -> bool:
        """Its workflow ended by itself, as it does when there is no token left to keep."""
        info = await self._describe(key)
        completed = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_COMPLETED
        return info is not None and info.status == completed

    async def idle_poll(self, queue: str) -> None:
        """One long poll of a queue that gets no task, so as to be among its `pollers`."""
        request = PollActivityTaskQueueRequest(
            namespace=self.temporal.namespace,
            task_queue=TaskQueue(name=queue),
            identity=self.temporal.identity,
        )
        await self.temporal.workflow_service.poll_activity_task_queue(request, timeout=_LONG_POLL)

    async def pollers(self, queue: str) -> dict[str, dt.datetime]:
        """The identity of each worker that has lately polled for activities, and when."""
        request = DescribeTaskQueueRequest(
            namespace=self.temporal.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        answer = await self.temporal.workflow_service.describe_task_queue(
            request, timeout=_RPC_TIMEOUT
        )
        return {each.identity: each.last_access_time.ToDatetime(dt.UTC) for each in answer.pollers}

    async def running(
        self, namespace: str | None = None, cluster: str | None = None
    ) -> list[Running]:
        """One paged listing of memos. It filters here, so no name is ever part of a query."""
        found: dict[owners.OwnerKey, Running] = {}
        async for info in self._list():
            if each := await self._read(info):
                # Newest first: the run that it continues may still be listed as running.
                found.setdefault(each.key, each)
        return [
            found[key]
            for key in sorted(found, key=lambda key: (key.namespace, key.kind, key.name))
            if namespace in (None, key.namespace) and cluster in (None, found[key].cluster)
        ]

    def _handle(self, key: owners.OwnerKey) -> client.WorkflowHandle[object, object]:
        return self.temporal.get_workflow_handle(key.workflow_id(self._settings.fleet))

    async def _list(self) -> AsyncIterator[WorkflowExecutionInfo]:
        """The SDK's own listing spends most of its time decoding search attributes."""
        request = ListWorkflowExecutionsRequest(
            namespace=self.temporal.namespace,
            page_size=_PAGE,
            query=f"WorkflowType = '{messages.WORKFLOW}' AND ExecutionStatus = 'Running' "
            f"AND TaskQueue = '{self.task_queue}'",
        )
        while True:
            page = await self.temporal.workflow_service.list_workflow_executions(
                request, retry=True, timeout=_RPC_TIMEOUT
            )
            for info in page.executions:
                yield info
            if not page.next_page_token:
                return
            request.next_page_token = page.next_page_token

    async def _describe(self, key: owners.OwnerKey) -> WorkflowExecutionInfo | None:
        request = DescribeWorkflowExecutionRequest(
            namespace=self.temporal.namespace,
            execution=WorkflowExecution(workflow_id=key.workflow_id(self._settings.fleet)),
        )
        try:
            answer = await self.temporal.workflow_service.describe_workflow_execution(
                request, retry=True, timeout=_RPC_TIMEOUT
            )
        except service.RPCError as error:
            if error.status not in _NO_WORKFLOW:
                raise
            return None
        return answer.workflow_execution_info

    async def _read(self, info: WorkflowExecutionInfo) -> Running | None:
        fleet, id = self._settings.fleet, info.execution.workflow_id
        key = owners.OwnerKey.parse(id.removeprefix(f"{fleet}/") if fleet else id)
        if key is None:
            return None
        current = await self._memo(info, messages.STATUS, status.Status.model_validate)
        cluster = current.cluster if current else None
        cluster = cluster or await self._memo(info, messages.CLUSTER_MEMO, str)
        return Running(key, cluster or "", current, info.first_run_id)

    async def _memo(
        self, info: WorkflowExecutionInfo, name: str, parse: Callable[[object], T]
    ) -> T | None:
        """Through the client's converter, and so through any payload codec that it has."""
        if name not in info.memo.fields:
            return None
        context = converter.WorkflowSerializationContext(
            namespace=self.temporal.namespace, workflow_id=info.execution.workflow_id
        )
        try:
            decoder = self.temporal.data_converter.with_context(context)
            return parse(*await decoder.decode([info.memo.fields[name]]))
        except Exception as error:
            if name not in self._undecodable:
                self._undecodable.add(name)
                log.error(
                    f"The {name} memo of workflow {info.execution.workflow_id} cannot be decoded "
                    f"({type(error).__name__}). Check for a payload codec that this process lacks."
                )
            return None


async def _for_each(
    keys: Iterable[owners.OwnerKey], call: Callable[[owners.OwnerKey], Awaitable[T]]
) -> list[T]:
    """A few at a time. The first failure ends the rest."""
    limit = asyncio.Semaphore(_AT_ONCE)

    async def limited(key: owners.OwnerKey) -> T:
        async with limit:
            return await call(key)

    tasks = [asyncio.create_task(limited(key)) for key in keys]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
