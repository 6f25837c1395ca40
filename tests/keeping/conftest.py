import pytest

from lab import worker
from lab.support import process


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
        assert result.stderr.startswith("tokenkeeper: "), result.stderr
        return " ".join(result.stderr.split())

    return run
