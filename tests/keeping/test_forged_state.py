"""Temporal schedules, and never authorises: a workflow with edited state changes no token."""

from temporalio import common

from lab import temporal
from lab.support import objects, wait

PATIENCE = 90
LONG_AGO = "2020-01-01T00:00:00Z"


def restart_with(scene, owner, stored, claims):
    """As `temporal workflow start` would, with what the `state` query gave."""
    edited = objects.merge(stored, {"owner": owner.workflow_id, "memory": claims}) | {"status": {}}
    before = scene.temporal.describe(owner.workflow_id)
    temporal.call(
        scene.temporal.client.start_workflow(
            "TokenKeeper",
            edited,
            id=owner.workflow_id,
            task_queue="tokenkeeper.v2",
            id_conflict_policy=common.WorkflowIDConflictPolicy.TERMINATE_EXISTING,
        )
    )
    wait.until(lambda: scene.status(owner), f"a reconcile of {owner}", PATIENCE)
    assert scene.temporal.describe(owner.workflow_id).run_id != before.run_id


def state_of(scene, owner):
    return temporal.call(
        scene.temporal.client.get_workflow_handle(owner.workflow_id).query("state")
    )


def test_edited_state_ends_extends_and_restores_nothing(make_scene):
    scene = make_scene(ttl=300)
    names = ("spent", "revoked", "joined", "garbled")
    spent, revoked, joined, garbled = machines = [scene.cluster.add_machine(name) for name in names]
    pool = scene.cluster.add_pool("pool")
    admins = scene.workload.create_token(ttl=60)
    scene.cleanup.callback(scene.workload.delete_token, admins.id)
    running = scene.start_worker(hold="1h", revoke_delay="1s")
    for owner in (*machines, pool):
        scene.wait_for(owner, can_join=True, timeout=PATIENCE)
    stored = {owner: state_of(scene, owner) for owner in (*machines, pool)}
    assert all("seal" in each["memory"] for each in stored.values())
    joined.set_node_ref()
    wait.until(lambda: not scene.workload.token(joined.token()), "its token to end", PATIENCE)
    since, now = objects.now(), objects.timestamp(objects.now())

    for owner, claims in {
        spent: {"tokens": {spent.token_id(): {"spent_at": LONG_AGO}}},
        revoked: {"revocations": {revoked.token_id(): LONG_AGO}},
        joined: {"tokens": {joined.token_id(): {"requested_at": now}}},
        garbled: {"tokens": "garbled"},
        pool: {"tokens": {admins.id: {"born": now}}, "template": {"candidates": [admins.id]}},
    }.items():
        restart_with(scene, owner, stored[owner], claims)

    for owner in (spent, revoked, garbled, pool):
        scene.wait_for(owner, can_join=True, timeout=PATIENCE)
    assert scene.cluster.workload_writes(since) == []
    assert scene.workload.token(admins.id) in (admins, None)
    assert scene.workload.token(joined.token()) is None
    assert spent.boot() and revoked.boot() and not running.lines(action="RecordRevocation")
