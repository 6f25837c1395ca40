"""The real controllers have the gaps that the product fills, and that the stand-ins copy."""

from lab.clouds import capa, capz
from lab.support import objects, userdata, wait

PATIENCE = 90


def test_a_long_pause_loses_every_token_and_few_come_back(scene, aws_cloud):
    machine = scene.cluster.add_machine("slow")
    unjoined = scene.cluster.add_pool("unjoined", replicas=1)
    joined = capa.AwsPool(scene, aws_cloud, scene.namespace)
    owners = (machine, unjoined, joined.pool)

    scene.cluster.pause()
    wait.until(
        lambda: not any(scene.workload.token(each.token()) for each in owners),
        "the cleaner to take every token",
        PATIENCE,
    )
    assert "JWS" in joined.pool.boot(joined.launch()).error
    lost = {each: each.token() for each in owners}
    scene.cluster.unpause()

    wait.until(lambda: joined.pool.token() != lost[joined.pool], "a new token", PATIENCE)
    wait.until(lambda: len(scene.manager().errors("slow")) >= 3, "an error loop", PATIENCE)
    assert machine.token() == lost[machine]
    assert not machine.boot()
    if scene.release.minor >= 10:
        wait.until(lambda: unjoined.token() != lost[unjoined], "a new token", PATIENCE)
    else:
        wait.until(lambda: len(scene.manager().errors("unjoined")) >= 3, "errors", PATIENCE)
        assert unjoined.token() == lost[unjoined]


def test_a_rotation_leaves_a_scale_set_stale_and_overwrites_the_data_secret(scene, azure_cloud):
    built = capz.AzurePool(scene, azure_cloud)
    published = userdata.token(built.launch())
    scene.management.kube.patch(
        built.pool.data_path, {"metadata": {"annotations": {"ours": "yes"}}}
    )

    wait.until(lambda: not scene.workload.token(published), "the old token to lapse", PATIENCE)

    assert not built.pool.boot(built.launch())
    assert built.pool.token() != published
    assert "annotations" not in scene.management.kube.read(built.pool.data_path)["metadata"]


def test_a_token_is_extended_without_a_node_ref_and_not_revoked_with_one(scene):
    stuck, joined = (scene.cluster.add_machine(name, provisioned=True) for name in ("a", "b"))
    users = scene.workload.create_token()
    scene.cluster.add_machine("c", token=users.value)
    recorded = scene.watch_tokens()

    stuck.register_node(provider_id=False)
    joined.register_node()

    wait.until(lambda: objects.dig(joined.read(), "status.nodeRef"), "a nodeRef", PATIENCE)
    wait.until(lambda: len(recorded.lapses(joined.token())) == 2, "a lapse", PATIENCE)
    assert [lapse.kind for lapse in recorded.lapses(joined.token())] == ["expired", "gone"]
    assert objects.dig(stuck.read(), "status.nodeRef") is None
    assert stuck.boot()
    assert scene.workload.token(users.value).expires is not None
