"""The worker of the last release and this one take over each other's running workflows."""

import subprocess
from pathlib import Path

import pytest

from lab.clouds import aws, capa
from lab.support import wait

LAST_RELEASE = ("0.1.0", "5eef3db")
PATIENCE = 120


@pytest.fixture
def last_release(tmp_path):
    command = ["git", "-C", Path(__file__).parents[2], "archive", LAST_RELEASE[1]]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit of release {LAST_RELEASE[0]}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}


@pytest.mark.extended
def test_an_upgrade_a_rollback_and_an_upgrade_lose_nothing(make_scene, last_release):
    scene = make_scene(ttl=120)
    cloud = scene.cleanup.enter_context(aws.AwsCloud())
    group = capa.AwsPool(scene, cloud, replicas=1)
    group.controller.stop()
    waiting, revoked = (scene.cluster.add_machine(name) for name in ("waiting", "revoked"))
    everyone, first_runs = (group.pool, waiting, revoked), {}

    for turn, release in enumerate((last_release, {}, last_release, {})):
        running = scene.start_worker(env=cloud.env | release, hold="1h", join_grace="10m")
        assert running.lines(event="Started")[0]["logger"] == (
            "worker.service" if release else "worker.service.supervisor"
        )
        for owner in everyone:
            scene.wait_for(owner, timeout=PATIENCE)
            run = scene.temporal.describe(owner.workflow_id).first_run_id
            assert first_runs.setdefault(owner, run) == run
        if turn == 0:
            scene.workload.delete_token(revoked.token())

        # Each worker finds the Cluster as the other left it, and leaves it paused.
        scene.cluster.unpause()
        scene.wait_for(group.pool, state="Ready", timeout=PATIENCE)
        scene.workload.expire_token(group.pool.token())
        scene.workload.expire_token(waiting.token())
        wait.until(lambda: scene.workload.is_valid(waiting.token()), "the restore", PATIENCE)
        wait.until(lambda: group.pool.boot(group.launch()), "the pool to join", PATIENCE)
        scene.cluster.pause()
        for owner in (group.pool, waiting):
            scene.wait_for(owner, state="Paused", timeout=PATIENCE)
        scene.wait_for(revoked, reason="TokenRevoked", timeout=PATIENCE)
        assert scene.workload.token(waiting.token()).remaining > 600
        running.stop()

    events = [event for owner in everyone for event in scene.temporal.events(owner.workflow_id)]
    failures = [event.workflow_task_failed_event_attributes.failure.message for event in events]
    assert not any("determinis" in message.lower() for message in failures), failures
    assert (group.rollouts, scene.workload.token(revoked.token())) == ([], None)
