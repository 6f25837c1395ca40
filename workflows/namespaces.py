"""A Temporal namespace's retention: how long it keeps a run that has closed."""

import datetime as dt

from temporalio import client
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, UpdateNamespaceRequest

_RPC_TIMEOUT = dt.timedelta(seconds=10)


async def retention(temporal: client.Client) -> dt.timedelta:
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    answer = await temporal.workflow_service.describe_namespace(request, timeout=_RPC_TIMEOUT)
    return answer.config.workflow_execution_retention_ttl.ToTimedelta()


async def set_retention(temporal: client.Client, wanted: dt.timedelta) -> None:
    """A run that has closed already keeps the retention of that time."""
    request = UpdateNamespaceRequest(namespace=temporal.namespace)
    request.config.workflow_execution_retention_ttl.FromTimedelta(wanted)
    await temporal.workflow_service.update_namespace(request, timeout=_RPC_TIMEOUT)
