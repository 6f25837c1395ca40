"""Lets the soak's own actors wait out a server's outage, instead of failing halfway through it."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator


class Uptime:
    """Many may need the server at once. An outage waits for them, and they for it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._users = 0
        self._down = False

    @contextlib.contextmanager
    def needed(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._down)
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def interrupted(self) -> Iterator[None]:
        try:
            with self._changed:
                self._down = True
                self._changed.wait_for(lambda: self._users == 0)
            yield
        finally:
            with self._changed:
                self._down = False
                self._changed.notify_all()


@dataclasses.dataclass(frozen=True)
class Servers:
    management: Uptime = dataclasses.field(default_factory=Uptime)
    workload: Uptime = dataclasses.field(default_factory=Uptime)

    @contextlib.contextmanager
    def needed(self) -> Iterator[None]:
        with self.management.needed(), self.workload.needed():
            yield
