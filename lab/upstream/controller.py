"""The loop that the stand-ins share: watches feed a queue, and one thread works through it."""

import abc
import dataclasses
import datetime
import functools
import logging
import threading
import time
from pathlib import Path
from typing import Self

from lab import controlplane
from lab.capi import cluster
from lab.support import kube, objects
from lab.support.objects import Json

MANAGER = "manager"
"""The field manager of every upstream controller, after the name of its binary."""

Key = tuple[str, str]

_FIRST_RETRY = 0.1

_log = logging.getLogger(__name__)


class ReconcileError(Exception):
    """A failure that upstream would log and retry."""


@dataclasses.dataclass(frozen=True)
class Failure:
    time: datetime.datetime
    name: str
    message: str


class Controller(abc.ABC):
    """Reconciles one namespace of one management cluster. Work is keyed by kind and name."""

    kinds: tuple[str, ...]
    """The kinds to watch."""
    longest_retry = 2.0
    """The seconds up to which the wait after a failure doubles."""

    def __init__(self, management: controlplane.Management, namespace: str) -> None:
        self.management, self.namespace = management, namespace
        self.errors: list[Failure] = []
        self._watches: dict[str, kube.Watch] = {}
        self._due: dict[Key, float] = {}
        self._retries: dict[Key, float] = {}
        self._wake = threading.Condition()
        self._thread: threading.Thread | None = None
        self._running = False

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        if not self._running:
            for kind in self.kinds:
                listener = functools.partial(self._on_event, kind)
                self._watches[kind] = self.management.kube.watch(self.path(kind), listener)
            self._running = True
            self._thread = threading.Thread(target=self._run, name=type(self).__name__, daemon=True)
            self._thread.start()
        return self

    def stop(self) -> None:
        """Return once nothing more will be written."""
        with self._wake:
            self._running = False
            self._wake.notify()
        if self._thread:
            self._thread.join()
        while self._watches:
            self._watches.popitem()[1].stop()

    @abc.abstractmethod
    def changed(self, kind: str, obj: Json) -> None:
        """Enqueue whatever a changed object affects."""

    @abc.abstractmethod
    def reconcile(self, kind: str, name: str) -> float | None:
        """Do the work for one key. Returns the seconds after which to look again, if ever."""

    def enqueue(self, kind: str, name: str, delay: float = 0) -> None:
        due = time.monotonic() + delay
        with self._wake:
            self._due[kind, name] = min(due, self._due.get((kind, name), due))
            self._wake.notify()

    def path(self, kind: str, name: str | None = None) -> str:
        return self.management.path(kind, self.namespace, name)

    def cached(self, kind: str, name: str) -> Json | None:
        watch = self._watches.get(kind)
        return watch.get(name, self.namespace) if watch else None

    def all_cached(self, kind: str) -> list[Json]:
        watch = self._watches.get(kind)
        return watch.items() if watch else []

    def _on_event(self, kind: str, _event: str, obj: Json) -> None:
        self.changed(kind, obj)

    def _run(self) -> None:
        while key := self._next():
            try:
                delay = self.reconcile(*key)
                self._retries.pop(key, None)
            except Exception as error:
                if not isinstance(error, ReconcileError | kube.KubeError):
                    _log.exception("%s failed on %s", type(self).__name__, key)
                self.errors.append(Failure(objects.now(), key[1], str(error)))
                delay = self._retries.get(key, _FIRST_RETRY)
                self._retries[key] = min(2 * delay, self.longest_retry)
            if delay is not None:
                self.enqueue(*key, delay)

    def _next(self) -> Key | None:
        with self._wake:
            while self._running:
                key = min(self._due, key=self._due.__getitem__, default=None)
                if key and self._due[key] <= time.monotonic():
                    del self._due[key]
                    return key
                self._wake.wait(self._due[key] - time.monotonic() if key else None)
        return None


def workload_of(cluster_object: Json) -> controlplane.Workload:
    return _workload_in(cluster_object["metadata"]["annotations"][cluster.WORKLOAD_ANNOTATION])


@functools.cache
def _workload_in(directory: str) -> controlplane.Workload:
    return controlplane.Workload(Path(directory))
