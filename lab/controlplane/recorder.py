"""A record of every change to a workload's tokens, so that no short lapse escapes a test."""

import dataclasses
import datetime
import json
from collections.abc import Callable, Collection
from typing import Literal

from lab import controlplane
from lab.support import objects, tokens
from lab.support.objects import Json

_STAMP = "capi-tokenkeeper/stamp"
_REPLACEMENT = datetime.timedelta(seconds=1)


@dataclasses.dataclass(frozen=True)
class Change:
    time: datetime.datetime
    token: tokens.Token
    deleted: bool


@dataclasses.dataclass(frozen=True)
class Lapse:
    """A moment at which a token stopped being usable."""

    id: str
    kind: Literal["expired", "gone", "disarmed"]
    time: datetime.datetime


class TokenRecorder:
    """Records from its creation until `stop`.

    Queries take token IDs or values. With none, they cover the IDs that `ours` returns, because
    other scenes use the same workload.
    """

    def __init__(
        self, workload: controlplane.Workload, ours: Callable[[], Collection[str]] | None = None
    ) -> None:
        self._ours = ours
        self._changes: list[Change] = []
        self._stopped: datetime.datetime | None = None
        self._watch = workload.kube.watch(
            tokens.SECRETS, self._record, fieldSelector=f"type={tokens.TYPE}"
        )

    def stop(self) -> None:
        self._watch.stop()
        self._stopped = self._stopped or objects.now()

    def changes(self, *wanted: str) -> list[Change]:
        changes = list(self._changes)
        if not wanted and self._ours is None:
            return changes
        ids = self._ours() if self._ours and not wanted else {tokens.id_of(t) for t in wanted}
        return [change for change in changes if change.token.id in ids]

    def lapses(self, *wanted: str) -> list[Lapse]:
        """Return, in order, each time that a token expired, vanished or was disarmed."""
        lapses: list[Lapse] = []
        latest: dict[str, Change] = {}
        for change in _without_replacements(self.changes(*wanted)):
            token, before = change.token, latest.get(change.token.id)
            if before:
                lapses += _expiry(before, change.time)
            if change.deleted:
                lapses.append(Lapse(token.id, "gone", change.time))
            elif not token.armed and (before is None or before.token.armed):
                lapses.append(Lapse(token.id, "disarmed", change.time))
            latest[token.id] = change
        for change in latest.values():
            lapses += _expiry(change, self._stopped or objects.now())
        return sorted(dict.fromkeys(lapses), key=lambda lapse: lapse.time)

    def lapsed(self, *wanted: str) -> set[str]:
        return {lapse.id for lapse in self.lapses(*wanted)}

    def _record(self, event: str, secret: Json) -> None:
        token = tokens.Token.from_secret(secret)
        self._changes.append(Change(objects.now(), token, event == "DELETED"))


def _without_replacements(changes: list[Change]) -> list[Change]:
    """The worker extends a token in its last seconds by expiring and deleting its Secret, and
    making it again at once. That is a lapse only if it ends after the old expiry, or takes long.
    """
    steps: set[int] = set()
    earlier: dict[str, list[Change]] = {}
    for change in changes:
        before = earlier.setdefault(change.token.id, [])
        stamp = (
            json.loads(change.token.annotations.get(_STAMP, "{}"))
            if before and before[-1].deleted
            else {}
        )
        if stamp.get("action") in ("Renew", "Hold"):
            recent = [each for each in before[-2:] if change.time - each.time < _REPLACEMENT]
            steps |= {id(each) for each in recent if each.deleted or _expiry(each, each.time)}
        before.append(change)
    return [change for change in changes if id(change) not in steps]


def _expiry(change: Change, until: datetime.datetime) -> list[Lapse]:
    expires = change.token.expires
    if change.deleted or expires is None or expires > until:
        return []
    return [Lapse(change.token.id, "expired", expires)]
