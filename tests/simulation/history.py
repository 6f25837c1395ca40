"""What can happen to an owner. Each step is played in a world with the worker or without it."""

import datetime as dt
import random

from tests.simulation.keeper import Keeper
from tests.simulation.world import HOST, START, World
from tokenkeeper import observation
from tokenkeeper.plans import MoveSignal

SECOND, MINUTE = dt.timedelta(seconds=1), dt.timedelta(minutes=1)
SPANS = (0.05, 1, 1, 4, 9, 16, 40, 130)
FLAGS = (False, True)
CLUSTERS = ("workload", "workload", "management")

ANY_OWNER = {
    "wait": (6, SPANS),
    "launch": (3, [None]),
    "boot": (2, (True, True, False)),
    "pause": (2, FLAGS),
    "annotate_paused": (1, FLAGS),
    "delete": (0.5, [None]),
    "put_back": (1, [None]),
    "snapshot": (1.5, CLUSTERS),
    "restore_etcd": (1.5, CLUSTERS),
    "fail_next_write": (1, ("refused", "answer lost", "create fails")),
    "set_mode": (1.5, ("off", "observe", "keep", "full", "full", "full")),
    "move": (1, ("shared Temporal", "own Temporal", "stale copy", "no worker")),
    "worker_up": (1.5, (False, True, True)),
    "upstream_up": (0.7, (False, True, True)),
    "lose_temporal": (0.5, [None]),
    "revoke": (0.4, ("command", "by hand")),
}
MACHINES = {
    "node_ready": (1, FLAGS),
    "delete_stale_node": (0.5, [None]),
    "neighbour_registers": (1.5, [None]),
    "replace": (1, FLAGS),
}
POOLS = {"edit_config": (2, [None]), "cloud_up": (0.7, (False, True, True))}
EPISODES = (
    [("snapshot", "workload"), ("revoke", "command"), ("restore_etcd", "workload"), ("wait", 4)],
    [("move", "no worker"), ("edit_config", None), ("wait", 130)],
    [("launch", None), ("boot", False), ("wait", 1), ("set_mode", "off")],
    [("launch", None), ("boot", True), ("wait", 1), ("boot", True)],
)
"""Steps that matter together, and that chance alone would seldom put in a row."""


def generate(shape, seed, length):
    """Steps as (name, argument). One that does not apply when its turn comes does nothing."""
    chance = random.Random(f"{shape}/{seed}")
    is_pool = World(shape, dt.timedelta(0)).is_pool
    steps = ANY_OWNER | (POOLS if is_pool else MACHINES)
    names = chance.choices(list(steps), [weight for weight, _ in steps.values()], k=length)
    reused = [] if is_pool else [("reuse_host", chance.choice((None, None, True, False, False)))]
    history = [(name, chance.choice(steps[name][1])) for name in names]
    at = chance.randrange(length)
    if at < length / 3:
        history[at:at] = chance.choice(EPISODES)
    return reused + history


