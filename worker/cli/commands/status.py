"""`tokenkeeper status`"""

import asyncio
from typing import Annotated, Literal

from cyclopts import Parameter

from tokenkeeper.status import Status
from worker.cli import listing
from worker.cli.commands import options
from worker.environment import config, temporal, terminal
from workflows import client

_WATCH_SECONDS = 2
_OUTDATED = (
    "Some rows are out of date, so the worker may be down. "
    "`tokenkeeper audit` reads the clusters themselves."
)


async def status(
    *,
    namespace: options.AnyNamespace = None,
    output: Annotated[Literal["table", "wide", "json", "yaml"], options.OUTPUT] = "table",
    watch: Annotated[bool, Parameter(alias="-w", negative=())] = False,
    flags: config.Flags = config.NO_FLAGS,
) -> None:
    """List the owners that have a workflow.

    Args:
        watch: Go on, and print each owner again when its state or tokens change.
    """
    fleet = client.Fleet(await temporal.connect(temporal.find()), config.load(flags))
    printer = listing.Printer(output)
    statuses = await _list(fleet, namespace)
    printer.show(statuses)
    if not statuses:
        where = f" in namespace {namespace}" if namespace else ""
        terminal.warn(f"No owner{where} has a workflow. If one should, run `tokenkeeper doctor`.")
    elif any(map(_outdated, statuses)):
        terminal.warn(_OUTDATED)
    while watch:
        await asyncio.sleep(_WATCH_SECONDS)
        shown, statuses = set(map(_gist, statuses)), await _list(fleet, namespace)
        if news := [each for each in statuses if _gist(each) not in shown]:
            printer.show(news)


async def _list(fleet: client.Fleet, namespace: str | None) -> list[Status]:
    return [each.status for each in await fleet.running(namespace) if each.status]


def _outdated(status: Status) -> bool:
    """A worker looks again before a token that must be renewed expires."""
    return any(t.valid and t.renew_by and t.renew_by < listing.now(status) for t in status.tokens)


def _gist(status: Status) -> object:
    tokens = tuple(token.id for token in status.tokens)
    owner = (status.kind, status.namespace, status.name)
    return owner, status.state, status.reason, status.can_join, tokens
