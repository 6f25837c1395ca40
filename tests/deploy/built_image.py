"""`./dev image`: builds deploy/Dockerfile, and runs the worker from it as the chart would.

The build downloads packages and needs root, so this file's name keeps it out of other runs.
"""

import shutil
import tomllib

import psutil
import pytest

from lab.clouds import aws, capa
from lab.support import process, wait
from tests.deploy import buildah, chart, test_installed
from tests.deploy.release import Release

pytestmark = pytest.mark.timeout(1800)

USER = 65532


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("buildah")
    yield buildah.BuiltImage(directory)
    shutil.rmtree(directory)


def test_it_holds_this_release_and_no_build_tool_of_ours(image):
    version = tomllib.loads((chart.ROOT / "pyproject.toml").read_text())["project"]["version"]
    listed = image.run("sh", "-c", "ls / /opt/tokenkeeper/lib/*/site-packages").split()

    assert image.run("tokenkeeper", "--version") == version
    assert {"worker", "temporalio"} <= set(listed)
    assert not {"source", "lab", "moto", "hatchling"} & set(listed)


def test_the_worker_renews_and_publishes_and_writes_only_to_its_mounts(make_scene, image):
    scene = make_scene(ttl=18, private=["management"])
    cloud = scene.cleanup.enter_context(aws.AwsCloud())
    release = Release(scene, image, {"settings": test_installed.SETTINGS})
    release.add_secret("aws", cloud.env)
    release.install({"envFrom": [{"secretRef": {"name": "aws"}}]})
    pod = release.kubelet.start_worker()
    *_, inside = psutil.Process(pod.process.pid).children(recursive=True)
    scene.cleanup.callback(lambda: process.alive(inside) and inside.kill())

    machine = scene.cluster.add_machine("machine")
    pool = capa.AwsPool(scene, cloud, "asg", identity="role", cluster=scene.add_cluster("a"))
    for controller in (scene.bootstrap, pool.controller):
        controller.stop()
    first = pool.pool.token()

    wait.until(lambda: test_installed.renewed(machine), "a renewal", 90)
    test_installed.wait_for_a_new_token_in_the_cloud(pool, first)
    assert machine.boot().ok
    assert "asg" in release.kubelet.exec(pod, "status").stdout
    assert inside.cmdline()[-2:] == ["/opt/tokenkeeper/bin/tokenkeeper", "run"]
    assert (inside.uids().effective, inside.gids().effective) == (USER, USER)

    inside.terminate()
    assert pod.process.wait(30) == 0
    assert image.run("sh", "-c", f"find / -xdev -user {USER} 2>/dev/null || true") == ""
