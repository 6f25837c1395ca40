"""Connects to Temporal as the TEMPORAL_* variables say, or else to a running embedded server."""

import asyncio
import dataclasses
import datetime as dt
from typing import Any

from temporalio import client, envconfig, runtime, service
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.contrib import pydantic

from tokenkeeper import reasons
from worker.embedded import dev_server

_CONNECT_TIMEOUT = dt.timedelta(seconds=10)


@dataclasses.dataclass(frozen=True)
class Target:
    address: str
    options: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)


def configured() -> Target | None:
    try:
        options: dict[str, Any] = dict(envconfig.ClientConfig.load_client_connect_config())
    except Exception as error:
        cause = str(error).partition("\n")[0]  # The rest quotes the file, which may hold a key.
        raise reasons.UsageError(
            f"The TEMPORAL_* variables or Temporal's config file are invalid: {cause}"
        ) from None
    address = options.pop("target_host", None)
    return Target(address, options) if address else None


def find() -> Target:
    """For the commands that need a worker to be running."""
    if target := configured():
        return target
    if address := dev_server.running_address():
        return Target(address)
    raise reasons.UsageError(
        "There is no Temporal to ask. Set TEMPORAL_ADDRESS, or start `tokenkeeper run` here."
    )


async def connect(
    target: Target,
    telemetry: runtime.Runtime | None = None,
    timeout: dt.timedelta = _CONNECT_TIMEOUT,
) -> client.Client:
    namespace = target.options.get("namespace", "default")
    try:
        async with asyncio.timeout(timeout.total_seconds()):
            connected = await client.Client.connect(
                target.address,
                data_converter=pydantic.pydantic_data_converter,
                runtime=telemetry,
                **target.options,
            )
            request = DescribeNamespaceRequest(namespace=namespace)
            await connected.workflow_service.describe_namespace(request)
    except service.RPCError as error:
        if error.status == service.RPCStatusCode.NOT_FOUND:
            raise reasons.UsageError(
                f"Temporal at {target.address} has no namespace {namespace}. "
                "Create it, or set TEMPORAL_NAMESPACE."
            ) from None
        raise _unreachable(target, error.status.name) from None
    except TimeoutError:
        raise _unreachable(target, "it did not answer in time") from None
    except (RuntimeError, ValueError) as error:
        raise _unreachable(target, _cause(str(error))) from None
    return connected


def _cause(text: str) -> str:
    causes = {
        "ConnectionRefused": "the connection was refused",
        "dns error": "its name does not resolve",
        "ertificate": "a certificate was not accepted",
        "Unauthenticated": "our credentials were rejected",
        "PermissionDenied": "our credentials were rejected",
    }
    return next((said for mark, said in causes.items() if mark in text), "no connection was made")


def _unreachable(target: Target, cause: str) -> reasons.UsageError:
    return reasons.UsageError(
        f"Temporal at {target.address} cannot be reached: {cause}. "
        "Check TEMPORAL_ADDRESS, and the TEMPORAL_TLS* and TEMPORAL_API_KEY variables."
    )
