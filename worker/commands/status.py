"""`tokenkeeper status`"""

import asyncio
import datetime as dt
from collections.abc import Sequence
from typing import Annotated, Literal

from cyclopts import Parameter

from tokenkeeper.status import Status
from worker import config, temporal, terminal
from worker.commands import options
from workflows import client

_WATCH_SECONDS = 2
_HEADER = ("NAMESPACE", "NAME", "CLUSTER", "STATE", "REASON", "CAN-JOIN", "EXPIRES")
_WIDE = ("TOKENS", "CHECKED", "MESSAGE")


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
    shown: set[object] = set()
    first = True
    while first or watch:
        statuses = [each.status for each in await fleet.running(namespace) if each.status]
        news = [each for each in statuses if _gist(each) not in shown]
        shown = set(map(_gist, statuses))
        if news or first:
            show(news, output)
        first = False
        await asyncio.sleep(_WATCH_SECONDS if watch else 0)


def show(statuses: Sequence[Status], output: str) -> None:
    if output in ("json", "yaml"):
        terminal.document([each.model_dump(mode="json") for each in statuses], output)
    elif not statuses:
        terminal.warn("No Machine is waiting to join, and there is no MachinePool.")
    elif output == "wide":
        terminal.table((*_HEADER, *_WIDE), ((*_row(each), *_more(each)) for each in statuses))
    else:
        terminal.table(_HEADER, map(_row, statuses))


def name(status: Status) -> str:
    return f"{status.kind.lower()}/{status.name}"


def _gist(status: Status) -> object:
    tokens = tuple(token.id for token in status.tokens)
    return status.namespace, name(status), status.state, status.reason, status.can_join, tokens


def _now(status: Status) -> dt.datetime:
    return dt.datetime.now(dt.UTC) + dt.timedelta(seconds=status.clock_skew_seconds)


def _row(status: Status) -> tuple[str, ...]:
    """EXPIRES is the nearest at the last round. Cluster API may have extended it since."""
    lasting = [t for t in status.tokens if t.needed and t.valid is not False and t.expires]
    in_use = [t for t in lasting if "superseded" not in t.roles] or lasting
    left = min((t.expires - _now(status) for t in in_use if t.expires), default=None)
    expires = "-" if left is None else terminal.span(left) + (" ago" if left.days < 0 else "")
    verdict = (status.state, status.reason, terminal.answer(status.can_join))
    return status.namespace, name(status), status.cluster, *verdict, expires


def _more(status: Status) -> tuple[str, ...]:
    checked = terminal.span(_now(status) - status.checked_at)
    return ",".join(token.id for token in status.tokens), checked, status.message
