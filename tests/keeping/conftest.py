import pytest

from lab import worker
from lab.support import process, wait


@pytest.fixture
def waiting_worker(scene):
    """Runs a worker that must stay up and unready, and returns the reason that it gives."""

    def run(**env):
        started = scene.start_worker(env=env, ready=False)
        wait.until(lambda: "Temporal" in started.get("/readyz")[1], "the worker to say why", 90)
        status, said = started.get("/readyz")
        assert (status, started.get("/healthz")[0]) == (503, 200)
        return said

    return run


@pytest.fixture
def refusal(scene):
    """Runs a worker that must not start, and returns what it said."""

    def run(*arguments, kubeconfig=None, env=None, temporal=True, **settings):
        result = worker.cli(
            *("run", "--namespace", scene.namespace, *arguments),
            kubeconfig=kubeconfig or scene.management.worker_kubeconfig,
            temporal_namespace=scene.temporal if temporal else None,
            settings={"listen": f"{process.LOOPBACK}:{process.free_port()}", **settings},
            env=env,
            directory=scene.directory,
            timeout=120,
        )
        scene.outputs.append(result)
        assert result.returncode == 2, result.stderr
        assert "Traceback" not in result.stdout + result.stderr
        said = [line for line in result.stderr.splitlines() if not line.startswith("{")]
        assert said[0].startswith("tokenkeeper: "), result.stderr
        return " ".join(" ".join(said).split())

    return run
