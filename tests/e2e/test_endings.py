"""A Machine's token ends once a real kubelet has joined with it, and not before."""

import pytest

from lab.controlplane import kubeadm
from lab.machines import control_plane, images
from lab.support import objects, programs, tokens, wait

PATIENCE = 120
# Longer than the lab's join_grace and revoke_delay together.
LONG_ENOUGH_TO_END = 15
JOIN_CONFIG = "/run/kubeadm/kubeadm-join-config.yaml"


@pytest.fixture
def kept_scene(make_scene):
    """Makes a scene with a worker. By default no token expires by itself during a test."""

    def make(ttl=600):
        scene = make_scene(ttl=ttl)
        scene.start_worker(hold=f"{4 * ttl}s")
        return scene

    return make


def kubelet_flag(name, value):
    flags = [{"name": name, "value": value}]
    return objects.nest("joinConfiguration.nodeRegistration.kubeletExtraArgs", flags)


def add_machine(scene, name, *config, **options):
    whole = objects.merge(control_plane.CONFIG, *config)
    return scene.cluster.add_machine(name, provisioned=True, config=whole, **options)


def stays_valid(scene, token, seconds=LONG_ENOUGH_TO_END):
    wait.throughout(lambda: scene.workload.is_valid(token), "a valid token", seconds)


def wait_until_the_worker_ends(scene, token):
    def deleted():
        name = tokens.NAME_PREFIX + tokens.id_of(token)
        writes = scene.cluster.workload_writes()
        return any((write.verb, write.name) == ("delete", name) for write in writes)

    wait.until(deleted, "the worker to delete the token", PATIENCE)
    assert not scene.workload.is_valid(token)


def test_a_kubelet_that_exits_at_start_up_keeps_its_token_until_it_stays_up(kept_scene, boot):
    scene = kept_scene()
    swap_on = {"preKubeadmCommands": ["mount --bind /etc/swaps /proc/swaps"]}
    owner = add_machine(scene, "swapping", kubelet_flag("fail-swap-on", "true"), swap_on)
    swaps = "Filename Type Size Used Priority\n/swap file 1024 0 -2\n"

    machine = boot(
        "swapping", owner.user_data(), provider_id=owner.provider_id, files={"/etc/swaps": swaps}
    )

    def issued():
        return any(map(scene.workload.is_issued, scene.workload.requests_made_with(owner.token())))

    wait.until(issued, "a certificate", PATIENCE)
    stays_valid(scene, owner.token())
    assert "running with swap on is not supported" in machine.journal("kubelet")
    assert scene.status(owner)["state"] != "Joined"

    machine.run("umount", "/proc/swaps")
    assert "This node has joined the cluster" in machine.wait_for_cloud_init()
    scene.workload.wait_for_node("swapping")
    wait_until_the_worker_ends(scene, owner.token())


def test_a_reused_host_keeps_its_token_until_its_new_kubelet_reports(kept_scene, boot):
    scene = kept_scene(ttl=60)
    earlier = add_machine(scene, "host")
    machine = boot("host", earlier.user_data(), provider_id=earlier.provider_id)
    node = scene.workload.wait_for_node("host")
    wait_until_the_worker_ends(scene, earlier.token())
    machine.power_off()
    earlier.delete()

    # Cluster API hands it the Node that was left behind, which is Ready for most of a minute yet.
    owner = scene.cluster.add_machine("next", config=control_plane.CONFIG)
    owner.patch({"spec": {"providerID": earlier.provider_id}})
    wait.until(lambda: objects.dig(owner.read(), "status.nodeRef"), "the earlier Node's nodeRef")
    stays_valid(scene, owner.token(), scene.ttl + 2)
    wait.until(lambda: not scene.workload.is_ready("host"), "the Node to be missed", PATIENCE)
    machine = boot("host", owner.user_data(), provider_id=earlier.provider_id)

    assert "This node has joined the cluster" in machine.wait_for_cloud_init()
    assert scene.workload.wait_for_node("host")["metadata"]["uid"] == node["metadata"]["uid"]
    wait_until_the_worker_ends(scene, owner.token())


def test_a_kubelet_that_waits_for_a_cloud_controller_is_diagnosed(kept_scene, boot):
    scene = kept_scene()
    owner = add_machine(scene, "external", kubelet_flag("cloud-provider", "external"))

    boot("external", owner.user_data())

    scene.workload.wait_for_node("external")
    status = scene.wait_for(owner, state="Blocked", reason="NodeUninitialized", timeout=PATIENCE)
    assert "Node external" in status["message"]
    explained = scene.cli("explain", owner.ref, "-n", scene.namespace, hold="1h").stdout
    assert "Install the cloud controller manager" in " ".join(explained.split())
    wait.until(lambda: not scene.workload.is_valid(owner.token()), "the token to be disarmed")

    # What the cloud controller would do.
    scene.workload.kube.patch("/api/v1/nodes/external", {"spec": {"providerID": owner.provider_id}})
    wait_until_the_worker_ends(scene, owner.token())


def test_a_second_control_plane_machine_keeps_its_token_for_its_last_phase(
    kept_scene, boot, tmp_path
):
    """Up to v1.10, Cluster API can run that phase by itself, and it then repeats the discovery."""
    scene = kept_scene()
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        image = f"{images.REPOSITORY}/{name}:{kubeadm.KUBERNETES_VERSION}"
        files = images.c_library() | {f"/bin/{name}": programs.find(name)}
        (tmp_path / name).write_bytes(images.archive(image, files, {"Env": ["PATH=/bin"]}))
    tmp_path.chmod(0o755)
    keys = scene.workload.shared_keys()
    config = {
        "files": [{"path": path, "content": content} for path, content in keys.items()],
        "preKubeadmCommands": ["for each in /images/*; do ctr -n k8s.io images import $each; done"],
        "joinConfiguration": {
            "skipPhases": ["control-plane-join/mark-control-plane"],
            "nodeRegistration": {
                "ignorePreflightErrors": ["SystemVerification", "ExternalEtcdVersion"],
                "imagePullPolicy": "Never",
            },
        },
    }
    owner = add_machine(scene, "second", config, control_plane=True)

    machine = boot(
        "second", owner.user_data(), provider_id=owner.provider_id, shares={"/images": tmp_path}
    )

    assert "a new control plane instance was created" in machine.wait_for_cloud_init(300)
    scene.workload.wait_for_node("second")
    own_server = f"https://{machine.address}:6443/readyz"
    assert machine.run("curl", "--cacert", "/etc/kubernetes/pki/ca.crt", own_server).stdout == "ok"
    stays_valid(scene, owner.token())

    machine.run("sed", "-i", "/mark-control-plane/d", JOIN_CONFIG)
    phase = ("control-plane-join", "mark-control-plane")
    machine.run("kubeadm", "join", "phase", *phase, f"--config={JOIN_CONFIG}")
    wait_until_the_worker_ends(scene, owner.token())
