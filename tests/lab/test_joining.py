"""kubeadm and the token cleaner are real, so their verdicts can be trusted."""

import pytest

from lab.support import userdata, wait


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
