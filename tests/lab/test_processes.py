"""Servers can be stopped and started again, and none outlives the lab."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from lab import temporal
from lab.support import process, wait

PARENT = """
import threading
from lab.support import process

directory = process.scratch_directory()
child = process.Process(["/bin/sh", "-c", "sleep 600 & echo $!; wait"], directory / "child.log")
starter = threading.Thread(target=child.start)
starter.start()
starter.join()
child.wait_until(child.log)
print(directory, child.pid, child.log().strip(), flush=True)
threading.Event().wait()
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_nothing_survives_its_parent(ending, pytestconfig):
    command = [sys.executable, "-c", PARENT]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE) as parent:
        try:
            directory, *pids = parent.stdout.readline().decode().split()
            children = [psutil.Process(int(pid)) for pid in pids]
            assert [process.alive(child) for child in children] == [True, True]
        finally:
            parent.send_signal(ending)

    wait.until(lambda: not any(map(process.alive, children)), "the child and grandchild to die")
    wait.until(lambda: not Path(directory).exists(), "the folder to be removed")


@pytest.mark.extended
def test_private_servers_keep_their_state_across_a_crash(make_scene):
    scene = make_scene(private=["management", "temporal"])
    temporal.call(scene.temporal.client.start_workflow("Idle", id="idle", task_queue="none"))

    for server in (scene.management, scene.temporal.server):
        server.stop()
        server.start()

    assert scene.temporal.describe("idle").status == "RUNNING"
    assert scene.cluster.add_machine("m").boot().ok
