"""What a workflow knows of its owner's homes, and the order in which it asks them."""

import datetime as dt
from collections.abc import Sequence

from tokenkeeper.observation import Presence
from workflows.messages import Home

ABANDONED_AFTER = dt.timedelta(days=7)
"""How long a home may be silent before we take its worker to be gone for good."""


class Homes:
    """Where the owner was last unpaused comes first: only that home can say why it has gone."""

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

    def paused_beside(self, serving: Home) -> list[Home]:
        paused = (home for home in self._homes.values() if home.presence == Presence.PAUSED)
        return [home for home in paused if home.id != serving.id]

    def rivals(self, serving: Home) -> list[Home]:
        """Other unpaused copies and, while there is none here, the homes that may come back."""
        stands_in = self._homes.get(serving.id, serving).presence != Presence.ACTIVE
        return [
            home
            for home in self._homes.values()
            if home.id != serving.id
            if home.presence == Presence.ACTIVE or (stands_in and self.is_silent(home))
        ]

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
        """Forgets the homes that are abandoned, and those that the owner has left for this one."""
        serving = self._homes[id]
        lives_here = serving.presence == Presence.ACTIVE
        if lives_here:
            self._homes = {id: serving} | self._homes
        for other in self.others(serving):
            left = lives_here and self._homes[other].presence == Presence.GONE
            if left or now - self._silent_since.get(other, now) >= ABANDONED_AFTER:
                self.drop(other)

    def drop(self, id: str) -> None:
        self._homes.pop(id, None)
        self._silent_since.pop(id, None)
