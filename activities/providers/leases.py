"""A bounded cache of short-lived credentials, so that a publish seldom has to sign in."""

import collections
import time
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

_CAPACITY = 256
_MARGIN_SECONDS = 300


class Leases(Generic[_Value]):
    """A key holds the whole identity, secret included, so a changed identity finds nothing."""

    def __init__(self) -> None:
        self._held: collections.OrderedDict[Hashable, tuple[_Value, float]]
        self._held = collections.OrderedDict()

    def get(self, key: Hashable) -> _Value | None:
        if key not in self._held:
            return None
        value, expires = self._held[key]
        return value if expires - time.time() > _MARGIN_SECONDS else None

    def put(self, key: Hashable, value: _Value, *, expires: float) -> None:
        self._held[key] = (value, expires)
        self._held.move_to_end(key)
        if len(self._held) > _CAPACITY:
            self._held.popitem(last=False)
