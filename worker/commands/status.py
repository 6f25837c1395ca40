"""`tokenkeeper status`"""

import asyncio
import datetime as dt
from collections.abc import Sequence
from typing import Annotated, Literal

from cyclopts import Parameter

from tokenkeeper.status import Status, Token
from worker import config, temporal, terminal
from worker.commands import options
from workflows import client

_WATCH_SECONDS = 2
_HEADER = ("NAMESPACE", "NAME", "CLUSTER", "STATE", "REASON", "CAN-JOIN", "EXPIRES")
_WIDE = ("TOKENS", "CHECKED", "MESSAGE")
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
    printer = Printer(output)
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


class Printer:
    def __init__(self, output: str) -> None:
        self._output = output
        self._table = terminal.Table((*_HEADER, *_WIDE) if output == "wide" else _HEADER)

    def show(self, statuses: Sequence[Status]) -> None:
        if self._output in ("json", "yaml"):
            terminal.document([each.model_dump(mode="json") for each in statuses], self._output)
        elif statuses:
            wide = self._output == "wide"
            self._table.add((*_row(each), *(_more(each) if wide else ())) for each in statuses)


async def _list(fleet: client.Fleet, namespace: str | None) -> list[Status]:
    return [each.status for each in await fleet.running(namespace) if each.status]


def _outdated(status: Status) -> bool:
    """A worker looks again before a token that must be renewed expires."""
    renewed = (t for t in status.tokens if t.needed and t.valid and _outlives_expiry(t))
    return any(token.expires and token.expires < _now(status) for token in renewed)


def _outlives_expiry(token: Token) -> bool:
    return not (token.needed_until and token.expires and token.needed_until <= token.expires)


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
