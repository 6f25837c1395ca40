"""Owners' statuses as `status` and `audit` print them."""

import datetime as dt
from collections.abc import Sequence

from tokenkeeper.status import Role, Status
from worker.environment import terminal

_HEADER = ("NAMESPACE", "NAME", "CLUSTER", "STATE", "REASON", "CAN-JOIN", "EXPIRES")
_WIDE = ("TOKENS", "CHECKED", "MESSAGE")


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


def name(status: Status) -> str:
    return f"{status.kind.lower()}/{status.name}"


def now(status: Status) -> dt.datetime:
    """By the clock of its workload cluster."""
    return dt.datetime.now(dt.UTC) + dt.timedelta(seconds=status.clock_skew_seconds)


def _row(status: Status) -> tuple[str, ...]:
    """EXPIRES is the nearest at the last reconcile. Cluster API may have extended it since."""
    lasting = [t for t in status.tokens if t.needed and t.valid is not False and t.expires]
    in_use = [t for t in lasting if Role.SUPERSEDED not in t.roles] or lasting
    left = min((t.expires - now(status) for t in in_use if t.expires), default=None)
    expires = "-" if left is None else terminal.span(left) + (" ago" if left.days < 0 else "")
    verdict = (status.state, status.reason, terminal.answer(status.can_join))
    return status.namespace, name(status), status.cluster, *verdict, expires


def _more(status: Status) -> tuple[str, ...]:
    checked = terminal.span(now(status) - status.checked_at)
    return ",".join(token.id for token in status.tokens), checked, status.message
