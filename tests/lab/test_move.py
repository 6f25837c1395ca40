"""The lab's move has the effects of clusterctl's."""

import pytest

from lab.capi import move
from lab.support import objects, wait


def test_a_move_gives_new_uids_and_drops_status_until_the_unpause(make_scene):
    scene = make_scene(ttl=300)  # Nobody renews a token during the move.
    machine, pool = scene.cluster.add_machine("m"), scene.cluster.add_pool("p", replicas=1)
    machine.set_node_ref()
    uid, token = machine.read()["metadata"]["uid"], pool.token()
    moving = scene.move()

    moving.run(until="delete-half")
    assert scene.source.kube.get(scene.source.path("Cluster", scene.namespace, "cluster"))
    assert scene.management is scene.target
    assert scene.cluster.paused
    assert machine.read()["metadata"]["uid"] != uid
    assert "status" not in machine.read()

    moving.run()
    wait.until(lambda: objects.dig(machine.read(), "status.nodeRef"), "the nodeRef to return")
    pool.wait_for_data()
    assert scene.source.kube.items(scene.source.path("Secret", scene.namespace)) == []
    assert pool.token() == token
    assert pool.boot().ok


def test_a_failed_move_can_be_retried_and_reversed(scene):
    pool = scene.cluster.add_pool("p")
    moving = scene.move()

    moving.run(until="create-half")
    moving.retry()
    scene.move().run()

    assert scene.management is scene.source
    pool.wait_for_data()


def test_a_move_through_a_directory_leaves_two_live_copies(scene, tmp_path):
    pool = scene.cluster.add_pool("p")
    moving = scene.move()

    moving.to_directory(tmp_path)
    assert not scene.cluster.paused
    moving.from_directory(tmp_path)

    assert pool.management is scene.target
    pool.wait_for_data()


def test_a_machine_that_has_not_joined_stops_the_move(scene):
    scene.cluster.add_machine("m")

    with pytest.raises(move.MoveRefusedError, match="Machine m has no nodeRef"):
        scene.move().run()
