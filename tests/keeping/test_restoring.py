"""A needed token that lapsed returns with the same value. One deleted on purpose does not."""

from lab.support import objects, tokens, wait


def test_cleaned_up_tokens_return_with_the_same_value(make_scene, api_version):
    scene = make_scene(api_version=api_version)
    machine = scene.cluster.add_machine("machine")
    pool = scene.add_cluster("paused").add_pool("pool", replicas=1)
    pool.cluster.pause()
    scene.bootstrap.stop()
    launched_with = {owner: owner.user_data() for owner in (machine, pool)}
    values = [owner.token() for owner in launched_with]

    def assert_lost_then_restored_by(start_worker):
        wait.until(lambda: not any(map(scene.workload.token, values)), "the cleaner")
        scene.bootstrap.errors.clear()
        scene.bootstrap.start()
        wait.until(lambda: len(scene.bootstrap.errors) > 1, "upstream's error loop")
        assert not machine.boot()

        start_worker()

        wait.until(lambda: all(map(scene.workload.is_valid, values)), "the same values", 60)
        for owner, user_data in launched_with.items():
            assert owner.boot(user_data)
        assert_upstream_recovers(scene, machine)

    for value in values:
        scene.workload.expire_token(value)
    assert_lost_then_restored_by(lambda: scene.start_worker(hold="14s"))

    scene.workers[0].kill()
    scene.bootstrap.stop()
    assert_lost_then_restored_by(scene.workers[0].start)


def assert_upstream_recovers(scene, machine):
    name, since = tokens.NAME_PREFIX + machine.token_id(), objects.now()
    wait.until(
        lambda: any(
            (write.verb, write.name, write.status) == ("update", name, 200)
            for write in scene.workload.writes(since=since)
        ),
        "upstream to extend the token again",
    )
    assert [e for e in scene.bootstrap.errors if e.time > since and "not found" in e.message] == []


def test_a_token_deleted_on_purpose_stays_dead_also_with_an_empty_temporal(make_scene):
    scene = make_scene(ttl=300)
    watched, unwatched = (scene.cluster.add_machine(name) for name in ("watched", "unwatched"))
    machines = (watched, unwatched)
    worker = scene.start_worker(hold="10m")
    for machine in machines:
        scene.wait_for(machine, can_join=True)

    scene.workload.delete_token(watched.token())
    scene.wait_for(watched, state="Blocked", reason="TokenRevoked", can_join=False)
    worker.stop()
    scene.workload.delete_token(unwatched.token())
    worker.start()
    scene.wait_for(unwatched, reason="TokenRevoked", timeout=60)
    assert {m.token_id() for m in machines} <= set(scene.workload.revocations())
    worker.stop()

    lapsed = scene.cluster.add_machine("lapsed")
    scene.workload.expire_token(lapsed.token())
    scene.temporal = scene.new_temporal()
    scene.start_worker(hold="10m")

    scene.wait_for(lapsed, can_join=True)
    for machine in machines:
        status = scene.wait_for(machine, state="Blocked", reason="TokenRevoked")
        assert f"tokenkeeper restore {machine.ref}" in status["remedy"]
        assert scene.workload.token(machine.token()) is None
    assert not watched.boot()


def test_a_users_own_token_is_renewed_but_never_restored_ended_or_given_an_expiry(make_scene):
    scene = make_scene(ttl=60)
    eternal, expiring, missing = machines = [
        scene.cluster.add_machine(name, token=tokens.generate())
        for name in ("eternal", "expiring", "missing")
    ]
    scene.bootstrap.stop()
    scene.cluster.pause()
    scene.workload.create_token(eternal.token())
    scene.workload.create_token(expiring.token(), ttl=300)
    scene.start_worker(hold="1h")

    scene.wait_for(missing, state="Blocked", reason="UserTokenDead")
    wait.until(lambda: scene.workload.token(expiring.token()).remaining > 300, "the renewal")
    scene.wait_for(eternal, reason="HeldForPause")
    scene.cluster.unpause()
    for machine in machines:
        machine.set_node_ref()
    wait.until(
        lambda: all(scene.temporal.describe(m.workflow_id).status == "COMPLETED" for m in machines),
        "the workflows to complete",
    )

    assert scene.workload.token(missing.token()) is None
    assert scene.workload.token(eternal.token()).expires is None
    assert eternal.boot()
    assert expiring.boot()
    assert {(write.verb, write.name) for write in scene.cluster.workload_writes()} == {
        ("patch", tokens.NAME_PREFIX + expiring.token_id())
    }
