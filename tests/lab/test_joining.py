"""kubeadm and the token cleaner are real, so their verdicts can be trusted."""

import base64

import pytest
from cryptography import x509

from lab.controlplane import workload
from lab.support import kube, tokens, userdata, wait


@pytest.mark.parametrize("data_format", userdata.FORMATS)
def test_a_machine_joins_with_the_token_in_its_user_data(scene, data_format):
    machine = scene.cluster.add_machine("m", format=data_format)

    assert userdata.token(machine.user_data()) == machine.token()
    assert machine.boot().ok


def test_a_pause_kills_the_token_and_only_its_value_brings_it_back(make_scene):
    scene = make_scene(ttl=6)
    recorder = scene.watch_tokens()
    machine = scene.cluster.add_machine("m")

    scene.cluster.pause()
    wait.until(lambda: len(recorder.lapses()) == 2, "the cleaner to take the token")

    assert [lapse.kind for lapse in recorder.lapses()] == ["expired", "gone"]
    assert "could not find a JWS signature" in machine.boot().error
    scene.workload.create_token(machine.token(), ttl=60)
    assert machine.boot().ok


def test_file_discovery_is_judged_by_the_token_in_the_file(scene, tmp_path):
    path = tmp_path / "discovery.yaml"
    path.write_text(scene.workload.discovery_file(scene.cluster.add_machine("m").token()))
    assert scene.workload.join_with_file(path).ok

    path.write_text(scene.workload.discovery_file("nosuch.0123456789abcdef"))
    assert "Unauthorized" in scene.workload.join_with_file(path).error


def test_a_token_buys_a_real_certificate_and_a_dead_one_does_not(scene):
    token = scene.cluster.add_machine("machine").token()
    name = scene.workload.obtain_certificate(token, "host")

    request = scene.workload.kube.read(f"{workload.CERTIFICATE_REQUESTS}/{name}")
    issued = x509.load_pem_x509_certificate(base64.b64decode(request["status"]["certificate"]))
    assert request["spec"]["username"] == f"system:bootstrap:{tokens.id_of(token)}"
    assert "CN=system:node:host" in issued.subject.rfc4514_string()
    with pytest.raises(kube.KubeError, match="401"):
        scene.workload.request_certificate(tokens.generate(), "host")
