"""`observe` writes nothing, and going to `off` hands everything back to Cluster API."""

import pytest

from lab import controlplane
from lab.clouds import aws, azure, capa, capz
from lab.support import tokens, userdata, wait

MODE = "capi-tokenkeeper/mode"


def completed(scene, owner):
    run = scene.temporal.describe(owner.workflow_id)
    return run and run.status == "COMPLETED"


def test_observe_reports_what_it_would_write_and_writes_nothing(calm_scene):
    scene, frozen = calm_scene, calm_scene.add_cluster("frozen")
    cloud = scene.cleanup.enter_context(aws.AwsCloud())
    group = capa.AwsPool(scene, cloud)
    group.controller.stop()
    scene.workload.expire_token(group.pool.token())
    scene.bootstrap.enqueue("KubeadmConfig", group.name)
    joined, dead = scene.cluster.add_machine("joined"), frozen.add_machine("dead")
    joined.set_node_ref()
    frozen.pause()
    scene.workload.expire_token(dead.token())
    running = scene.start_worker(mode="observe", env=cloud.env)

    def would(verb, owner):
        lines = running.lines(event="Would write", owner=owner.workflow_id)
        return any(write.startswith(verb) for line in lines for write in line["pending"])

    wait.until(lambda: would("Restore", dead) and would("Delete", joined), "its log lines", 60)
    scene.wait_for(group.pool, reason="PublishedTokenDead", timeout=90)
    wait.until(lambda: running.metric("tokenkeeper_owners", state="Blocked") == 2, "the gauge", 90)
    assert running.stop() == 0
    assert (
        scene.management.writes(user=controlplane.management.WORKER_USER, namespace=scene.namespace)
        == []
    )
    assert scene.cluster.workload_writes() + frozen.workload_writes() + cloud.writes == []


@pytest.mark.parametrize("how", ["annotation", pytest.param("setting", marks=pytest.mark.extended)])
def test_off_publishes_brings_expiries_down_and_ends_the_workflows(calm_scene, how):
    scene, frozen = calm_scene, calm_scene.add_cluster("frozen")
    cloud = scene.cleanup.enter_context(azure.AzureCloud())
    scale_set = capz.AzurePool(scene, cloud)
    pool, machine = scale_set.pool, frozen.add_machine("machine")
    first = pool.token()
    frozen.pause()
    running = scene.start_worker(env=cloud.env)
    scene.wait_for(pool, state="Ready", can_join=True, timeout=90)

    # With less than half of its life left, upstream rotates it. The scale set keeps the old one.
    aged = {"stringData": {"expiration": tokens.expiration(scene.ttl * 0.4)}}
    scene.workload.kube.patch(tokens.path(first), aged)
    scene.bootstrap.enqueue("KubeadmConfig", pool.name)
    held = (first, machine.token())
    wait.until(
        lambda: all(scene.workload.token(t).remaining > scene.ttl + 1 for t in held), "holds"
    )
    assert userdata.token(scale_set.versions()[-1]) == first != pool.token()

    if how == "annotation":
        scene.cluster.annotate({MODE: "off"})
        machine.annotate({MODE: "off"})
    else:
        running.stop()
        scene.start_worker(mode="off", env=cloud.env)
    wait.until(lambda: completed(scene, pool) and completed(scene, machine), "the hand-back", 90)

    assert scale_set.versions()[-1] == pool.user_data()
    assert all(0 < scene.workload.token(token).remaining <= scene.ttl + 1 for token in held)
    assert pool.boot(scale_set.launch())
    assert scale_set.rollouts == []
    wait.throughout(lambda: completed(scene, pool), "no new workflow", 2)


def test_an_annotation_outranks_the_setting_and_a_mistyped_one_is_named(calm_scene):
    scene = calm_scene
    chosen, mistyped = scene.cluster.add_machine("chosen"), scene.cluster.add_machine("mistyped")
    chosen.annotate({MODE: "keep"})
    mistyped.annotate({MODE: "kepe"})
    scene.cluster.pause()
    scene.start_worker(mode="observe")
    scene.wait_for(chosen, state="Paused", mode="keep")
    scene.wait_for(mistyped, reason="ModeInvalid", mode="observe")
    written = {write.name for write in scene.cluster.workload_writes()}
    assert written == {f"bootstrap-token-{chosen.token_id()}"}
