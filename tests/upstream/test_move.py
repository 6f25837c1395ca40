"""A real `clusterctl move`: its dry run, and one that takes longer than the TTL."""

import concurrent.futures

import pytest

from lab.capi import move
from lab.clouds import capa
from lab.support import objects, userdata, wait

PATIENCE = 120


def plain(scene):
    return scene.clusterctl("move", *scene.move_arguments())


def wrapped(scene):
    return scene.cli("move", *scene.move_arguments(), env=scene.release.env, timeout=PATIENCE * 2)


def as_a_plugin(scene):
    return scene.clusterctl("tokenkeeper", "move", *scene.move_arguments())


@pytest.mark.parametrize("start", [plain, wrapped, as_a_plugin])
def test_a_pool_can_launch_during_and_after_a_long_move(scene, aws_cloud, start):
    machine = scene.cluster.add_machine("joined", provisioned=True)
    machine.register_node()
    built = capa.AwsPool(scene, aws_cloud, scene.namespace, identity="static")
    pool = built.pool
    pool.annotate({move.BLOCK_MOVE: ""})
    scene.add_management(scene.target)
    built.move_to(scene.target)
    scene.start_worker(scene.source, scene.target, env=aws_cloud.env, hold="10m", join_grace="1m")
    scene.wait_for(pool, state="Ready", can_join=True, timeout=PATIENCE)
    wait.until(lambda: not scene.workload.token(machine.token()), "the join", PATIENCE)
    run = scene.temporal.describe(pool.workflow_id)

    def launchable():
        return scene.workload.is_valid(userdata.token(built.versions()[-1]))

    with concurrent.futures.ThreadPoolExecutor() as background:
        moving = background.submit(start, scene)
        wait.until(lambda: scene.cluster.paused or moving.done(), "the pause", PATIENCE)
        wait.throughout(launchable, "a valid token in the template", scene.ttl + 2)
        assert pool.boot(built.launch())
        held = pool.token()
        pool.annotate({move.BLOCK_MOVE: None})
        while not moving.done():
            wait.throughout(launchable, "a valid token in the template", 1)
    result = moving.result()
    assert result.returncode == 0, result.stderr
    assert ("are safe until" in result.stdout + result.stderr) == (start is not plain)
    assert scene.source.kube.get(pool.path) is None
    scene.follow_move()

    wait.until(lambda: not launchable() or pool.token() != held, "a rotation there", PATIENCE)
    assert launchable()
    scene.wait_for(pool, state="Ready", can_join=True, timeout=PATIENCE)
    wait.until(lambda: userdata.token(built.versions()[-1]) != held, "its publication", PATIENCE)
    assert pool.boot(built.launch())
    wait.until(lambda: objects.dig(machine.read(), "status.nodeRef"), "the nodeRef", PATIENCE)
    assert len([w for w in scene.cluster.workload_writes() if is_creation(w, machine)]) == 1
    assert scene.temporal.describe(pool.workflow_id) == run
    assert built.rollouts == []


def test_a_dry_run_foretells_whether_clusterctl_moves(scene):
    def dry_run():
        arguments = ("move", *scene.move_arguments(), "--dry-run")
        return scene.cli(*arguments, env=scene.release.env, timeout=PATIENCE)

    machine = scene.cluster.add_machine("late", provisioned=True)
    scene.add_management(scene.target)
    scene.start_worker(scene.source, scene.target)
    scene.wait_for(machine, can_join=True, timeout=PATIENCE)

    refused = dry_run()
    assert refused.returncode == 1
    assert "machine/late has no nodeRef" in refused.stderr
    assert plain(scene).returncode == 1

    machine.register_node()
    wait.until(lambda: objects.dig(machine.read(), "status.nodeRef"), "the nodeRef", PATIENCE)
    allowed = dry_run()
    assert allowed.returncode == 0, allowed.stderr
    assert not scene.cluster.paused
    assert scene.target.kube.get(machine.path) is None
    assert wrapped(scene).returncode == 0
    assert scene.target.kube.get(machine.path)


def is_creation(write, machine):
    return write.verb == "create" and write.name.endswith(machine.token_id())
