"""This release takes over the last one's running workflows."""

import json
import subprocess
from pathlib import Path

import pytest

from lab.clouds import aws, azure, capa, capz
from lab.support import tokens, userdata, wait

LAST_RELEASE = ("0.2.0", "57c9c12")
PATIENCE = 120
SETTINGS = {"hold": "1h", "join_grace": "10m", "provider_resync": "10m"}


@pytest.fixture
def last_release(tmp_path):
    command = ["git", "-C", Path(__file__).parents[2], "archive", LAST_RELEASE[1]]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit of release {LAST_RELEASE[0]}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}


@pytest.mark.extended
def test_no_token_dies_or_comes_back_in_a_rolling_upgrade(make_scene, last_release):
    scene = make_scene(ttl=900)
    workload = scene.workload
    amazon = scene.cleanup.enter_context(aws.AwsCloud())
    microsoft = scene.cleanup.enter_context(azure.AzureCloud())
    group = capa.AwsPool(scene, amazon, replicas=1)
    group.controller.stop()
    scale_set = capz.AzurePool(scene, microsoft, "set", cluster=scene.add_cluster("azure"))
    waiting, revoked, joined = map(scene.cluster.add_machine, ("waiting", "revoked", "joined"))
    moving = scene.add_cluster("moving").add_machine("moving")
    running = (group.pool, scale_set.pool, waiting, revoked, moving)
    env, changes = amazon.env | microsoft.env, scene.watch_tokens()

    old = scene.start_worker(env=env | last_release, **SETTINGS)
    assert old.lines(event="Started", logger="worker.service.supervisor")
    for owner in (*running, joined):
        scene.wait_for(owner, can_join=True, timeout=PATIENCE)
    published = scale_set.pool.token()
    workload.age_token(published, 400)  # CABPK rotates it, and the scale set keeps it.
    scene.bootstrap.enqueue("KubeadmConfig", scale_set.pool.name)
    wait.until(lambda: old.lines(action="Hold", token=tokens.id_of(published)), "a hold", PATIENCE)
    workload.delete_token(revoked.token())
    joined.set_node_ref()
    wait.until(lambda: not workload.token(joined.token()), "the spent token to end", PATIENCE)
    scene.cluster.pause()
    scene.temporal.signal(moving.workflow_id, "move-started")
    shown = {group.pool: "Paused", waiting: "Paused", revoked: "Blocked", moving: "Moving"}
    for owner, state in shown.items():
        scene.wait_for(owner, state=state, timeout=PATIENCE)
    needed = [published, group.pool.token(), waiting.token(), moving.token()]
    cloud_writes = (len(group.writes), len(scale_set.writes))

    new = scene.start_worker(env=env, **SETTINGS)
    for owner in running:
        wait.until(lambda o=owner: migrated(new, o), f"the migration of {owner}", PATIENCE)
    old.stop()

    for token in needed:
        workload.age_token(token, 600)
    wait.until(lambda: min(workload.token(t).remaining for t in needed) > 901, "holds", PATIENCE)
    for owner, state in shown.items():
        scene.wait_for(owner, state=state, timeout=PATIENCE)
    assert userdata.token(scale_set.versions()[-1]) == published
    scene.cluster.unpause()
    scene.wait_for(group.pool, state="Ready", can_join=True, timeout=PATIENCE)
    scene.wait_for(revoked, reason="TokenRevoked", timeout=PATIENCE)
    assert waiting.boot() and group.pool.boot(group.launch())

    assert changes.lapses(*needed) == []
    assert [workload.token(each.token()) for each in (revoked, joined)] == [None, None]
    assert new.lines(action="Restore") == []
    assert not any("safety_net" in line for line in new.lines())
    assert (len(group.writes), len(scale_set.writes)) == cloud_writes
    assert group.rollouts + scale_set.rollouts == []
    assert [len(migrated(new, owner)) for owner in running] == [1] * len(running)
    said = scene.cli("history", waiting.ref, "-n", scene.namespace, "-o", "json", **SETTINGS).stdout
    states = [each for each in json.loads(said) if each["type"] == "state"]
    assert [each["what"] for each in states] == ["Waiting", "Paused", "Waiting"]
    assert states[0]["run"] != states[-1]["run"]


def migrated(worker, owner):
    return worker.lines(event="Migrated an earlier release's run", owner=owner.workflow_id)
