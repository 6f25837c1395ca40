"""Each of the soak's faults once, with machines booting all the while.

The Clusters stay paused, so only the worker keeps their tokens alive. The hold is long because a
restart on a busy machine takes far longer than this TTL would allow.
"""

import time

import pytest

from lab.soak import builds, faults, fleet, run, traffic
from lab.support import wait

# The worker allows a request a quarter of this, and the proxies are slow on a busy machine.
TTL = 36
OUTAGE = 2


def survive(scene, chosen, other_build):
    victims = fleet.Fleet(scene, settings={"hold": "20m", "join_deadline": "20m"})
    waiting = [*victims.machines, *(each.pool for each in victims.pools)]
    for cluster in victims.clusters:
        cluster.pause()
    lapse = time.monotonic() + TTL
    for owner in waiting:
        scene.wait_for(owner, state="Paused", can_join=True, timeout=fleet.PATIENCE)

    with traffic.Traffic(victims, seed=0, pauses=False) as flow:
        for fault in chosen:
            done = run.inject(fault, faults.Stage([victims], other_build), OUTAGE)
            assert not done.error, done
        wait.until(lambda: time.monotonic() > lapse, "upstream's last renewal to run out")

    assert flow.failures == []
    assert {boot.owner for boot in flow.boots} == {owner.workflow_id for owner in waiting}
    assert victims.rollouts == []


@pytest.mark.extended
def test_no_join_fails_when_workers_are_killed_doubled_upgraded_and_rolled_back(
    make_scene, tmp_path
):
    scene = make_scene(ttl=TTL)

    survive(scene, faults.OF_WORKERS, builds.next_release(tmp_path))

    assert any(builds.NEW_FIELD in text for _, text in scene.temporal.histories())
    statuses = {each.status for each in scene.temporal.workflows()}
    assert statuses <= {"RUNNING", "COMPLETED", "CONTINUED_AS_NEW"}


@pytest.mark.extended
def test_no_join_fails_when_temporal_and_the_api_servers_are_killed(make_scene, tmp_path):
    scene = make_scene(ttl=TTL, private=["management", "workload", "temporal"])

    survive(scene, faults.OF_SERVERS, tmp_path)


@pytest.mark.extended
def test_no_join_fails_when_connections_fail_and_a_worker_is_killed(make_scene, tmp_path):
    chosen = (*faults.OF_CONNECTIONS, faults.kill_worker, faults.two_replicas)

    survive(make_scene(ttl=TTL), chosen, tmp_path)
