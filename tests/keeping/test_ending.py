"""A Machine's token ends with its need, and nothing brings it back."""

import datetime

from lab.controlplane import workload
from lab.support import objects, tokens, wait

REVOKE_DELAY = datetime.timedelta(seconds=3)


def test_a_token_is_deleted_revoke_delay_after_its_machine_joins_or_is_deleted(make_scene):
    scene = make_scene(ttl=300)
    joining, doomed, waiting = (
        scene.cluster.add_machine(name) for name in ("joining", "doomed", "waiting")
    )
    names = {machine: tokens.NAME_PREFIX + machine.token_id() for machine in (joining, doomed)}
    user_data = joining.user_data()
    scene.start_worker(hold="10m", revoke_delay=f"{REVOKE_DELAY.seconds}s")
    for machine in names:
        scene.wait_for(machine, can_join=True)

    before = objects.now()
    joining.set_node_ref()
    doomed.delete()
    wait.until(
        lambda: all(scene.temporal.describe(m.workflow_id).status == "COMPLETED" for m in names),
        "both workflows to complete",
    )

    deletions = [write for write in scene.cluster.workload_writes() if write.verb == "delete"]
    assert sorted(write.name for write in deletions) == sorted(names.values())
    assert all(write.time >= before + REVOKE_DELAY for write in deletions)
    assert scene.status(joining)["state"] == "Joined"
    assert not joining.boot(user_data)
    assert waiting.boot()


def test_machines_that_joined_long_ago_start_no_workflow_even_with_their_status_wiped(scene):
    paused = scene.add_cluster("paused")
    old = [
        scene.cluster.add_machine("old"),
        paused.add_machine("old-paused"),
        paused.add_machine("old-without-node"),
    ]
    for machine in old:
        machine.set_node_ref()
    scene.core.stop()
    scene.bootstrap.stop()
    for machine in old:
        scene.workload.delete_token(machine.token())
    scene.workload.kube.delete(f"{workload.NODES}/{scene.namespace}-old-without-node")
    scene.bootstrap.start()
    waiting = [each.add_machine(f"waiting-{each.name}") for each in (scene.cluster, paused)]
    scene.start_worker()
    for machine in waiting:
        scene.wait_for(machine, can_join=True)

    paused.pause()
    for machine in old:
        machine.wipe_status()
    scene.wait_for(waiting[1], state="Paused")

    wait.throughout(
        lambda: not any(scene.workload.token(machine.token()) for machine in old),
        "the old tokens to stay dead",
        4,
    )
    assert [scene.temporal.describe(machine.workflow_id) for machine in old] == [None] * len(old)
