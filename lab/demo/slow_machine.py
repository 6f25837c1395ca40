"""Twelve Machines wait for quota, and the bootstrap controller is away for longer than the TTL."""

import concurrent.futures
from collections.abc import Sequence

from lab import upstream
from lab.capi import owners
from lab.demo.take import PATIENCE, TTL, Case, Take
from lab.support import wait

_MACHINES = 12
_BOOTING_AT_ONCE = 3


def play(take: Take) -> str:
    scene = take.scene
    machines = [scene.cluster.add_machine(f"gpu-{n}") for n in range(1, _MACHINES + 1)]
    take.say("Cluster API", f"{_MACHINES} Machines have their tokens, and wait for quota.")
    if take.kept:
        for machine in machines:
            scene.wait_for(machine, reason="AwaitingInfrastructure", timeout=PATIENCE)
        take.report("Watches each of them, and writes nothing while Cluster API renews in time.")

    scene.bootstrap.stop()
    take.say("Cluster API", "Its bootstrap controller is down for two TTLs.")
    take.let_pass(ttls=2)
    _restart_controller(take, machines)

    take.say("cloud", f"The quota is raised, and all {_MACHINES} machines boot.")
    with concurrent.futures.ThreadPoolExecutor(_BOOTING_AT_ONCE) as pool:
        joins = list(pool.map(owners.Machine.boot, machines))
    take.judge(f"all {_MACHINES}", *joins, joined=take.kept)
    if not take.kept:
        return f"None of {_MACHINES} Machines can ever join: a lost token is not made again."

    for machine in machines:
        machine.set_node_ref()
    wait.until(lambda: not _valid(take, machines), "the spent tokens to be deleted", PATIENCE)
    take.report("Each Machine has its nodeRef, so its token is deleted and its workflow ends.")
    take.judge("a second use of a token", machines[0].boot(), joined=False, wanted=False)
    return f"All {_MACHINES} join, and each token ends once it has been used."


def _valid(take: Take, machines: Sequence[owners.Machine]) -> int:
    return sum(take.scene.workload.is_valid(machine.token()) for machine in machines)


def _restart_controller(take: Take, machines: Sequence[owners.Machine]) -> None:
    scene = take.scene
    if take.kept:
        wait.until(lambda: _valid(take, machines) == _MACHINES, "valid tokens", PATIENCE)
        take.report("Renews the tokens in its place.")
    take.say("Kubernetes", f"{_valid(take, machines)} of {_MACHINES} tokens are still valid.")
    restarted = upstream.Bootstrap(scene.management, scene.namespace, TTL).start()
    scene.stand_ins[scene.management] = (restarted, scene.core)
    if take.kept:
        take.say("Cluster API", "The controller is back, and takes over again.")
    else:
        errors = wait.until(lambda: restarted.errors, "the controller's error", PATIENCE)
        take.say("Cluster API", f'The controller is back, and loops on "{errors[0].message}".')


CASE = Case(
    name="slow-machine",
    title="Machines wait longer than their tokens live",
    premise="A Machine's token is made with the Machine, however long its server takes. If one "
    "renewal is missed, Cluster API never makes another.",
    script=play,
    suggestion="explain machine/gpu-1 -n slow-machine-without",
)
