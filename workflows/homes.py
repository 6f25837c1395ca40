"""What a workflow knows of its owner's homes, and the order in which it asks them."""

import datetime as dt
from collections.abc import Sequence

from tokenkeeper.observation import Presence
from workflows.messages import Home

ABANDONED_AFTER = dt.timedelta(days=7)
"""How long a home may be silent before we take its worker to be gone for good."""


class Homes:
    """The home that served last comes first, so a workflow stays with it through a pause."""

    def __init__(self, homes: Sequence[Home]) -> None:
        self._homes = {home.id: home.but(silent_since=None) for home in homes}
        self._silent_since = {home.id: home.silent_since for home in homes if home.silent_since}

    def all(self) -> tuple[Home, ...]:
        return tuple(
            home.but(silent_since=self._silent_since.get(id)) for id, home in self._homes.items()
        )

    def ranked(self) -> list[Home]:
        """Rule 17: an unpaused copy outranks a paused one. Silent homes come last."""
        return sorted(
            self._homes.values(),
            key=lambda home: (self.is_silent(home), home.presence != Presence.ACTIVE),
        )

    def having(self, presence: Presence) -> list[Home]:
        return [home for home in self._homes.values() if home.presence == presence]

    def others(self, asked: Home) -> dict[str, str]:
        """What a round is told of the other homes. A silent one no longer counts as active."""
        return {
            home.id: Presence.UNKNOWN
            if self.is_silent(home) and home.presence == Presence.ACTIVE
            else home.presence
            for home in self._homes.values()
            if home.id != asked.id
        }

    def is_silent(self, home: Home) -> bool:
        return home.id in self._silent_since

    def heard(self, home: Home) -> None:
        self._homes[home.id] = home
        self._silent_since.pop(home.id, None)

    def answered(self, asked: Home, presence: str) -> None:
        """A signal that came while it was being asked is newer than its answer."""
        if self._homes.get(asked.id) is asked:
            self.heard(asked.but(presence=presence))

    def silent(self, asked: Home, now: dt.datetime) -> None:
        if self._homes.get(asked.id) is asked:
            self._silent_since.setdefault(asked.id, now)

    def served(self, id: str, now: dt.datetime) -> None:
        """Puts a home first, and forgets those that are abandoned or that the owner left for it."""
        first, *rest = sorted(self._homes.values(), key=lambda home: home.id != id)
        self._homes = {home.id: home for home in (first, *rest)}
        for home in rest:
            left = first.presence == Presence.ACTIVE and home.presence == Presence.GONE
            if left or now - self._silent_since.get(home.id, now) >= ABANDONED_AFTER:
                self.drop(home.id)

    def drop(self, id: str) -> None:
        self._homes.pop(id, None)
        self._silent_since.pop(id, None)
