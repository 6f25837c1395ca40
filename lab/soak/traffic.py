"""A fleet's ordinary life: Machines join and are replaced, pools launch, Clusters are paused."""

import concurrent.futures
import functools
import itertools
import random
import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from lab import controlplane
from lab.capi import cluster, owners
from lab.clouds import pool
from lab.controlplane import workload
from lab.soak import boots, fleet
from lab.support import objects

T = TypeVar("T")

# A listed instance makes its pool unjoined, which stops upstream's rotation, so most are not.
_LISTED_SHARE = 0.1


class Traffic:
    """Runs while entered. On the way out, every machine that is still waiting boots."""

    def __init__(self, of: fleet.Fleet, seed: object, *, pauses: bool = True) -> None:
        self.boots: list[boots.Boot] = []
        self.pauses = 0
        self._fleet, self._seed, self._up = of, seed, of.uptime
        self._workload, self._ttl = of.scene.workload, of.scale.ttl
        self._paused = {each.name: each.paused for each in of.clusters}
        self._pausing = threading.Lock()
        self._ending = threading.Event()
        self._actors: list[Callable[[random.Random], None]] = [
            *(functools.partial(self._replace_machines, each) for each in of.machines),
            *(functools.partial(self._launch_instances, each) for each in of.pools),
            *(functools.partial(self._pause_often, each) for each in of.clusters if pauses),
        ]
        self._threads = concurrent.futures.ThreadPoolExecutor(len(self._actors))

    def __enter__(self) -> Self:
        self._running = [
            self._threads.submit(actor, random.Random(f"{self._seed}/{index}"))
            for index, actor in enumerate(self._actors)
        ]
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._threads.shutdown()
        self.check()

    @property
    def failures(self) -> list[boots.Boot]:
        return [boot for boot in self.boots if boot.failed]

    def check(self) -> None:
        """Raise the error of any actor that has crashed, since its boots would be missing."""
        for actor in self._running:
            if actor.done():
                actor.result()

    def _replace_machines(self, first: owners.Machine, chance: random.Random) -> None:
        machine: owners.Machine | None = first
        names = (f"{first.name}-{number}" for number in itertools.count(1))
        while machine and self._join(machine, chance):
            machine = self._eventually(functools.partial(self._replace, machine, next(names)))

    def _join(self, machine: owners.Machine, chance: random.Random) -> bool:
        """Take a Machine from its user data to its nodeRef. False if the traffic ends first."""
        data = self._eventually(lambda: _user_data(machine))
        if not data:
            return False
        self._ending.wait(chance.uniform(0, 2 * self._ttl))
        with self._up.needed():
            machine.provision()
            self._record(machine, boots.with_user_data(self._workload, data))
            machine.register_node()
        joined = self._eventually(lambda: objects.dig(machine.read(), "status.nodeRef"))
        return bool(joined) and not self._ending.wait(chance.uniform(0, self._ttl / 6))

    def _replace(self, machine: owners.Machine, name: str) -> owners.Machine | None:
        """Upstream deletes nothing while paused; to the worker, that would be a move."""
        with self._pausing:
            if self._paused[machine.cluster.name]:
                return None
            machine.delete()
        self._workload.kube.delete(f"{workload.NODES}/{machine.namespace}-{machine.name}")
        parent = next(each for each in self._fleet.clusters if each is machine.cluster)
        return parent.add_machine(name, wait=False)

    def _launch_instances(self, group: pool.CloudPool, chance: random.Random) -> None:
        while True:
            launched, data = time.monotonic(), group.launch()
            listed = chance.random() < _LISTED_SHARE and self._list_instance(group.pool)
            self._ending.wait(chance.uniform(0, self._fleet.scale.boot_time))
            with self._up.workload.needed():
                verdict = self._boot_instance(group, data)
                late = not listed and time.monotonic() - launched > self._fleet.scale.join_grace
                self._record(group.pool, verdict, late=late)
                if listed:
                    group.pool.register_node(listed)
            if self._ending.is_set():
                return

    def _list_instance(self, owner: owners.Pool) -> str:
        with self._up.management.needed():
            owner.scale(len(owner.instances()) + 1)
            return owner.add_instance()

    def _boot_instance(self, group: pool.CloudPool, data: bytes) -> controlplane.Join:
        if group is self._fleet.split_pool:
            return boots.with_file(self._workload, self._fleet.stored_file())
        return boots.with_user_data(self._workload, data)

    def _pause_often(self, chosen: cluster.Cluster, chance: random.Random) -> None:
        """Each pause outlasts the TTL, so that only the worker keeps the tokens alive."""
        while not self._ending.wait(chance.uniform(0.2, 3) * self._ttl):
            with self._up.management.needed(), self._pausing:
                chosen.pause()
                self._paused[chosen.name] = True
                self.pauses += 1
            if not self._ending.wait(chance.uniform(1.1, 3) * self._ttl):
                with self._up.management.needed():
                    chosen.unpause()
                    self._paused[chosen.name] = False

    def _record(
        self, owner: owners.Owner, verdict: controlplane.Join, *, late: bool = False
    ) -> None:
        paused = self._paused[owner.cluster.name]
        self.boots.append(boots.Boot(objects.now(), owner.workflow_id, verdict, paused, late))

    def _eventually(self, attempt: Callable[[], T | None]) -> T | None:
        """Return the first truthy result, or None if the traffic ends first."""
        while True:
            with self._up.needed():
                if result := attempt():
                    return result
            if self._ending.wait(1):
                return None


def _user_data(machine: owners.Machine) -> bytes | None:
    return machine.user_data() if objects.dig(machine.config(), "status.dataSecretName") else None
