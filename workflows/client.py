"""Starts, signals and lists the workflows of one fleet."""

import asyncio
import dataclasses
import datetime as dt
from collections.abc import AsyncIterator, Iterable

import pydantic
from temporalio import client, common, service
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import (
    CountWorkflowExecutionsRequest,
    ListWorkflowExecutionsRequest,
)

from activities import payloads
from tokenkeeper import owners, settings, status
from workflows import messages, ui

_RPC_TIMEOUT = dt.timedelta(seconds=10)
_PAGE = 1000
_AT_ONCE = 16


@dataclasses.dataclass(frozen=True, slots=True)
class Running:
    key: owners.OwnerKey
    cluster: str
    status: status.Status | None
    """None until its first reconcile is through."""


class Fleet:
    def __init__(self, temporal: client.Client, configured: settings.Settings) -> None:
        self.temporal = temporal
        self.task_queue = messages.task_queue(configured.fleet)
        self.searchable = False
        self._settings = configured

    async def register_search_attributes(self) -> bool:
        """Temporal Cloud and locked-down servers refuse, and an operator may have added them."""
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
        self.searchable = await self._await_search_attributes()
        return self.searchable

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
            if error.status != service.RPCStatusCode.NOT_FOUND:
                raise
            return False
        return True

    async def signal_all(self, keys: Iterable[owners.OwnerKey], name: str) -> int:
        limit = asyncio.Semaphore(_AT_ONCE)

        async def send(key: owners.OwnerKey) -> bool:
            async with limit:
                return await self.signal(key, name)

        return sum(await asyncio.gather(*map(send, keys)))

    async def workflow_input(
        self, key: owners.OwnerKey, timeout: dt.timedelta
    ) -> messages.WorkflowInput | None:
        """A running workflow's memory. It takes a live worker to answer."""
        try:
            answer: messages.WorkflowInput = await self._handle(key).query(
                messages.STATE,
                result_type=messages.WorkflowInput,
                reject_condition=common.QueryRejectCondition.NOT_OPEN,
                rpc_timeout=timeout,
            )
        except (service.RPCError, client.WorkflowQueryRejectedError):
            return None
        return answer

    async def running(
        self, namespace: str | None = None, cluster: str | None = None
    ) -> list[Running]:
        """One paged listing of memos. It filters here, so no name is ever part of a query."""
        found: dict[owners.OwnerKey, Running] = {}
        async for info in self._list():
            if each := self._read(info):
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

    def _read(self, info: WorkflowExecutionInfo) -> Running | None:
        fleet, id = self._settings.fleet, info.execution.workflow_id
        key = owners.OwnerKey.parse(id.removeprefix(f"{fleet}/") if fleet else id)
        if key is None:
            return None
        memo = {name: payload.data for name, payload in info.memo.fields.items()}
        try:
            current = status.Status.model_validate_json(memo.get(messages.STATUS, b""))
        except pydantic.ValidationError:
            current = None
        started_in = memo.get(messages.CLUSTER_MEMO, b"").decode(errors="replace").strip('"')
        return Running(key, current.cluster if current and current.cluster else started_in, current)