class Play:
    """One world, and the keepers in it: none for Cluster API alone."""

    def __init__(self, shape, *, with_worker):
        self.world = World(shape, dt.timedelta(0))
        self.keepers = [Keeper(self.world)] if with_worker else []
        self.burnt = set()
        """The tokens that a person has revoked."""

    @property
    def keeper(self):
        """The one whose management cluster has the owner."""
        return next((k for k in self.keepers if k.management == self.world.management), None)

    def play(self, name, argument):
        getattr(self, name)(*([] if argument is None else [argument]))
        self.world.changes += 1
        self.wait(0.05)

    def wait(self, minutes):
        world, end = self.world, self.world.now + minutes * MINUTE
        while True:
            for keeper in self.keepers:
                keeper.tick()
            if world.now >= end:
                return
            times = (end, world.next_event(), *(keeper.next_event() for keeper in self.keepers))
            world.now = max(world.now, min(filter(None, times)))
            world.tick()

    def reuse_host(self, ready=None):
        if ready is not None:
            self.world.nodes[HOST] = observation.Node(
                name=HOST,
                created=START - 900 * MINUTE,
                provider_id=HOST,
                ready=ready,
                control_plane=True,
            )

    def launch(self):
        world = self.world
        if not world.deleted and (world.is_pool or not world.instances):
            world.launch()
            world.reconcile()

    def boot(self, provider_id):
        for instance in self.world.instances:
            self.world.boot(instance, provider_id=provider_id or self.world.is_pool)
        self.world.reconcile()

    def node_ready(self, ready):
        self.world.change_node(HOST, ready=ready)

    def delete_stale_node(self):
        if not any(each.registered for each in self.world.instances):
            self.world.nodes.pop(HOST, None)

    def neighbour_registers(self):
        """With the Machine's address. It is matched to its own Machine a minute later."""
        self.world.nodes["neighbour"] = observation.Node(name="neighbour", created=self.world.now)
        self.play("wait", 0)
        self.wait(1)
        del self.world.nodes["neighbour"]

    def pause(self, paused):
        self.world.paused = paused
        self.world.reconcile()

    def annotate_paused(self, paused):
        self.world.annotated_paused = paused

    def delete(self):
        if not self.world.paused:
            for keeper in self.keepers:
                keeper.see_departure()
            self.world.deleted = True

    def put_back(self):
        if self.world.deleted:
            self.world.deleted = False
            self.world.new_uid()
            self.world.reconcile()

    def replace(self, unwatched):
        """By a Machine of the same name, with a new token and the same host, reinstalled."""
        world = self.world
        if world.paused or not world.upstream_up:
            return
        for keeper in () if unwatched else self.keepers:
            keeper.see_departure()
        world.new_uid()
        world.deleted, world.instances, world.provisioned_at = False, [], None
        world.spec = world.upstream_token()
        world.data = type(world.data)(0, world.spec)
        world.change_node(HOST, ready=False)
        world.reconcile()

    def edit_config(self):
        self.world.wanted_provisioning += 1

    def snapshot(self, cluster):
        self.world.snapshot(cluster)

    def restore_etcd(self, cluster):
        self.world.restore(cluster)
        self.world.tick()

    def move(self, target):
        """The target's worker shares our Temporal, has its own, or does not exist."""
        world, source = self.world, self.keeper
        if world.deleted or world.paused:
            return
        if source:
            source.signal = MoveSignal.STARTED
        self.play("pause", True)
        if source and target == "stale copy":
            source.stale_copy = source.copy()
        for keeper in self.keepers:
            keeper.departed = None
        world.management = f"management-{next(world.launches)}"
        world.new_uid()
        if source and target == "shared Temporal":
            source.management = world.management
        elif self.keepers and target != "no worker":
            self.keepers.append(Keeper(world))
            self.keepers[-1].up = self.keepers[0].up
        self.play("wait", 0)
        self.wait(1)
        self.pause(False)
        if source:
            source.signal = MoveSignal.FAILED if target == "stale copy" else MoveSignal.FINISHED

    def revoke(self, how):
        """A delete by hand counts only where the worker could tell it from the token cleaner."""
        world, token = self.world, self.world.boot_token
        if not self.keepers or not world.valid(token, 3 * MINUTE):
            return
        if how == "command":
            world.list_as_revoked(token)
        world.remove(token)
        self.burnt.add(token)

    def set_mode(self, mode):
        self.world.mode = mode

    def upstream_up(self, up):
        self.world.upstream_up = up

    def cloud_up(self, up):
        self.world.cloud_up = up

    def worker_up(self, up):
        for keeper in self.keepers:
            if up and not keeper.up:
                keeper.departed = None
                self.world.deletions.clear()
            keeper.up = up

    def lose_temporal(self):
        for keeper in self.keepers:
            keeper.forget()

    def fail_next_write(self, fault):
        for keeper in self.keepers:
            keeper.fault = fault
