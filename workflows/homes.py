"""Which of an owner's homes a workflow asks, and in which order."""

import datetime as dt
from collections.abc import Iterable

from tokenkeeper.observation import Presence
from workflows.messages import Home


class Homes:
    """The home that served last comes first, so a workflow stays with it through a pause."""

    def __init__(self, homes: Iterable[Home]) -> None:
        self._homes = {home.id: home for home in homes}

    def all(self) -> tuple[Home, ...]:
        return tuple(self._homes.values())

    def ranked(self) -> list[Home]:
        """Rule 17: an unpaused copy outranks a paused one."""
        return sorted(
            self._homes.values(),
            key=lambda home: (home.silent_since is not None, home.presence != Presence.ACTIVE),
        )

    def rivals(self, served: Home) -> list[Home]:
        return [h for h in self.all() if h.id != served.id and h.presence == Presence.ACTIVE]

    def others(self, asked: Home) -> dict[str, str]:
        """A home that does not answer no longer counts as active."""
        return {
            home.id: Presence.UNKNOWN
            if home.silent_since and home.presence == Presence.ACTIVE
            else home.presence
            for home in self.all()
            if home.id != asked.id
        }

    def heard(self, home: Home) -> None:
        self._homes[home.id] = home.but(silent_since=None)

    def answered(self, asked: Home, presence: str) -> None:
        """A signal that came while it was being asked is newer than its answer."""
        if self._homes.get(asked.id) is asked:
            self.heard(asked.but(presence=presence))

    def silent(self, asked: Home, now: dt.datetime) -> None:
        if self._homes.get(asked.id) is asked:
            self._homes[asked.id] = asked.but(silent_since=asked.silent_since or now)

    def served(self, id: str, *, forget_before: dt.datetime) -> None:
        first = self._homes.pop(id)
        moved_in = first.presence == Presence.ACTIVE
        rest = (
            home
            for home in self._homes.values()
            if not (moved_in and home.presence == Presence.GONE)
            if home.silent_since is None or home.silent_since > forget_before
        )
        self._homes = {home.id: home for home in (first, *rest)}

    def drop(self, id: str) -> None:
        self._homes.pop(id, None)
