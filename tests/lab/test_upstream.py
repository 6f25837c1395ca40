"""The stand-ins do what upstream does, and fail where it fails."""

from lab.support import objects, userdata, wait


def test_a_waiting_machines_token_is_extended(make_scene):
    scene = make_scene(ttl=6)
    token = scene.cluster.add_machine("m").token()
    first = scene.workload.token(token).expires

    wait.until(lambda: scene.workload.token(token).expires > first, "an extension")


def test_a_machines_lost_token_is_an_error_loop(any_scene):
    machine = any_scene.cluster.add_machine("m")
    token = machine.token()

    any_scene.workload.delete_token(token)
    machine.annotate({"wake": "up"})

    wait.until(lambda: len(any_scene.bootstrap.errors) >= 3, "repeated errors")
    assert machine.token() == token


def test_only_recent_versions_replace_an_unjoined_pools_lost_token(any_scene):
    pool = any_scene.cluster.add_pool("p", replicas=1)
    bootstrap = any_scene.bootstrap

    any_scene.workload.delete_token(pool.token())
    pool.annotate({"wake": "up"})

    wait.until(lambda: len(bootstrap.errors) >= 3 or bootstrap.rotations, "a reaction")
    assert bool(bootstrap.rotations) == (any_scene.version == "v1.14")


def test_a_joined_pool_is_rotated_and_its_data_secret_overwritten(make_scene):
    scene = make_scene(ttl=6)
    pool = scene.cluster.add_pool("p")
    token = pool.token()
    scene.management.kube.patch(pool.data_path, {"metadata": {"annotations": {"ours": "yes"}}})

    def metadata():
        return scene.management.kube.read(pool.data_path)["metadata"]

    wait.until(lambda: "annotations" not in metadata(), "the data Secret to be overwritten")
    wait.until(lambda: pool.token() != token, "a rotation")
    assert userdata.token(pool.user_data()) != token


def test_file_discovery_gets_no_token(any_scene):
    config = objects.nest("joinConfiguration.discovery.file.kubeConfigPath", "/run/join.yaml")

    pool = any_scene.cluster.add_pool("p", config=config)

    assert not pool.token()
    assert userdata.token(pool.user_data()) is None


def test_a_node_ref_needs_the_exact_provider_id(any_scene):
    unmatched, matched = (any_scene.cluster.add_machine(name, provisioned=True) for name in "ab")

    unmatched.register_node(provider_id=False)
    matched.register_node()

    wait.until(lambda: objects.dig(matched.read(), "status.nodeRef"), "a nodeRef")
    assert objects.dig(unmatched.read(), "status.nodeRef") is None
